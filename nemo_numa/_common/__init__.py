"""Helpers shared by the features that run outside a rank."""
