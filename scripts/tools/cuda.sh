# shellcheck shell=bash
# The CUDA builds of torch and JAX, and the frameworks above them, which run on the stand-in for CUDA.
# pytest and nemo_numa's own dependencies are here too, so that this Python can play a compute node's.
cuda_packages=(
    torch==2.14.1 numpy==2.4.6 cuda-bindings==13.5.1
    jax==0.10.2 jax-cuda13-plugin==0.10.2 jax-cuda13-pjrt==0.10.2
    transformers==5.27.1 lightning==2.6.6 accelerate==1.16.0
    threadpoolctl==3.8.0 gevent==26.9.0
    pytest charset-normalizer defusedxml nvidia-ml-py py-libnuma
)
tools+=("in_own_venv cuda ${cuda_packages[*]}")
# These compile kernels or run them, which the stand-in never does.
cuda_site="cuda/lib/python*/site-packages"
unused+=(
    "$cuda_site"/nvidia/cudnn/lib/libcudnn_{adv,cnn,engines,ext,heuristic,ops}"*"
    "$cuda_site/nvidia/cu13/lib/libnvrtc.alt.*" "$cuda_site/nvidia/cu13/lib/libcusolverMg.*"
    "$cuda_site/triton/backends/nvidia/bin" "$cuda_site/triton/backends/nvidia/lib"
    "$cuda_site/torch/include" "$cuda_site/torch/lib/libtorch_cuda_linalg.so"
    "$cuda_site/nvidia/cu13/lib/libnvperf_host.so" "$cuda_site/nvidia/nvshmem/lib/libnvshmem_device.*"
)
stripped+=(
    "$cuda_site"/torch/lib/libtorch_{cpu,cuda}.so "$cuda_site/triton/_C/lib*.so"
    "$cuda_site/jaxlib/libjax_common.so" "$cuda_site/jax_plugins/xla_cuda13/xla_cuda_plugin.so"
)

in_own_venv() {
    .venv/bin/python -m venv "$1"
    quietly "$1/bin/pip" install "${@:2}"
}
