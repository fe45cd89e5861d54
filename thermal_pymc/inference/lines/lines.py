"""Line sampling: the distribution of a scalar function of standard-normal inputs.

Parallel lines run along the direction in which the function changes most, and each is integrated
exactly. Only the slight differences between lines are left to chance, whatever the dimension.
See Koutsourelakis, Pradlwarter and Schuëller, Probabilistic Engineering Mechanics 19 (2004) 409.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numba
import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from thermal_pymc.inference.estimate import REPLICATES, Estimate

MOST_LINES = 1024  # in each replicate
_BIN = 0.125  # in normal scores
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(3)

# From scores, as inputs × points, to one value per point.
Response = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Kernel:
    """A weight on the function's value, and the values between which it is smooth."""

    log: Callable[[np.ndarray], np.ndarray | float]
    landmarks: np.ndarray


@dataclass(frozen=True)
class Frame:
    """Lines run ± `reach` along `direction`, through points drawn about `centre`.

    The columns of `axes` span the other directions, with a standard deviation from `spreads` each.
    """

    direction: np.ndarray
    centre: np.ndarray
    axes: np.ndarray
    spreads: np.ndarray
    reach: float


@dataclass(frozen=True)
class Part:
    """An integral over a range of values, with each line's share of it and where that lies."""

    estimate: Estimate
    shares: np.ndarray
    points: np.ndarray


class Lines:
    """A histogram of `response` for each of `count` lines in each replicate."""

    def __init__(
        self, response: Response, frame: Frame, count: int, step: float, seed: int
    ) -> None:
        self.frame, self.count = frame, count
        uniform = _sobol(len(frame.direction), seed)[:, :count].reshape(REPLICATES * count, -1)
        normal = ndtri(uniform[:, 1:])
        self._feet = frame.centre + (normal * frame.spreads) @ frame.axes.T
        log_weights = 0.5 * ((normal**2).sum(1) - (self._feet**2).sum(1))
        log_weights += np.log(frame.spreads).sum()
        self._log_scale = log_weights.max()
        weights = np.exp(log_weights - self._log_scale)
        along = np.arange(-frame.reach, frame.reach, step) + step * uniform[:, :1]
        scores = self._feet.T[:, :, None] + frame.direction[:, None, None] * along
        values = response(scores.reshape(len(scores), -1)).reshape(along.shape)
        self.edges = _even_in_score(values, weights[:, None] * np.exp(-0.5 * along**2), frame.reach)
        mass, moment = _histograms(values, along, weights, self.edges)
        self.mass = mass.mean(0) + 1e-320
        self._relative, self._moment = mass / self.mass, moment / self.mass
        self.replicates = self._relative.reshape(REPLICATES, count, -1).mean(1)
        self.middles, self.widths = (self.edges[1:] + self.edges[:-1]) / 2, np.diff(self.edges)
        density = np.log(self.mass) - np.log(self.widths)
        slopes = np.gradient(density, self.middles) if len(density) > 1 else np.zeros(1)
        self._slopes = np.clip(np.nan_to_num(slopes), -5 / self.widths, 5 / self.widths)

    def integrate(self, kernel: Kernel, cuts: Sequence[float]) -> list[Part]:
        """The integral of `kernel` over each of the ranges that ascending `cuts` separate."""
        extra = np.concatenate([kernel.landmarks, cuts])
        cells = np.union1d(self.edges, extra[(extra > self.edges[0]) & (extra < self.edges[-1])])
        bins = np.searchsorted(self.edges, cells[:-1], side="right") - 1
        half = np.diff(cells)[:, None] / 2
        nodes = cells[:-1, None] + half * (1 + _GAUSS_NODES)
        # Within a bin the density is taken as exponential, at the slope its neighbours imply.
        tilt = self._slopes[bins, None] * (nodes - self.middles[bins, None])
        shape = half * _GAUSS_WEIGHTS * np.exp(tilt)
        scale = np.log(self.mass) - np.log(np.bincount(bins, shape.sum(1)))
        terms = scale[bins, None] + np.log(shape) + kernel.log(nodes)
        stops = [0, *np.searchsorted(cells[:-1], cuts), len(bins)]
        return [self._part(terms[a:b], bins[a:b]) for a, b in pairwise(stops)]

    def _part(self, terms: np.ndarray, bins: np.ndarray) -> Part:
        if not len(bins) or (peak := terms.max()) == -np.inf:
            return Part(Estimate.exact(-np.inf), np.zeros(len(self._feet)), self._feet)
        by_bin = np.bincount(bins, np.exp(terms - peak).sum(1), len(self.mass))
        log = peak + np.log(by_bin.sum()) + self._log_scale
        by_bin /= by_bin.sum()
        by_line = self._relative @ by_bin + 1e-300
        along = self._moment @ by_bin / by_line
        return Part(
            Estimate(log, self.replicates @ by_bin - 1),
            by_line / by_line.sum(),
            self._feet + along[:, None] * self.frame.direction,
        )


@lru_cache(maxsize=8)
def _sobol(dimensions: int, seed: int) -> np.ndarray:
    generators = np.random.default_rng(seed).spawn(REPLICATES)
    points = np.stack([qmc.Sobol(dimensions, rng=rng).random(MOST_LINES) for rng in generators])
    return np.clip(points, 1e-12, 1 - 1e-12)


def _even_in_score(values: np.ndarray, weights: np.ndarray, reach: float) -> np.ndarray:
    """Bin edges at the weighted quantiles of evenly spaced normal scores."""
    finite = np.isfinite(values)
    order = np.argsort(values[finite])
    values, weights = values[finite][order], weights[finite][order] / weights[finite].sum()
    tails = ndtr(-np.arange(_BIN / 2, reach, _BIN))
    low = values[np.searchsorted(np.cumsum(weights), tails)]
    high = values[::-1][np.searchsorted(np.cumsum(weights[::-1]), tails)]
    edges = np.unique(np.concatenate([low, high, values[[0, -1]]]))
    # Bins narrower than rounding error would have no inside.
    margin = 1e-13 * np.abs(edges) + 1e-290
    edges = edges[np.diff(edges, prepend=-np.inf) > margin]
    return np.append(edges[:-1] if len(edges) > 1 else edges, values[-1] + margin[-1])


@numba.njit(cache=True, nogil=True)
def _normal_mass(a: float, tail_a: float, b: float, tail_b: float) -> float:
    return abs(tail_a - tail_b) if a * b >= 0 else 1 - tail_a - tail_b


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _histograms(
    values: np.ndarray, along: np.ndarray, weights: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each line's probability in each bin, and its first moment along the line.

    Between nodes the function is a monotone parabola, bent as the neighbouring nodes suggest.
    """
    lines, nodes = values.shape
    bins = len(edges) - 1
    mass, moment = np.zeros((lines, bins)), np.zeros((lines, bins))
    for i in range(lines):
        f, s = values[i], along[i, 0]
        tail = 0.5 * math.erfc(abs(s) / math.sqrt(2))
        b = 0
        for j in range(nodes - 1):
            rise = f[j + 1] - f[j]
            while b < bins - 1 and edges[b + 1] <= f[j]:
                b += 1
            while b > 0 and edges[b] > f[j]:
                b -= 1
            bend = 0.0
            if 0 < j < nodes - 2:
                bend = (f[j + 2] - f[j + 1] - f[j] + f[j - 1]) / (4 * rise)
                bend = min(max(bend, -0.99), 0.99) if np.isfinite(bend) else 0.0
            while True:
                onward = b + 1 if rise > 0 else b - 1
                edge = edges[max(b, onward)]
                crosses = 0 <= onward < bins and (edge < f[j + 1] if rise > 0 else edge > f[j + 1])
                end = along[i, j + 1]
                if crosses:
                    share = (edge - f[j]) / rise
                    x = 2 * share / (1 - bend + math.sqrt((1 - bend) ** 2 + 4 * bend * share))
                    end = along[i, j] + x * (end - along[i, j])
                end_tail = 0.5 * math.erfc(abs(end) / math.sqrt(2))
                if np.isfinite(rise):
                    piece = weights[i] * _normal_mass(s, tail, end, end_tail)
                    mass[i, b] += piece
                    moment[i, b] += piece * (s + end) / 2
                s, tail = end, end_tail
                if not (crosses and np.isfinite(rise)):
                    break
                b = onward
    return mass, moment
