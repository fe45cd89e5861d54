"""Batched evaluation of PyTensor graphs, and numba kernels as Ops."""
