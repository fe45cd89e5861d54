"""A positive number with its Monte Carlo error, kept in logarithms."""

from dataclasses import dataclass

import numpy as np

REPLICATES = 16
# Interpolating along lines and within bins errs by about this share, in every replicate alike.
_DISCRETISATION = 0.003


@dataclass(frozen=True)
class Estimate:
    """`deviations` holds each replicate's relative departure from the mean.

    Carrying them through arithmetic keeps the correlation between estimates from one sample.
    """

    log: float
    deviations: np.ndarray
    # The true value is at least this (+1) or at most this (−1), where the sample cannot reach.
    bound: int = 0

    @classmethod
    def exact(cls, log: float) -> "Estimate":
        return cls(float(log), np.zeros(REPLICATES))

    @property
    def relative_error(self) -> float:
        return float(np.sqrt(self.deviations @ self.deviations / (REPLICATES * (REPLICATES - 1))))

    @property
    def log10(self) -> float:
        return self.log / np.log(10)

    @property
    def log10_mcse(self) -> float:
        return float(np.hypot(self.relative_error, _DISCRETISATION) / np.log(10))

    @property
    def value(self) -> float:
        return float(np.exp(self.log)) if not self.log > 709 else np.inf

    def __mul__(self, other: "Estimate") -> "Estimate":
        deviations = self.deviations + other.deviations
        return Estimate(float(self.log) + float(other.log), deviations, self.bound or other.bound)

    def __truediv__(self, other: "Estimate") -> "Estimate":
        return self * Estimate(-other.log, -other.deviations, -other.bound)

    def __add__(self, other: "Estimate") -> "Estimate":
        small, large = sorted((self, other), key=lambda estimate: estimate.log)
        if small.log == -np.inf:
            return large
        log = float(np.logaddexp(small.log, large.log))
        share = np.exp(small.log - log)
        return Estimate(log, share * small.deviations + (1 - share) * large.deviations, large.bound)
