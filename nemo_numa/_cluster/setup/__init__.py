"""Rendering, installing and removing the stock components."""
