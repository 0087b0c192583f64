# The real libcuda, which answers "not initialized" without a GPU.
tools+=("from_conda_forge libcuda --no-deps cuda-compat-impl")
unused+=("libcuda/cuda-compat/libnvidia-*")
