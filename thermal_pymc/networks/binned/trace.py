"""One sensor's fitted readings, averaged into bins, and the parts of those bins' covariance.

Runs of neighbouring readings are merged into *points*, where the model is evaluated, and equally
many points make each *bin*. That makes the cost linear in the readings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from thermal_pymc.networks.binned.parts import Parts
from thermal_pymc.study.measurement import MeasurementError

_MOST_UNBINNED, _BINS, _MOST_POINTS = 40, 32, 6
_GROUP, _DEGREE = 6, 2  # the scatter is about a parabola through each six readings


class Scatter(NamedTuple):
    """What the bins hide of the noise: a sum of `squares` with that much `freedom`.

    Each square's variance is `parts` times the weights.
    """

    squares: float
    freedom: float
    parts: np.ndarray


@dataclass(frozen=True)
class Trace:
    """The readings, and what their covariance is made from.

    Attributes
    ----------
    times, values, noise : (readings,)
        `noise` is each one's sd. If it is to be learnt, it is the sd that its weight multiplies.
    nominal
        Gives the nominal prediction at any times.
    baseline
        What the rise is measured from. Along a position there is none, and errors are instead
        shares of the trace's range.
    has_offset
        Whether it has an offset of unknown size.
    surrogate_errors
        Gives rows at any times whose outer products sum to the model's own error's covariance.
    """

    terms: Parts
    error: MeasurementError
    times: np.ndarray
    values: np.ndarray
    noise: np.ndarray
    nominal: Callable[[np.ndarray], np.ndarray]
    baseline: float | None = 0.0
    has_offset: bool = False
    surrogate_errors: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """Bins, and points in each."""
        count = len(self.times)
        return (count, 1) if count <= _MOST_UNBINNED else (_BINS, min(count // _BINS, _MOST_POINTS))

    @cached_property
    def points(self) -> np.ndarray:
        return self._merged(self.times)

    @cached_property
    def point_weights(self) -> np.ndarray:
        """Each point's share of its bin."""
        return np.add.reduceat(self._weights, self._run_starts)

    @cached_property
    def summary(self) -> sparse.csr_array:
        """Statistics × readings: the linear map from `values` to `observed`."""
        count = len(self.times)
        return sparse.csr_array((self._weights, np.arange(count), np.r_[self._bin_starts, count]))

    @cached_property
    def observed(self) -> np.ndarray:
        return self.summary @ self.values

    @cached_property
    def rise(self) -> np.ndarray:
        """The nominal rise at each point, scaled to the size of the one that was read.

        A discrepancy in proportion to the readings themselves could cancel their own noise.
        """
        if self.baseline is None:
            return range_of(self.values) + 0 * self.points
        shape = self.nominal(self.points) - self.baseline
        if not (np.any(shape) and np.isfinite(shape).all()):
            shape = np.ones_like(shape)
        read = self._merged(self.values) - self.baseline
        return shape * np.linalg.norm(read) / np.linalg.norm(shape)

    @property
    def peak(self) -> float:
        return float(np.abs(self.rise).max())

    @cached_property
    def parts(self) -> np.ndarray:
        """Parts × bins × bins, in the order of `terms`."""
        noise, bins = self.noise * self._weights, self.shape[0]
        white = np.diag(np.add.reduceat(noise**2, self._bin_starts))
        halves = (
            _filtered(noise, (self.times - self._begin) / (time * self._length), self._bin_starts)
            for time in self.terms.noise_times
        )
        # The trace of white noise keeps the sum positive definite when all noise is correlated.
        parts = [np.outer(self.bias, self.bias) + 1e-6 * white, white]
        parts += [half + half.T - white for half in halves]
        parts += list(self.binned(self._scales[..., None] * self.against(self.points), axis=-2))
        if len(self.terms.slots["offset"]):
            parts.append(np.full((bins, bins), self.offset**2))
        if len(self.terms.slots["surrogate"]):
            rows = np.zeros((1, len(self.points)))
            rows = self.binned(
                self.surrogate_errors(self.points) if self.surrogate_errors else rows
            )
            parts.append(rows.T @ rows)
        return np.array(parts)

    @cached_property
    def bias(self) -> np.ndarray:
        """Each bin's share of a bias of unit score."""
        true = self._merged(self.values) if self.baseline is None else self.baseline + self.rise
        return self.binned(self.error.bias_sd(true))

    @property
    def offset(self) -> float:
        return self.peak * self.has_offset

    @cached_property
    def scatter(self) -> Scatter:
        """Of readings about a parabola through each six neighbours within a bin.

        It is independent of the bins' means under white noise, and fixes that noise far better.
        """
        ends = np.r_[self._bin_starts[1:], len(self.times)]
        firsts = [
            np.arange(a, b - _GROUP + 1, _GROUP)
            for a, b in zip(self._bin_starts, ends, strict=True)
        ]
        groups = np.concatenate(firsts)[:, None] + np.arange(_GROUP)
        if not len(groups):
            return Scatter(0.0, 0.0, self.terms.mask("white"))
        times = self.times[groups] - self.times[groups[:, :1]]  # groups × 6
        powers = (times / times[:, -1:])[..., None] ** np.arange(_DEGREE + 1)
        contrasts = np.linalg.qr(powers, "complete")[0][..., _DEGREE + 1 :]  # groups × 6 × 3
        squares = np.square(np.einsum("gi,gic->gc", self.values[groups], contrasts))
        some = slice(None, None, len(groups) // 200 + 1)
        lags = np.abs(times[some, :, None] - times[some, None, :]) / self._length

        def kept(lengths: np.ndarray) -> np.ndarray:
            """The variance of a contrast of a unit exponential process, for each length."""
            correlations = np.exp(-lags / lengths[:, None, None, None])
            each = np.einsum("gic,lgij,gjc->lgc", contrasts[some], correlations, contrasts[some])
            return each.mean((1, 2))

        terms = self.terms
        noise = terms.mask("white") + kept(terms.noise_times) @ terms.slots["correlated"]
        ripple = self.peak**2 * kept(terms.ripple_times) @ terms.slots["ripple"]
        return Scatter(squares.sum(), squares.size, np.mean(self.noise**2) * noise + ripple)

    def against(self, times: np.ndarray) -> np.ndarray:
        """Discrepancies × `times` × bins: the covariance of a unit process there with each bin."""
        lags = np.subtract.outer(times, self.points) / self._length
        return self.binned(self.terms.correlations(lags) * self._scales[:, None])

    def random_errors(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws × bins, from the weights of the parts as draws × parts.

        Each part is drawn for itself, since their sum may be too ill-conditioned to factorise.
        """
        scores = rng.standard_normal((*weights.shape, self.shape[0]))  # draws × parts × bins
        return np.tensordot(np.sqrt(weights)[..., None] * scores, self._roots, ([1, 2], [0, 2]))

    @cached_property
    def _roots(self) -> np.ndarray:
        """Parts × bins × bins, with root @ root.T = part."""
        values, vectors = np.linalg.eigh(self.parts)
        return vectors * np.sqrt(np.maximum(values, 0))[:, None]

    def binned(self, at_points: np.ndarray, axis: int = -1) -> np.ndarray:
        weighted = np.moveaxis(np.moveaxis(at_points, axis, -1) * self.point_weights, -1, axis)
        return np.add.reduceat(weighted, np.arange(0, len(self.points), self.shape[1]), axis)

    @property
    def _begin(self) -> float:
        return self.times[0] if self.baseline is None else min(self.times[0], 0.0)

    @property
    def _length(self) -> float:
        return (self.times[-1] - self._begin) or 1.0

    @cached_property
    def _scales(self) -> np.ndarray:
        return self.terms.scales(self.rise, self.peak)

    @cached_property
    def _run_starts(self) -> np.ndarray:
        """Runs lengthen with time, since a trace bends most at its start."""
        index = np.arange(count := self.shape[0] * self.shape[1])
        return index + ((len(self.times) - count) * (index / count) ** 1.5).astype(int)

    @property
    def _bin_starts(self) -> np.ndarray:
        return self._run_starts[:: self.shape[1]]

    @cached_property
    def _weights(self) -> np.ndarray:
        """Each reading's share of its bin: by its uncertainty, or so that points count alike."""
        if self.error.is_per_reading:
            weights = self.noise**-2.0
        else:
            sizes = np.diff(np.r_[self._run_starts, len(self.times)])
            weights = np.repeat(1 / sizes, sizes)
        sizes = np.diff(np.r_[self._bin_starts, len(self.times)])
        return weights / np.repeat(np.add.reduceat(weights, self._bin_starts), sizes)

    def _merged(self, values: np.ndarray) -> np.ndarray:
        merged = np.add.reduceat(values * self._weights, self._run_starts) / self.point_weights
        # Rounding must not carry a point past the last time that a simulator gives.
        return merged.clip(values.min(), values.max())


def range_of(values: np.ndarray) -> float:
    return float(np.ptp(values) or np.abs(values).max())


def _filtered(weights: np.ndarray, clock: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Σ wᵢ wⱼ exp(−|clockᵢ − clockⱼ|) over i in one bin and j ≤ i in another.

    The clock never passes 250, so neither exponential overflows.
    """
    rising, falling = weights * np.exp(clock), weights * np.exp(-clock)
    apart = np.outer(np.add.reduceat(falling, starts), np.add.reduceat(rising, starts))
    pairs = zip(np.split(falling, starts[1:]), np.split(rising, starts[1:]), strict=True)
    return np.tril(apart, -1) + np.diag([down @ np.cumsum(up) for down, up in pairs])
