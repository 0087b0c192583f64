# Runs the unit that `nemo-numa site slurm` writes, in the guest. The package alone doesn't become this machine's init.
debian_packages+=(systemd)
