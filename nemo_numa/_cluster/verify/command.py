"""Packing the probe into a container's command. The image needs only Python, and its disk may be read-only."""

from __future__ import annotations

from importlib import resources

from nemo_numa._submit.archive import CARRIED_PACKAGE, python_arguments_with_zip


def probe_command(scope: str) -> list[str]:
    """`scope` is `host` for all GPUs on the bus, or `own` for those that the container was given."""
    source = (resources.files("nemo_numa._cluster.verify") / "probe.py").read_text(encoding="utf-8")
    carried = source.replace("nemo_numa._rank", CARRIED_PACKAGE)
    return ["python3", "-I", *python_arguments_with_zip("exec(sys.argv.pop()); main()"), "/", scope, carried]
