"""Proof from real pods that a cluster aligns GPUs."""
