"""A design on the exact slab: its hottest and coldest points, and its chance of passing a limit."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq

from tests.generated.rays import probability_over_zero, ray_scores
from tests.generated.slab import Flux, rise

# Of ln α about its nominal value: where the slab is solved, and where its extremes are tabulated.
_SOLVED, _TABULATED = np.linspace(-1.8, 1.8, 25), np.linspace(-1.8, 1.8, 901)
# Shares of the time to the next corner. A shallow point peaks very soon after a load stops.
_AFTER_A_CORNER = np.r_[0, np.geomspace(1e-4, 1, 100, endpoint=False)]


@dataclass(frozen=True)
class Design:
    """Its limits hold at each of `depths` from `start` to `end`, which may be one instant."""

    flux: Flux
    thickness: float
    depths: np.ndarray
    start: float
    end: float

    @property
    def times(self):
        return fine_times(self.flux.times, self.start, self.end)

    def rises(self, k, rho_c):
        """Shape (depths, times)."""
        times = self.times
        return np.array([rise(self.flux, k, rho_c, self.thickness, x, times) for x in self.depths])


def fine_times(corners, start, end):
    """An even grid over a window, with each corner of the load and closer times after it."""
    edges = np.unique(np.r_[corners[corners < end], end])
    after = edges[:-1, None] + np.diff(edges)[:, None] * _AFTER_A_CORNER
    return np.unique(np.r_[np.linspace(start, end, 300), after[after > start]])


class Extremes:
    """A design's least and greatest rise, for any k and ρC.

    The product of k and the rise depends on them only through α = k / ρC, so one table serves.
    The true rise is the slab's times `factor`, which has a value for each of the design's times.
    """

    def __init__(self, design, nominal, factor=1.0):
        k, rho_c = self.nominal = np.asarray(nominal)
        solved = np.array([design.rises(k, rho_c / np.exp(shift)) for shift in _SOLVED]) * factor
        troughs, peaks = [], []
        for at_depth in solved.swapaxes(0, 1):
            traces = CubicSpline(_SOLVED, at_depth)(_TABULATED)  # diffusivities × times
            troughs.append(traces.min(1))
            peaks.append(traces.max(1))
        self._tables = np.min(troughs, 0), np.max(peaks, 0)

    def __call__(self, properties):
        """(troughs, peaks), for (k, ρC) on the last axis."""
        k, rho_c = np.moveaxis(np.maximum(properties / self.nominal, 0.01), -1, 0)
        shift = np.log(k / rho_c)
        return tuple(np.interp(shift, _TABULATED, table) / k for table in self._tables)

    def over(self, population):
        return Specimens(*self(population.at(ray_scores(2))), dimensions=2)


@dataclass(frozen=True)
class Limits:
    """On the rise."""

    upper: float
    lower: float = -np.inf

    def excess(self, troughs, peaks):
        """How far the nearer limit is passed; negative within both."""
        return np.maximum(peaks - self.upper, self.lower - troughs)

    def keys(self, initial):
        lower = {"lower_limit": float(initial + self.lower)} if np.isfinite(self.lower) else {}
        return {"limit": float(initial + self.upper)} | lower


@dataclass(frozen=True)
class Specimens:
    """The least and greatest rise at each of `ray_scores(dimensions)`."""

    troughs: np.ndarray
    peaks: np.ndarray
    dimensions: int

    @property
    def median(self):
        return float(self.troughs[0, 0]), float(self.peaks[0, 0])

    def probability(self, limits, offset=0.0):
        """Of passing either limit, if every temperature is higher by `offset`."""
        excess = limits.excess(self.troughs + offset, self.peaks + offset)
        return probability_over_zero(excess, self.dimensions)

    def distance_for(self, probability, limits_at, least=0.0):
        """Where `limits_at(distance)`, which recede from `least` on, give that probability."""

        def shortfall(distance):
            return np.log(max(self.probability(limits_at(distance)), 1e-300) / probability)

        return brentq(shortfall, least, 100, xtol=1e-9)
