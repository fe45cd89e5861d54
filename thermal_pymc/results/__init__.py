"""ArviZ results: building, checking and saving them."""
