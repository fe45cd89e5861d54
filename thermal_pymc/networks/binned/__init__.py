"""The covariance of each trace by itself, with a dense one averaged into bins."""
