"""Samplers for any continuous `pm.Model`."""
