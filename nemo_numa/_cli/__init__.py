"""The command line: arguments in, tables or JSON out. The logic lives in the feature packages."""
