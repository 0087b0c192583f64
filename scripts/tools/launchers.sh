# The real launchers. Ray comes with NeMo-Run.
debian_packages+=(iproute2 libmunge2 libnuma1 libpam0g libreadline8) # The libraries are Slurm's.
tools+=(
    "beside_torch launchers accelerate==1.16.0 deepspeed==0.20.3 nvidia-resiliency-ext==0.4.1"
    "unpacked_from_debian slurm slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge"
)

# A venv with only what .venv lacks, so without a second torch. The tests join the two.
beside_torch() {
    .venv/bin/python -m venv "$1"
    local site
    site=$(echo "$1"/lib/python*/site-packages)
    echo "$PWD"/.venv/lib/python*/site-packages >"$site/borrowed.pth"
    quietly env DS_ACCELERATOR=cpu "$1/bin/pip" install "$TORCH" "${@:2}"
    rm "$site/borrowed.pth"
}
