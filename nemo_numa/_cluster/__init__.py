"""Kubernetes: set up the stock NUMA-aware schedulers, and explain what they will do."""
