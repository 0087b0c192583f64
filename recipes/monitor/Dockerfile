# The image for the DaemonSet of `nemo-numa site kubernetes`. Build it from the root of the checkout:
#   docker build -f recipes/monitor/Dockerfile -t REGISTRY/nemo-numa-monitor:TAG .
# It holds no GPU driver. NVIDIA's container runtime adds the node's own NVML.
FROM python:3.12-slim
COPY pyproject.toml README.md nemo_numa.pth /source/
COPY nemo_numa /source/nemo_numa
RUN pip install --no-cache-dir "/source[monitor]" && rm -r /source
ENTRYPOINT ["nemo-numa", "monitor"]
