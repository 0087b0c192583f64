"""Running nccl-tests under mpirun, and reading what it prints."""
