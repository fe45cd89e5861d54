"""Bayesian validation and calibration of thermal models, on PyMC."""

import warnings

import lazy_loader

# ArviZ 0.23 advertises its next version on import, which Python 3.11 cannot install.
warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)

# The public names are in __init__.pyi. They load on first use because PyMC takes seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
