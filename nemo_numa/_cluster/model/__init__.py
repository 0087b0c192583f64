"""Kubernetes objects, read into the few facts that decide NUMA alignment."""
