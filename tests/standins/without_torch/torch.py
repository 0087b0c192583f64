"""Hides the real torch, as on a login node that has none. NeMo-Run then loads in half the time."""

raise ModuleNotFoundError("No module named 'torch'", name="torch")
