"""Read-only checks of an installation."""
