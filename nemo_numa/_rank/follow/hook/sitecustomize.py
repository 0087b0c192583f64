"""Starts the hook in an interpreter whose wrapper has asked for it. Any Python can parse this file."""

import os
import sys

_hook = os.path.dirname(__file__)
_entries = os.environ.get("PYTHONPATH", "").split(":")
_place = sys.path.index(_hook) if _hook in sys.path else 0
sys.path[:] = [entry for entry in sys.path if entry != _hook]
sys.path_importer_cache.pop(_hook, None)
# A script has extended a PYTHONPATH that only we had set. Without us, it would have made an empty entry.
if len(_entries) > 1 and _hook + "/." in _entries and os.path.exists("/proc/self/cwd"):
    _folder = os.readlink("/proc/self/cwd")
    if _folder not in sys.path[:_place]:
        sys.path[:] = [entry for entry in sys.path if entry != _folder]
        sys.path.insert(_place, _folder)

_handoff = os.environ.get("NEMO_NUMA_HANDOFF", "")
_problem = ""
try:
    if hasattr(sys, "_nemo_numa_package") or not _handoff:
        pass  # The .pth file has started the hook already, or nobody has asked for it.
    elif sys.hexversion >= 0x030A0000:
        # The package gets a name of its own, because the program may import another release as `nemo_numa`.
        _package = sys.modules["_nemo_numa"] = type(sys)("_nemo_numa")
        _package.__path__ = [os.path.dirname(os.path.dirname(_hook))]
        __import__("_nemo_numa.follow.watch", fromlist=["start"]).start()
    elif any("LOCAL" in name and "RANK" in name for name in os.environ) and "NEMO_NUMA_BOUND" not in os.environ:
        _problem = "no-python this rank runs unbound, because its Python is older than 3.10. Remedy: use a newer one."
except Exception as error:  # Our files may be damaged, and the program must start all the same.
    _problem = "hook-lost this process runs unbound, because our files can't be loaded (" + repr(error) + "). "
    _problem += "Remedy: start the job again, or install nemo_numa in the image."

if _problem and " warned" not in _handoff and sys.stderr:
    sys.stderr.write("[nemo_numa] warning: host=" + os.uname()[1] + " code=" + _problem + "\n")
    os.environ["NEMO_NUMA_HANDOFF"] = _handoff + " warned"  # The process's children need not say it again.

# This file has hidden the image's own module of its name. If there is none, site takes the ImportError as usual.
_this_module = sys.modules.pop(__name__)
__import__(__name__)
