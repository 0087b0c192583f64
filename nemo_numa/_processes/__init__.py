"""Running other programs, and stopping with them."""
