"""What the readings say against a calibration. `review.py` gathers every check."""
