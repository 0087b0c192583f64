"""The work behind each command, one package for each. Their flags and tables are in `_cli`."""
