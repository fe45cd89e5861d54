"""Bayesian validation and calibration of thermal models, on PyMC."""

import lazy_loader

# The public names are in __init__.pyi. They load on first use because PyMC takes seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
