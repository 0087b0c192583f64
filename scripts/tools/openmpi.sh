# shellcheck shell=bash
# Open MPI 5, beside Debian's 4: it reads options, and reports failures, in other words.
tools+=("from_conda_forge openmpi5 openmpi=5")
unused+=("openmpi5/lib/ucc/libucc_ec_cuda.*")
