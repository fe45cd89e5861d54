"""Functions that return a plain `pm.Model`."""
