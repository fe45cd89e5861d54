"""ArviZ results: building them, and checking their convergence."""
