"""Calibration against field data: many sensors, times and experiments at once."""
