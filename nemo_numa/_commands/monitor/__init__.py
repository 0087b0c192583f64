"""`nemo-numa monitor`: what `audit` sees, as metrics for Prometheus. `agent` holds what `--bind` adds."""

PORT = 9847
DEFAULT_ADDRESS = f"127.0.0.1:{PORT}"
STATE_FOLDER = "/run/nemo-numa"
