"""The Bayes factors of one reading, from the likelihood, and the checks that go beside them."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.integrate import cumulative_trapezoid

from thermal_pymc.inference.estimate import REPLICATES, Estimate
from thermal_pymc.inference.lines.distribution import UNWEIGHTED, Distribution
from thermal_pymc.inference.lines.lines import Kernel
from thermal_pymc.inference.marginals import inputs_at_scores
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.study.experiment import Experiment, Reading
from thermal_pymc.study.measurement import MeasurementError


@dataclass(frozen=True)
class Factors:
    """The point factor (Eq. 8), and the interval's posterior odds (Eq. 10) and Bayes factor."""

    point: Estimate
    odds: Estimate | None
    interval: Estimate | None


@dataclass(frozen=True)
class Predictive:
    """What a correct model would read, given the measured inputs."""

    lower: float
    median: float
    upper: float
    chance_as_low: float
    chance_as_low_mcse: float


@dataclass(frozen=True)
class Scorer:
    """Scores `reading` against `predicted`, with every prior stretched `prior_width` times.

    `precision` is the relative error sought in each integral.
    """

    model: ForwardModel
    experiment: Experiment
    reading: Reading
    predicted: float
    tolerance: float | None
    seed: int
    precision: float
    prior_width: float = 1.0

    @cached_property
    def prior(self) -> Distribution:
        """The true temperature before anything is measured."""
        return self._distribution({}) if self.experiment.measured else self.informed

    @cached_property
    def informed(self) -> Distribution:
        """The true temperature once the inputs are measured."""
        return self._distribution(self.experiment.measured)

    @property
    def depends_on_inputs(self) -> bool:
        edges = self.informed.bulk.edges
        spread = edges[len(edges) * 5 // 8] - edges[len(edges) * 3 // 8]
        return bool(spread > 1e-10 * max(abs(self.predicted), 1.0))

    def factors(self, error: MeasurementError | None = None) -> Factors:
        """B = p(D_T | T_p) · p(T_p | D_q) / p(T_p) / p(D_T | D_q), with D_q the measured inputs."""
        error, value = error or self.reading.sensor.error, self.reading.value
        likelihood = Kernel(partial(error.log_likelihood, value), error.landmarks(value))
        odds = interval = None
        if self.tolerance is None:
            evidence = self.informed.integral(likelihood, self.precision)
        else:
            inside, outside = self._split(self.informed, likelihood)
            evidence, odds = inside + outside, inside / outside
            interval = odds / self._prior_odds
        at_prediction = Estimate.exact(error.log_likelihood(value, np.array([self.predicted]))[0])
        return Factors(at_prediction * self._support_from_inputs / evidence, odds, interval)

    @property
    def misses_prediction(self) -> bool:
        """Whether the reading is further from the prediction than 95 % of errors would put it."""
        gap = abs(self.reading.value - self.predicted)
        return gap > self.reading.sensor.error.range_95(self.predicted)

    def tail_probability(self, median: float) -> Estimate:
        """The chance that a correct model's reading is as far out as this one, on either side."""
        error, value = self.reading.sensor.error, self.reading.value
        beyond = partial(error.log_chance_beyond, value, side=1.0 if value > median else -1.0)
        one_side = self.informed.integral(Kernel(beyond, error.landmarks(value)), precision=0.05)
        return Estimate(min(one_side.log + np.log(2), 0.0), one_side.deviations, one_side.bound)

    def predictive(self) -> Predictive:
        error, bulk = self.reading.sensor.error, self.informed.bulk
        share = np.cumsum(bulk.mass) / bulk.mass.sum()
        kept = slice(np.searchsorted(share, 1e-6), np.searchsorted(share, 1 - 1e-6) + 1)
        true, mass = bulk.middles[kept], bulk.mass[kept]
        coarse = _reading_grid(true, error, self.predicted, self.reading.value)
        # Blurring by half a bin keeps a narrow error from showing the bins.
        terms = error.log_likelihood(coarse[:, None], true, blur=bulk.widths[kept] / 2)
        peak = terms.max(1)
        by_bin = np.exp(terms - peak[:, None]) * mass
        log_density = peak + np.log(by_bin.sum(1))
        score = error.log_likelihood(coarse, np.array([self.predicted])) - log_density

        index = np.arange(len(coarse))
        fine_index = np.linspace(0, index[-1], 16 * index[-1] + 1)
        fine, density = (np.interp(fine_index, index, v) for v in (coarse, log_density))
        density = np.exp(density)
        below = cumulative_trapezoid(density, fine, initial=0)
        lower, median, upper = np.interp(below[-1] * np.array([0.025, 0.5, 0.975]), below, fine)
        as_low = np.interp(fine, coarse, score) <= np.interp(self.reading.value, coarse, score)
        by_node = np.bincount(fine_index.round().astype(int), density * np.gradient(fine) * as_low)
        relative = bulk.replicates[:, kept] @ (by_bin / by_bin.sum(1, keepdims=True)).T
        chances = relative @ by_node / below[-1]
        mcse = chances.std(ddof=1) / np.sqrt(REPLICATES)
        return Predictive(lower, median, upper, min(chances.mean(), 1.0), mcse)

    @cached_property
    def _support_from_inputs(self) -> Estimate:
        if self.prior is self.informed:
            return Estimate.exact(0.0)
        after = self.informed.density(self.predicted, self.precision)
        return after / self.prior.density(self.predicted, self.precision)

    @cached_property
    def _prior_odds(self) -> Estimate:
        inside, outside = self._split(self.prior, UNWEIGHTED)
        return inside / outside

    def _split(self, distribution: Distribution, kernel: Kernel) -> list[Estimate]:
        ends = self.predicted + np.array([-1.0, 1.0]) * (self.tolerance or 0.0)
        return distribution.inside_and_outside(kernel, ends[0], ends[1], self.precision)

    def _distribution(self, measured: Mapping) -> Distribution:
        at_scores = inputs_at_scores(self.model, self.experiment, measured, self.prior_width)

        def response(scores: np.ndarray) -> np.ndarray:
            inputs = at_scores(scores)
            values = self.reading.sensor.shown(self.model, inputs, self.reading.time)[:, 0]
            if (failed := np.isnan(values)).any() and (failed & (abs(scores).max(0) < 4)).any():
                message = "the model failed on some draws of the priors, which count as impossible"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            return np.resize(values, scores.shape[1])

        return Distribution(response, len(self.experiment.priors), self.seed)


def _reading_grid(true: np.ndarray, error: MeasurementError, *marks: float) -> np.ndarray:
    """Readings that span the predictive distribution and resolve the error about `marks[0]`."""
    ends = true[[0, -1]]
    ends = ends + np.array([-1, 1]) * (error.half_width(ends) + 5 * error.noise(ends))
    grids = [
        true[::2],
        np.linspace(ends[0], ends[1], 32),
        error.landmarks(marks[0]),
        np.array(marks),
    ]
    return np.unique(np.concatenate(grids))
