"""The Bayes factors of one reading, from the likelihood, and the checks that go beside them.

T is the true temperature and T_p its prediction. D_T is the reading, and D_q stands for the
measured inputs. Equation numbers are those of McFarland and Swiler (2005), SAND2005-5980.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.integrate import cumulative_trapezoid

from thermal_pymc.inference.estimate import REPLICATES, Estimate
from thermal_pymc.inference.lines.distribution import UNWEIGHTED, Distribution
from thermal_pymc.inference.lines.lines import Kernel
from thermal_pymc.inference.marginals import inputs_at_scores
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.study.correlations import Correlation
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
    """What a correct model would read, given the measured inputs.

    `lower` and `upper` hold the central 95 % of such readings. `chance_as_low` is how often one
    would score a point factor no higher than the actual reading's.
    """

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
    correlations: Sequence[Correlation] = ()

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
        """Whether the temperature varies by more than rounding, across the middle of its bins."""
        edges = self.informed.bulk.edges
        spread = edges[len(edges) * 5 // 8] - edges[len(edges) * 3 // 8]
        return bool(spread > 1e-10 * max(abs(self.predicted), 1.0))

    def factors(self, error: MeasurementError | None = None) -> Factors:
        """The reading's factors, with `error` in place of the sensor's own if it is given.

        The point factor is the posterior density of T over its prior density, at T_p:

            B = p(D_T | T_p) / p(D_T | D_q) × p(T_p | D_q) / p(T_p)

        The evidence p(D_T | D_q) is ∫ p(D_T | T) p(T | D_q) dT. The interval's odds are the part of
        that integral within the tolerance of T_p, over the rest. Its factor is those odds over the
        prior's.
        """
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
        log_both_sides = min(one_side.log + np.log(2), 0.0)
        return Estimate(log_both_sides, one_side.deviations, one_side.bound)

    def predictive(self) -> Predictive:
        """Summarises the density of a reading y, which is a sum over bins of the true temperature.

        That is, p(y) = Σ p(y | T_bin) × mass_bin. It is costly, so it is found on a coarse grid of
        readings and interpolated onto a fine one.
        """
        error, bulk = self.reading.sensor.error, self.informed.bulk
        # The bins in the outermost millionth of either tail would only stretch the grid.
        share = np.cumsum(bulk.mass) / bulk.mass.sum()
        kept = slice(np.searchsorted(share, 1e-6), np.searchsorted(share, 1 - 1e-6) + 1)
        true, mass = bulk.middles[kept], bulk.mass[kept]
        coarse = _reading_grid(true, error, self.predicted, self.reading.value)

        # `terms` and `by_bin` are coarse readings × bins. Blurring by half a bin keeps a narrow
        # error from showing the bins, and taking out each row's peak prevents underflow.
        terms = error.log_likelihood(coarse[:, None], true, blur=bulk.widths[kept] / 2)
        peak = terms.max(1)
        by_bin = np.exp(terms - peak[:, None]) * mass
        log_density = peak + np.log(by_bin.sum(1))
        # This is the log of the point factor that each reading would score, up to a constant.
        score = error.log_likelihood(coarse, np.array([self.predicted])) - log_density

        # The fine grid splits each coarse interval in 16.
        index = np.arange(len(coarse))
        fine_index = np.linspace(0, index[-1], 16 * index[-1] + 1)
        fine = np.interp(fine_index, index, coarse)
        density = np.exp(np.interp(fine_index, index, log_density))
        below = cumulative_trapezoid(density, fine, initial=0)
        total = below[-1]
        lower, median, upper = np.interp(total * np.array([0.025, 0.5, 0.975]), below, fine)

        # The mass of the readings that score as low is gathered at the nearest coarse reading.
        is_as_low = np.interp(fine, coarse, score) <= np.interp(self.reading.value, coarse, score)
        nearest = fine_index.round().astype(int)
        mass_as_low = np.bincount(nearest, density * np.gradient(fine) * is_as_low)
        # `relative` is replicates × coarse readings: each replicate's p(y) over that of them all.
        # Every replicate thus gives its own chance, and their scatter is the Monte Carlo error.
        relative = bulk.replicates[:, kept] @ (by_bin / by_bin.sum(1, keepdims=True)).T
        chances = relative @ mass_as_low / total
        mcse = chances.std(ddof=1) / np.sqrt(REPLICATES)
        return Predictive(lower, median, upper, min(chances.mean(), 1.0), mcse)

    @cached_property
    def _support_from_inputs(self) -> Estimate:
        """p(T_p | D_q) / p(T_p): how much likelier the measured inputs make the prediction."""
        if self.prior is self.informed:
            return Estimate.exact(0.0)
        after = self.informed.density(self.predicted, self.precision)
        return after / self.prior.density(self.predicted, self.precision)

    @cached_property
    def _prior_odds(self) -> Estimate:
        """The odds that T is within the tolerance of T_p, before anything is measured."""
        inside, outside = self._split(self.prior, UNWEIGHTED)
        return inside / outside

    def _split(self, distribution: Distribution, kernel: Kernel) -> list[Estimate]:
        """∫ kernel(T) p(T) dT within the tolerance of T_p, and then outside it."""
        ends = self.predicted + np.array([-1.0, 1.0]) * (self.tolerance or 0.0)
        return distribution.inside_and_outside(kernel, ends[0], ends[1], self.precision)

    def _distribution(self, measured: Mapping) -> Distribution:
        """The distribution of the true temperature, given the inputs in `measured`."""
        at_scores = inputs_at_scores(
            self.model, self.experiment, measured, self.prior_width, self.correlations
        )

        def response(scores: np.ndarray) -> np.ndarray:
            """The temperature for each draw, from standard normal scores as priors × draws."""
            inputs = at_scores(scores)
            values = self.reading.sensor.shown(self.model, inputs, self.reading.time)[:, 0]
            # The integrals reach far into the tails, where a failure is too rare to warn of.
            failed = np.isnan(values)
            if failed.any() and (failed & (abs(scores).max(0) < 4)).any():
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
