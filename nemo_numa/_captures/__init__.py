"""Other descriptions of a machine, each read into the same Machine."""
