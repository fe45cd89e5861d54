"""The part of a model's error that is too quick for a dense trace's bins, such as a load's ripple.

What the bins leave of the residuals has the mean square fine² + noise², to within the scatter of a
sum of squares. That gives a likelihood for `fine`, which is drawn on a grid.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from thermal_pymc.study.errors import log_about

_OF_THE_SIZE = 0.2  # the prior's median, as a share of the size that matters
_BANDS, _LEAST_IN_A_BAND = 8, 24
_SURE = 3.0  # standard errors by which the scatter must contradict the stated noise
_STEPS = np.linspace(-4, 4, 33)  # of the grid about the likelihood's peak, in standard errors


class Noise(NamedTuple):
    """For each draw: the noise's `variance`, how much of it the bins leave `within` them, and the
    factor by which its correlation lessens the number of readings."""

    variance: np.ndarray
    within: np.ndarray
    redundancy: np.ndarray


def from_prior(size: float, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.exp(log_about(_OF_THE_SIZE * size).uncut.rvs(count, random_state=rng).clip(max=50))


@dataclass(frozen=True)
class Scatter:
    """A trace's `residuals`, with each reading's share of the trace and its stated noise.

    The `rest` is what the bins leave of them, which has that many degrees of `freedom`.
    """

    residuals: np.ndarray
    rest: np.ndarray
    shares: np.ndarray
    noise: np.ndarray
    freedom: int

    def errors(
        self, noise: Noise, size: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws of the fine error in the lenient view, and in the strict one.

        The noise is as stated. In the strict view it is less if the scatter shows that it is, so
        that an overstated noise hides no wave.
        """
        is_less = self._continuum * np.exp(_SURE * self._log_error) < noise.within
        least = np.where(is_less, self._continuum, noise.within)
        return self._drawn(noise.within, noise, size, rng), self._drawn(least, noise, size, rng)

    def excess(self, noise: Noise, rng: np.random.Generator) -> np.ndarray:
        """Draws of the variance of white noise beyond the stated, if there surely is any."""
        is_more = self.white * np.exp(-_SURE * self._log_error) > noise.variance
        white = self.white * np.exp(self._log_error * rng.standard_normal(len(is_more)))
        return is_more * np.maximum(white - noise.variance, 0)

    @property
    def _log_error(self) -> float:
        """Of a variance that is found from a median, which errs half as much again as a mean."""
        return 1.5 * float(np.sqrt(2 / self.freedom))

    def _drawn(
        self, within: np.ndarray, noise: Noise, size: float, rng: np.random.Generator
    ) -> np.ndarray:
        """With n effective readings and a noise of variance v `within` the bins,

        mean square ~ N(fine² + v, (2 v² + 4 v fine²) / n)
        """
        loads = self.shares * self.noise**2
        count = loads.sum() ** 2 / (loads @ loads) * self.freedom / len(loads)
        count = np.maximum(count / noise.redundancy, 1)[:, None]
        square = self.shares @ self.rest**2
        v = np.maximum(within, 1e-12 * square + 1e-100)[:, None]

        def sd(squares: np.ndarray) -> np.ndarray:
            return np.sqrt((2 * v**2 + 4 * v * squares) / count)

        # The grid of fine², draws × points, is dense about the peak, and runs down towards zero.
        peak = np.maximum(square - v, 0)
        tail = np.minimum(sd(0 * v), size**2) * np.geomspace(1e-8, 1, 24)
        edges = np.hstack([tail, (peak + sd(peak) * _STEPS).clip(tail[:, :1])])
        edges = np.sort(edges, axis=1)
        prior = np.diff(log_about(_OF_THE_SIZE * size).uncut.cdf(np.log(edges) / 2), axis=1)
        squares = (edges[:, 1:] + edges[:, :-1]) / 2
        logs = np.log(prior + 1e-300) + stats.norm.logpdf(square, squares + v, sd(squares))
        # Adding Gumbel noise and taking the largest picks one point in proportion to its weight.
        picks = (logs + rng.gumbel(size=logs.shape)).argmax(1)
        rows = np.arange(len(picks))
        return np.sqrt(rng.uniform(edges[rows, picks], edges[rows, picks + 1]))

    def _spectrum(self, values: np.ndarray) -> np.ndarray:
        """In units of variance. Each value of noise is exponential, with a median of ln 2 means."""
        return np.abs(np.fft.rfft(values / self.noise)[1:]) ** 2 / len(values) * self._unit

    @property
    def _unit(self) -> float:
        return float(self.shares @ self.noise**2)

    @cached_property
    def white(self) -> float:
        """The variance of the white noise. One measure ignores waves, and the other spikes."""
        bends = np.diff(self.residuals / self.noise, 2)  # Each has six times the variance.
        by_bends = stats.median_abs_deviation(bends, scale="normal") ** 2 / 6 * self._unit
        return float(min(np.median(self._spectrum(self.residuals)) / np.log(2), by_bends))

    @cached_property
    def _continuum(self) -> float:
        """The variance of noise of any colour, without the waves that stand out of its spectrum."""
        spectrum = self._spectrum(self.rest)
        bands = np.array_split(spectrum, np.clip(len(spectrum) // _LEAST_IN_A_BAND, 1, _BANDS))
        return float(np.mean([np.median(band) for band in bands]) / np.log(2))
