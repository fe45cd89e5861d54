"""One set of lines, and the integrals over a function's value that it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from thermal_pymc.inference.estimate import REPLICATES, Estimate
from thermal_pymc.inference.lines.frame import Frame, Response
from thermal_pymc.inference.lines.histograms import edges_even_in_score, line_histograms

MOST_LINES = 1024  # in each replicate
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(3)


@dataclass(frozen=True)
class Kernel:
    """The logarithm of a weight on the function's value, which is smooth between `landmarks`."""

    log: Callable[[np.ndarray], np.ndarray | float]
    landmarks: np.ndarray


@dataclass(frozen=True)
class Part:
    """An integral over a range of values.

    Attributes
    ----------
    estimate
        The integral.
    shares
        Each line's share of it, shape (lines,).
    points
        The centre of that share on each line, in scores, shape (lines, inputs).
    """

    estimate: Estimate
    shares: np.ndarray
    points: np.ndarray


class Lines:
    """A histogram of `response` for each of `count` lines in each replicate.

    Each line is evaluated at nodes that are `step` apart.

    Attributes
    ----------
    edges, middles, widths
        The bins of the function's value, which all lines share.
    mass
        The probability in each bin, up to a constant factor, shape (bins,).
    replicates
        Each replicate's probability in each bin over `mass`, shape (REPLICATES, bins).
    """

    def __init__(
        self, response: Response, frame: Frame, count: int, step: float, seed: int
    ) -> None:
        self.frame, self.count = frame, count
        inputs = len(frame.direction)
        # A line's first Sobol' coordinate shifts its nodes along it, and the rest place its foot.
        uniform = _sobol(inputs, seed)[:, :count].reshape(REPLICATES * count, inputs)
        shifts, normals = uniform[:, :1], ndtri(uniform[:, 1:])
        self._feet = frame.feet(normals)  # (lines, inputs)
        log_weights = frame.log_weights(normals, self._feet)
        self._log_scale = log_weights.max()
        weights = np.exp(log_weights - self._log_scale)

        along = np.arange(-frame.reach, frame.reach, step) + step * shifts  # (lines, nodes)
        scores = self._feet.T[:, :, None] + frame.direction[:, None, None] * along
        values = response(scores.reshape(inputs, -1)).reshape(along.shape)

        node_weights = weights[:, None] * np.exp(-0.5 * along**2)
        self.edges = edges_even_in_score(values, node_weights, frame.reach)
        self.middles, self.widths = (self.edges[1:] + self.edges[:-1]) / 2, np.diff(self.edges)
        mass, moment = line_histograms(values, along, weights, self.edges)  # (lines, bins)
        self.mass = mass.mean(0) + 1e-320
        self._relative_mass, self._relative_moment = mass / self.mass, moment / self.mass
        self.replicates = self._relative_mass.reshape(REPLICATES, count, -1).mean(1)

        log_density = np.log(self.mass) - np.log(self.widths)
        slopes = np.gradient(log_density, self.middles) if len(log_density) > 1 else np.zeros(1)
        self._slopes = np.clip(np.nan_to_num(slopes), -5 / self.widths, 5 / self.widths)

    def integrate(self, kernel: Kernel, cuts: Sequence[float]) -> list[Part]:
        """∫ kernel(y) p(y) dy over each of the ranges that ascending `cuts` separate.

        Within a bin the density is taken as exponential, at the slope that its neighbours imply:

            p(y) ∝ exp(slope · (y − middle)),    scaled to give the bin its mass

        Bins are divided into cells at the landmarks and cuts, and each cell has a Gauss rule.
        """
        extra = np.concatenate([kernel.landmarks, cuts])
        is_inside = (extra > self.edges[0]) & (extra < self.edges[-1])
        cell_edges = np.union1d(self.edges, extra[is_inside])
        cell_starts, half_widths = cell_edges[:-1], np.diff(cell_edges)[:, None] / 2
        bins = np.searchsorted(self.edges, cell_starts, side="right") - 1  # (cells,)

        nodes = cell_starts[:, None] + half_widths * (1 + _GAUSS_NODES)  # (cells, Gauss nodes)
        tilt = self._slopes[bins, None] * (nodes - self.middles[bins, None])
        unscaled = half_widths * _GAUSS_WEIGHTS * np.exp(tilt)
        log_scales = np.log(self.mass) - np.log(np.bincount(bins, unscaled.sum(1)))  # (bins,)
        log_terms = log_scales[bins, None] + np.log(unscaled) + kernel.log(nodes)

        stops = [0, *np.searchsorted(cell_starts, cuts), len(bins)]
        return [self._part(log_terms[a:b], bins[a:b]) for a, b in pairwise(stops)]

    def _part(self, log_terms: np.ndarray, bins: np.ndarray) -> Part:
        """The sum of `log_terms`, shape (cells, Gauss nodes), whose cells lie in `bins`."""
        if not len(bins) or (peak := log_terms.max()) == -np.inf:
            return Part(Estimate.exact(-np.inf), np.zeros(len(self._feet)), self._feet)
        by_bin = np.bincount(bins, np.exp(log_terms - peak).sum(1), len(self.mass))
        log_total = peak + np.log(by_bin.sum()) + self._log_scale
        by_bin /= by_bin.sum()
        by_line = self._relative_mass @ by_bin + 1e-300
        mean_along = self._relative_moment @ by_bin / by_line
        return Part(
            estimate=Estimate(log_total, self.replicates @ by_bin - 1),
            shares=by_line / by_line.sum(),
            points=self.frame.points(self._feet, mean_along),
        )


@lru_cache(maxsize=8)
def _sobol(inputs: int, seed: int) -> np.ndarray:
    """Independently scrambled Sobol' sets, shape (REPLICATES, MOST_LINES, inputs)."""
    generators = np.random.default_rng(seed).spawn(REPLICATES)
    points = np.stack([qmc.Sobol(inputs, rng=rng).random(MOST_LINES) for rng in generators])
    return np.clip(points, 1e-12, 1 - 1e-12)
