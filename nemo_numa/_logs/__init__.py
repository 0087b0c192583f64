"""Reading logs, however they were saved, and the lines that ranks write in them."""
