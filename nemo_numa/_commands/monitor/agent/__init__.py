"""The agent of `nemo-numa monitor --bind`, which sets the CPU masks of a host's GPU processes from outside.

Start reading at `binder.py`. Only `thread_masks.py` changes a process. Only `inspection.py` reads what a job controls.
"""
