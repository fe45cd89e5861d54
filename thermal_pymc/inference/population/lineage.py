"""What one chain of a population method produces."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thermal_pymc.inference.population.weights import Evidence


class Generation(NamedTuple):
    """`R` is N / ESS for weights that would go straight to the posterior, and `ess` is that of
    the weights that selected this generation."""

    inflation: float
    R: float
    ess: float
    acceptance: float


@dataclass
class Lineage:
    """`points` are equally weighted draws × dimensions. `failure` says why they cannot be
    trusted, if they cannot."""

    points: np.ndarray
    log_density: np.ndarray
    evidence: Evidence
    history: list[Generation]
    failure: str = ""
