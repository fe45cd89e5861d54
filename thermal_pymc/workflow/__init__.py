"""A study from start to finish."""
