"""A positive number with its Monte Carlo error, kept in logarithms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

REPLICATES = 16  # the independent repeats in every line sample
# Interpolating along lines and within bins errs by about this share, in every replicate alike.
_DISCRETISATION = 0.003
_LARGEST_LOG = 709  # of a number that a float can hold


@dataclass(frozen=True)
class Estimate:
    """A probability, a density, an evidence or a ratio of them.

    `Estimate(-12.3, 0.05)` has a natural logarithm of −12.3 ± 0.05. Estimates multiply, divide
    and add, and their errors follow to first order.

    Attributes
    ----------
    log
        The natural logarithm of the number.
    error
        The standard error of `log`, taken to be independent of every other estimate's. A line
        sample gives an array in its place, shape (REPLICATES,), of each replicate's relative
        departure from the mean. Arithmetic on those keeps the correlation between estimates from
        one sample. `relative_error` is the standard error in either case.
    bound
        Zero, unless the sample cannot reach the answer. The true value is then at least this one
        (+1) or at most this one (−1).
    """

    log: float
    error: float | np.ndarray = 0.0
    bound: int = 0

    @classmethod
    def exact(cls, log: float) -> "Estimate":
        """A number that is the same in every replicate of a line sample."""
        return cls(float(log), np.zeros(REPLICATES))

    @property
    def deviations(self) -> np.ndarray:
        """Each replicate's relative departure from the mean, for an estimate from a line sample."""
        if not isinstance(self.error, np.ndarray):
            raise AttributeError("this estimate has a standard error, but no replicates")
        return self.error

    @property
    def relative_error(self) -> float:
        """The standard error of `log`, which to first order is that of `value` over `value`."""
        if isinstance(self.error, np.ndarray):
            return float(np.sqrt(self.error @ self.error / (REPLICATES * (REPLICATES - 1))))
        return float(self.error)

    @property
    def variance(self) -> float:
        """The variance of `log`."""
        return self.relative_error**2

    @property
    def log10(self) -> float:
        return self.log / np.log(10)

    @property
    def log10_mcse(self) -> float:
        """The standard error of `log10`, with the part that a line sample's replicates share."""
        shared = _DISCRETISATION if isinstance(self.error, np.ndarray) else 0.0
        return float(np.hypot(self.relative_error, shared) / np.log(10))

    @property
    def value(self) -> float:
        return np.inf if self.log > _LARGEST_LOG else float(np.exp(self.log))

    def __mul__(self, other: "Estimate") -> "Estimate":
        error = _error_of_sum(1, self, 1, other)
        return Estimate(float(self.log) + float(other.log), error, self.bound or other.bound)

    def __truediv__(self, other: "Estimate") -> "Estimate":
        error = _error_of_sum(1, self, -1, other)
        return Estimate(float(self.log) - float(other.log), error, self.bound or -other.bound)

    def __add__(self, other: "Estimate") -> "Estimate":
        small, large = sorted((self, other), key=lambda estimate: estimate.log)
        if small.log == -np.inf:
            return large
        log = float(np.logaddexp(small.log, large.log))
        # d log(x + y) = x / (x + y) · d log x + y / (x + y) · d log y
        share = np.exp(small.log - log)
        return Estimate(log, _error_of_sum(share, small, 1 - share, large), large.bound)


def pooled(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of independent estimates. Its error grows if they differ more than they claim."""
    count = len(estimates)
    logs = np.array([estimate.log for estimate in estimates])
    variance = np.mean([estimate.variance for estimate in estimates])
    if count > 1:
        # The variance of n normal values has a relative standard error of √(2 / (n − 1)).
        most_by_chance = variance * (1 + 2 * np.sqrt(2 / (count - 1)))
        if logs.var(ddof=1) > most_by_chance:
            variance = logs.var(ddof=1)
    log_mean = logs.max() + np.log(np.exp(logs - logs.max()).mean())
    return Estimate(log_mean, np.sqrt(variance / count))


def _error_of_sum(a: float, x: Estimate, b: float, y: Estimate) -> float | np.ndarray:
    """The error of a · log x + b · log y: by replicate if both have them, else in quadrature."""
    if isinstance(x.error, np.ndarray) and isinstance(y.error, np.ndarray):
        return a * x.error + b * y.error
    return float(np.hypot(a * x.relative_error, b * y.relative_error))
