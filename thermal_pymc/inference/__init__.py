"""Samplers, line sampling, ArviZ results and convergence."""
