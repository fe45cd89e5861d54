"""One sensor's fitted readings, their statistics, and the parts of those statistics' covariance.

`reduction.py` says what the statistics are. Each part is exactly that of the readings, carried
through the same linear map, at a cost that is linear in the readings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from thermal_pymc.networks.binned.parts import Parts
from thermal_pymc.networks.binned.processes import covariance_with_sums
from thermal_pymc.networks.binned.reduction import (
    Reduction,
    exact_reduction,
    off_parabola,
    statistics_of,
)
from thermal_pymc.study.measurement import MeasurementError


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
    chosen
        Its statistics and points. By default, bins alone and every reading.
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
    chosen: Reduction | None = None

    @cached_property
    def reduction(self) -> Reduction:
        if self.chosen:
            return self.chosen
        return exact_reduction(statistics_of(self.times, self.noise, self.error.is_per_reading))

    @property
    def summary(self) -> sparse.csr_array:
        """Statistics × readings: the linear map from `values` to `observed`."""
        return self.reduction.statistics.summary

    @property
    def bins(self) -> int:
        """How many statistics are means of bins. They come first, and the rest are contrasts."""
        return len(self.reduction.statistics.starts)

    @cached_property
    def observed(self) -> np.ndarray:
        return self.summary @ self.values

    @cached_property
    def points(self) -> np.ndarray:
        """The times at which the model is read."""
        return self.times[self.reduction.quadrature.picks]

    def binned(self, at_points: np.ndarray) -> np.ndarray:
        """(..., statistics) of a trace of the model, from (..., points)."""
        return at_points @ self.reduction.quadrature.weights.T

    @cached_property
    def rise_at_readings(self) -> np.ndarray:
        """The nominal rise, scaled to the size of the one that was read. Each bin counts alike.

        A discrepancy in proportion to the readings themselves could cancel their own noise.
        """
        if self.baseline is None:
            return range_of(self.values) + 0 * self.times
        shape = self.nominal(self.times) - self.baseline
        if not (np.any(shape) and np.isfinite(shape).all()):
            shape = np.ones_like(shape)
        shares, read = self.summary[: self.bins].sum(0), self.values - self.baseline
        return shape * np.sqrt(shares @ read**2 / (shares @ shape**2))

    @property
    def rise(self) -> np.ndarray:
        """That at each point."""
        return self.rise_at_readings[self.reduction.quadrature.picks]

    @property
    def peak(self) -> float:
        return float(np.abs(self.rise_at_readings).max())

    @cached_property
    def parts(self) -> np.ndarray:
        """Parts × statistics × statistics, in the order of `terms`."""
        columns = self.summary.T.toarray(order="C")  # readings × statistics
        noise = self.noise[:, None] * columns
        white = noise.T @ noise
        # The trace of white noise keeps the sum positive definite when all noise is correlated.
        parts = [np.outer(self.bias, self.bias) + 1e-6 * white, white]
        parts += [self._among(noise, time, False) for time in self.terms.noise_times]
        for scale, kind in zip(self._scales, self.terms.discrepancies, strict=True):
            weights = scale[:, None] * columns
            in_rhythm = kind.has_rhythm * self.rhythms @ weights  # rhythms × statistics
            parts.append(self._among(weights, kind.time, kind.is_smooth) + in_rhythm.T @ in_rhythm)
        if len(self.terms.slots["offset"]):
            parts.append(self.offset**2 * np.outer(self.level, self.level))
        if len(self.terms.slots["surrogate"]):
            rows = np.zeros((1, len(self.times)))
            rows = (self.surrogate_errors(self.times) if self.surrogate_errors else rows) @ columns
            parts.append(rows.T @ rows)
        return np.array(parts)

    @cached_property
    def bias(self) -> np.ndarray:
        """Each statistic's share of a bias of unit score."""
        true = self.values if self.baseline is None else self.baseline + self.rise_at_readings
        return self.summary @ self.error.bias_sd(true)

    @property
    def level(self) -> np.ndarray:
        """Each statistic's share of a constant: one for a bin, and zero for a contrast."""
        return (np.arange(len(self.observed)) < self.bins).astype(float)

    @property
    def offset(self) -> float:
        return self.peak * self.has_offset

    @cached_property
    def scatter(self) -> Scatter:
        """Of readings about a parabola through each six neighbours within a bin.

        It is independent of the bins' means under white noise, and fixes that noise far better.
        """
        groups = self.reduction.statistics.groups
        if not len(groups):
            return Scatter(0.0, 0.0, self.terms.mask("white"))
        times = self.times[groups]  # groups × 6
        contrasts = off_parabola(times)  # groups × 6 × 3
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

    @cached_property
    def rhythms(self) -> np.ndarray:
        """Contrasts × readings: the shapes of errors that keep time with the load.

        A model's error under a cycled load repeats with it, as when a sensor lags or a contact is
        left out. It does not average away as a random one would, and would pass for a change in the
        inputs. So each contrast's shape is an error too, of unit size where it is not at rest.
        """
        shapes = self.summary[self.bins :].toarray()
        return shapes * np.sqrt(np.sum(shapes**2, 1) / np.sum(shapes**4, 1))[:, None]

    def against(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The variance of each discrepancy of unit size, and its covariance with each statistic.

        They are discrepancies × `times`, and that × statistics.
        """
        columns, kinds = self.summary.T.toarray(order="C"), self.terms.discrepancies
        rhythms = [np.interp(times, self.times, shape, 0.0, 0.0) for shape in self.rhythms]
        rhythms_there = np.reshape(rhythms, (-1, len(times))).T  # times × rhythms
        variances = np.ones((len(kinds), len(times)))
        crosses = np.empty((*variances.shape, columns.shape[1]))
        for row, kind in enumerate(kinds):
            weights, length = self._scales[row, :, None] * columns, kind.time * self._length
            crosses[row] = covariance_with_sums(times, self.times, weights, length, kind.is_smooth)
            if kind.has_rhythm:
                variances[row] += np.square(rhythms_there).sum(1)
                crosses[row] += rhythms_there @ (self.rhythms @ weights)
        return variances, crosses

    def random_errors(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws × statistics, from the weights of the parts as draws × parts.

        Each part is drawn for itself, since their sum may be too ill-conditioned to factorise.
        """
        scores = rng.standard_normal((*weights.shape, len(self.observed)))
        return np.tensordot(np.sqrt(weights)[..., None] * scores, self._roots, ([1, 2], [0, 2]))

    @cached_property
    def _roots(self) -> np.ndarray:
        """Parts × statistics × statistics, with root @ root.T = part."""
        values, vectors = np.linalg.eigh(self.parts)
        return vectors * np.sqrt(np.maximum(values, 0))[:, None]

    def _among(self, weights: np.ndarray, time: float, is_smooth: bool) -> np.ndarray:
        """The covariance of weighted sums of a unit process that lasts that share of the record."""
        length = time * self._length
        among = weights.T @ covariance_with_sums(self.times, self.times, weights, length, is_smooth)
        return (among + among.T) / 2

    @property
    def _begin(self) -> float:
        return self.times[0] if self.baseline is None else min(self.times[0], 0.0)

    @property
    def _length(self) -> float:
        return (self.times[-1] - self._begin) or 1.0

    @cached_property
    def _scales(self) -> np.ndarray:
        return self.terms.scales(self.rise_at_readings, self.peak)


def range_of(values: np.ndarray) -> float:
    return float(np.ptp(values) or np.abs(values).max())
