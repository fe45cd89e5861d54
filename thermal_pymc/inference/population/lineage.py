"""What one chain of a population method produces."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thermal_pymc.inference.estimate import Estimate


class Generation(NamedTuple):
    """One generation's statistics, under their names in the result's `sample_stats`."""

    inflation: float  # 1 / β
    R: float  # N / ESS, for weights that would have gone straight to the posterior
    ess: float  # of the weights that selected this generation
    acceptance: float  # of its first move, or NaN for a method that tests none


@dataclass
class Lineage:
    """One chain's draws, and how it came by them.

    Attributes
    ----------
    points, log_density
        Equally weighted draws, shape (draws, dimensions), and the log posterior at each.
    evidence
        The marginal likelihood.
    history
        Every generation, in order.
    failure
        Why the draws cannot be trusted, or nothing if they can.
    """

    points: np.ndarray
    log_density: np.ndarray
    evidence: Estimate
    history: list[Generation]
    failure: str = ""
