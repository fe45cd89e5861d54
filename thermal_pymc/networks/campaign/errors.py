"""How a trace departs from the model: bias, noise that may be correlated, and discrepancy.

A trace's covariance is a weighted sum of fixed matrices, so only the weights are unknown. Dense
traces are averaged into bins first, which makes the cost linear in the readings.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thermal_pymc.models.priors import Prior
from thermal_pymc.study.measurement import MeasurementError, Size

_MOST_UNBINNED, _BINS, _MOST_POINTS = 40, 32, 6
# Times as shares of the trace's length.
_NOISE_TIMES = np.array([0.004, 0.016, 0.06, 0.25])
_STATED_TIMES = np.array([0.05, 0.12, 0.3, 0.75, 1.9])
# An error of unknown size that lasted longer could not be told from a change in the inputs.
_UNKNOWN_TIMES = np.array([0.02, 0.04, 0.08, 0.16, 0.32])


def _log_normal(median: float, sigma: float) -> Prior:
    return Prior("LogNormal", (("mu", float(np.log(median))), ("sigma", sigma)))


@dataclass(frozen=True)
class ErrorModel:
    """The discrepancy is of unknown size, of a `stated` size, or absent.

    An unknown one has a smooth part that grows with the rise, and a rougher `ripple` that does not.
    """

    is_correlated: bool = True
    has_bias: bool = True
    has_unknown_discrepancy: bool = False
    stated: Size | None = None

    @property
    def priors(self) -> dict[str, Prior]:
        priors = {}
        if self.is_correlated:
            priors["error_noise_share"] = Prior("Uniform", (("lower", 0.0), ("upper", 1.0)))
            priors["error_noise_time"] = _log_normal(0.02, 1.5)
        if self.has_unknown_discrepancy:
            priors["error_discrepancy"] = _log_normal(0.01, 1.5)
            priors["error_ripple"] = _log_normal(0.003, 1.5)
            priors["error_discrepancy_time"] = priors["error_ripple_time"] = _log_normal(0.15, 0.8)
        if self.stated:
            priors["error_discrepancy_time"] = _log_normal(0.5, 0.8)
        return priors

    @property
    def discrepancy_times(self) -> np.ndarray:
        if self.has_unknown_discrepancy:
            return np.tile(_UNKNOWN_TIMES, 2)
        return _STATED_TIMES if self.stated else np.zeros(0)

    def weights(self, values: Mapping[str, Any], library: Any, factor: float = 1.0) -> Any:
        """Of the bias, the white noise, each noise time and each discrepancy time, on a last axis.

        `factor` multiplies a stated discrepancy.
        """
        count = 2 + len(_NOISE_TIMES) + len(self.discrepancy_times)
        slots = np.eye(count)

        def spread(name: str, times: np.ndarray) -> Any:
            least, most = np.log(times[[0, -1]])
            place = library.clip(library.log(values[name])[..., None], least - 2, most + 2)
            nearness = library.exp(-2 * (np.log(times) - place) ** 2)
            return nearness / nearness.sum(-1, keepdims=True)

        total = slots[0] + slots[1]
        if self.is_correlated:
            moved = spread("error_noise_time", _NOISE_TIMES) @ slots[2:6] - slots[1]
            total = total + values["error_noise_share"][..., None] * moved
        if len(self.discrepancy_times):
            size = factor if self.stated else values["error_discrepancy"][..., None]
            shares = spread("error_discrepancy_time", self.discrepancy_times[:5]) @ slots[6:11]
            total = total + size**2 * shares
        if self.has_unknown_discrepancy:
            shares = spread("error_ripple_time", _UNKNOWN_TIMES) @ slots[11:]
            total = total + values["error_ripple"][..., None] ** 2 * shares
        return total

    def discrepancy_scales(self, rise: np.ndarray, peak: float) -> np.ndarray:
        """A row for each discrepancy time. An unknown one follows the largest rise so far.

        So does the ripple, once a prediction passes the `peak` of the readings that were fitted.
        """
        grown = self.stated.of(rise) if self.stated else np.maximum.accumulate(np.abs(rise))
        is_ripple = np.arange(len(self.discrepancy_times))[:, None] >= 5
        return np.where(is_ripple, np.maximum(peak, grown), grown + 0 * rise)

    def correlations(self, lags: np.ndarray) -> np.ndarray:
        """Matérn 5/2, or exponential for the ripple, at `lags` that are shares of a trace."""
        r = np.abs(lags) / self.discrepancy_times[:, None, None]
        smooth = 5**0.5 * r[:5]
        return np.concatenate([(1 + smooth + smooth**2 / 3) * np.exp(-smooth), np.exp(-r[5:])])

    def bias_scale(self, error: MeasurementError, true: np.ndarray) -> np.ndarray:
        """A uniform bias counts as a normal one of the same variance."""
        signed = np.sign(true - error.origin) if error.bias.relative else np.ones_like(true)
        return self.has_bias * signed * error.half_width(true) / np.sqrt(3)


@dataclass(frozen=True)
class Trace:
    """One sensor's readings. Runs of them are merged into `points`, where the model is evaluated,
    and equally many points make each bin. `nominal` gives the nominal prediction at any times.
    """

    model: ErrorModel
    error: MeasurementError
    times: np.ndarray
    values: np.ndarray
    nominal: Callable[[np.ndarray], np.ndarray]

    @property
    def shape(self) -> tuple[int, int]:
        """Bins, and points in each."""
        count = len(self.times)
        return (count, 1) if count <= _MOST_UNBINNED else (_BINS, min(count // _BINS, _MOST_POINTS))

    @cached_property
    def points(self) -> np.ndarray:
        return self._merged(self.times)

    @cached_property
    def observed(self) -> np.ndarray:
        return self.binned(self._merged(self.values))

    @cached_property
    def rise(self) -> np.ndarray:
        """The nominal rise at each point, scaled to the size of the one that was read.

        A discrepancy in proportion to the readings themselves could cancel their own noise.
        """
        shape, read = (
            v - self.error.origin for v in (self.nominal(self.points), self._merged(self.values))
        )
        shape = shape if np.any(shape) else np.ones_like(shape)
        return shape * np.linalg.norm(read) / np.linalg.norm(shape)

    @property
    def peak(self) -> float:
        return float(np.abs(self.rise).max())

    @cached_property
    def parts(self) -> np.ndarray:
        """The covariance matrices that `ErrorModel.weights` combine."""
        sizes = np.diff(np.r_[self._starts, len(self.times)])
        noise = self.error.noise(self.values) / np.repeat(sizes * self.shape[1], sizes)
        starts = self._starts[:: self.shape[1]]
        white = np.diag(np.add.reduceat(noise**2, starts))
        lengths = _NOISE_TIMES * self.times[-1]
        correlated = (_filtered(noise, self.times / length, starts) for length in lengths)
        scale = self._scale[..., None]
        smooth = self.binned(scale * self.against(self.points), axis=-2)
        bias = np.outer(self.bias, self.bias) + 1e-6 * white
        return np.array([bias, white, *(half + half.T - white for half in correlated), *smooth])

    @cached_property
    def bias(self) -> np.ndarray:
        return self.binned(self.model.bias_scale(self.error, self.error.origin + self.rise))

    def against(self, times: np.ndarray) -> np.ndarray:
        """For each discrepancy time, the covariance of a unit process at `times` with each bin."""
        lags = np.subtract.outer(times, self.points) / self.times[-1]
        return self.binned(self.model.correlations(lags) * self._scale[:, None])

    def binned(self, at_points: np.ndarray, axis: int = -1) -> np.ndarray:
        starts = np.arange(0, len(self.points), self.shape[1])
        return np.add.reduceat(at_points, starts, axis) / self.shape[1]

    @cached_property
    def _scale(self) -> np.ndarray:
        return self.model.discrepancy_scales(self.rise, self.peak)

    @cached_property
    def _starts(self) -> np.ndarray:
        """Runs lengthen with time, since a trace bends most at its start."""
        index = np.arange(count := self.shape[0] * self.shape[1])
        return index + ((len(self.times) - count) * (index / count) ** 1.5).astype(int)

    def _merged(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._starts) / np.diff(np.r_[self._starts, len(values)])


def _filtered(weights: np.ndarray, clock: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Σ wᵢ wⱼ exp(−|clockᵢ − clockⱼ|) over i in one bin and j ≤ i in another.

    The clock never passes 250, so neither exponential overflows.
    """
    rising, falling = weights * np.exp(clock), weights * np.exp(-clock)
    apart = np.outer(np.add.reduceat(falling, starts), np.add.reduceat(rising, starts))
    pairs = zip(np.split(falling, starts[1:]), np.split(rising, starts[1:]), strict=True)
    return np.tril(apart, -1) + np.diag([down @ np.cumsum(up) for down, up in pairs])
