"""Users' files: reading them, checking their shape, and writing them."""
