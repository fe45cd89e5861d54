"""The failure probability in each state of knowledge, and the specimens that decide it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from thermal_pymc.errors import InputError
from thermal_pymc.inference.lines.exceedance import (
    chances,
    likeliest_failure,
    scattered,
    worst_direction,
)
from thermal_pymc.inference.results.convergence import mean_error
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.questions.compliance.result import SURE, verdict_of
from thermal_pymc.questions.compliance.states import States

_ERROR = "the model's own error"
# With no requirement to say how far into the tail matters, this probability does.
_SMALLEST_OF_INTEREST = 1e-6
# A user's code may fail in any narrow band. A solver is costlier, and fails only at extremes.
_SCATTERED, _SCATTERED_FOR_A_SOLVER = 4096, 512
# An error is harmless under the first share of the peak's spread, or under the second of the
# distance to the limit.
_OF_SPREAD, _OF_ROOM = 0.05, 0.25

# Each specimen's highest temperature, from its inputs.
Peak = Callable[[Mapping[str, Any]], np.ndarray]


class Probabilities(NamedTuple):
    """`draws` has one for each state. The likeliest failure is `distance` along `direction`."""

    draws: np.ndarray
    mean: float
    mcse: float
    direction: np.ndarray
    distance: float


@dataclass(frozen=True)
class Sampled:
    """What one model says of the requirement.

    Attributes
    ----------
    direction, distance
        Of the likeliest failure, in the varying inputs' normal scores.
    deciding_scores
        Those of the specimen that decides the verdict. It is the hottest of those that are as rare
        as the requirement allows, or a likelier one if that already fails.
    ranking
        The states, from that in which this specimen is coolest to that in which it is hottest.
    knowledge
        Each unknown in each state, with the model's own error.
    spread, error_sd, surrogate_sd
        The sd of the peak, of the model's error, and of a surrogate's part of that.
    reasons, notes
        Why there can be no verdict, and what else qualifies the answer.
    """

    states: States
    model: ForwardModel
    draws: np.ndarray
    probability: float
    probability_mcse: float
    direction: np.ndarray
    distance: float
    deciding_scores: np.ndarray
    ranking: np.ndarray
    knowledge: Mapping[str, np.ndarray]
    spread: float
    error_sd: float
    surrogate_sd: float
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> str | None:
        return verdict_of(self.draws, self.states.requirement.probability)

    @property
    def deciding(self) -> pd.DataFrame:
        """That specimen's inputs, in the states on which each verdict turns and in the median."""
        return self.specimens_at([SURE, 0.5, 1 - SURE], self.deciding_scores)

    def specimens_at(self, quantiles: Any, scores: np.ndarray) -> pd.DataFrame:
        """The inputs at `scores`, in the states at those quantiles of `ranking`."""
        places = (np.asarray(quantiles) * (len(self.ranking) - 1)).round().astype(int)
        return self.states.table_at(self.ranking[places], scores)

    def matters(self, errors: Any, peaks: np.ndarray) -> np.ndarray:
        """Whether the answer would change if these `peaks` were higher by `errors`."""
        excess = peaks - self.states.requirement.limit
        room = np.maximum(abs(excess) - 2 * self.error_sd, 0)
        is_away_from_limit = (room > self.spread) & (errors * excess > 0)
        is_small = abs(errors) <= np.maximum(_OF_SPREAD * self.spread, _OF_ROOM * room)
        return ~(is_small | is_away_from_limit)

    def withheld(self, *reasons: str) -> "Sampled":
        return replace(self, reasons=(*self.reasons, *reasons))

    def noting(self, *notes: str) -> "Sampled":
        return replace(self, notes=(*self.notes, *notes))


def rarest_score(states: States) -> float:
    """The normal score beyond which lies just the share of specimens that may fail."""
    return float(-ndtri(states.requirement.probability or _SMALLEST_OF_INTEREST))


def sampled(states: States, model: ForwardModel, peak: Peak | None = None) -> Sampled:
    """Where the model fails, the specimen counts as over the limit.

    If that decides the verdict, there is none. `peak` takes the place of the model's own peaks.
    """
    peak = peak or partial(states.peaks, model)
    [trace] = states.sensor.shown(model, states.typical, states.times)
    if not np.isfinite(trace).all():
        raise InputError("compliance: the model fails in these conditions; check them")
    every = np.arange(states.count)
    scores = _deciding_scores(states, peak)
    deciding = states.inputs_at(every, np.tile(scores, (states.count, 1)))
    # If nothing varies, each state has just one specimen, which is solved only once.
    peaks = np.resize(peak(states.specimens), states.count)
    at_deciding = np.resize(peak(deciding), states.count) if states.varying else peaks
    ranking = np.argsort(at_deciding, kind="stable")

    time = states.times[[trace.argmax()]]
    surrogate_sd = np.maximum(
        *(_surrogate_sd(states, model, inputs, time) for inputs in (states.specimens, deciding))
    )
    error_sd = np.hypot(_discrepancy_sd(states, trace.max()), surrogate_sd)
    if not states.calibration:
        error_sd = np.full(states.count, _rms(error_sd))
    errors = states.error_scores * error_sd
    margins = peaks + errors - states.requirement.limit
    solved = margins[np.isfinite(margins)]

    sampler = _Sampler(states, peak, error_sd, margins, failure_exceeds=True)
    upper = sampler.probabilities()
    found = Sampled(
        states,
        model,
        *upper,
        scores,
        ranking,
        states.values | ({_ERROR: errors} if error_sd.any() else {}),
        float(solved.std()) if len(solved) else 0.0,
        _rms(error_sd),
        float(np.median(surrogate_sd)),
    )
    if not sampler.has_failed:
        return found
    lower = _Sampler(states, peak, error_sd, margins, failure_exceeds=False).probabilities()
    share = max(upper.mean - lower.mean, 0.0)
    failure = f"the model fails for a share {share:.2g} of specimens, which may be over the limit"
    if verdict_of(lower.draws, states.requirement.probability) != found.verdict:
        return found.withheld(f"{failure}; make it work there")
    if share > max(0.01 * upper.mean, 1e-12):
        return found.noting(f"The probability is an upper bound, since {failure}.")
    return found


@dataclass
class _Sampler:
    """Line sampling, with one rule for the specimens at which the model fails.

    `margins` has, for each state, how far over the limit its random specimen is.
    """

    states: States
    peak: Peak
    error_sd: np.ndarray
    margins: np.ndarray
    failure_exceeds: bool
    has_failed: bool = False

    def probabilities(self) -> Probabilities:
        states, rng = self.states, np.random.default_rng([self.states.seed, 6])
        count, size, has_error = states.count, len(states.varying), bool(self.error_sd.any())
        is_all_known = not (states.values or has_error)
        direction, distance = np.zeros(0), 0.0
        if size:
            direction, distance = likeliest_failure(self._margin, count, size)
            cases = 1 if is_all_known else count
            draws = chances(self._margin, cases, states.lines, direction, distance, rng)
        else:
            draws = (self._ruled(self.margins) > 0) * 1.0
        mean, mcse = draws.mean(), max(mean_error(draws[None]), 0 if size else 1 / count)
        if not states.calibration and (whole := len(states.unlearnt) + has_error + size):
            # Over the priors too the lines reach any tail, which draws of them could not.
            each = chances(self._overall, 16, 128, *likeliest_failure(self._overall, 1, whole), rng)
            mean, mcse = each.mean(), each.std(ddof=1) / 4
            draws = np.array([mean]) if is_all_known else draws
        if self.failure_exceeds and (missed := self._missed_by_lines(draws, rng)):
            draws = np.minimum(draws + missed, 1)
        if self.failure_exceeds and self.has_failed:
            mean = max(mean, draws.mean())
        return Probabilities(draws, float(mean), float(mcse), direction, distance)

    def _missed_by_lines(self, draws: np.ndarray, rng: np.random.Generator) -> float:
        """Lines seek the hot tail, but a model can fail anywhere, so points are scattered too."""
        states = self.states
        passing = np.flatnonzero(draws < (states.requirement.probability or 1))
        if not (states.varying and len(passing)):
            return 0.0
        is_solver = isinstance(states.prepared.study.model, Conduction)
        count = _SCATTERED_FOR_A_SOLVER if is_solver else _SCATTERED
        scores, weights = scattered(len(states.varying), count, rng)
        margins = self._unruled_margin(rng.choice(passing, len(scores)), scores)
        if not np.isnan(margins).any():
            return 0.0
        self.has_failed = True
        return max(weights @ ~(margins <= 0) - draws[passing].mean(), 0.0)

    def _unruled_margin(self, index: np.ndarray, scores: np.ndarray) -> np.ndarray:
        states = self.states
        error = states.error_scores[index] * self.error_sd[index]
        return self.peak(states.inputs_at(index, scores)) + error - states.requirement.limit

    def _margin(self, index: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self._ruled(self._unruled_margin(index, scores))

    def _overall(self, index: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The columns of `scores` are the unknowns, any error, and then the varying inputs."""
        states = self.states
        ends = [len(states.unlearnt), scores.shape[1] - len(states.varying)]
        unknown, error, own = np.split(scores, ends, axis=1)
        peaks = self.peak(states.inputs_in(states.from_priors(unknown.T), own))
        return self._ruled(peaks + error.sum(1) * self.error_sd[0] - states.requirement.limit)

    def _ruled(self, margins: np.ndarray) -> np.ndarray:
        is_failed = np.isnan(margins)
        self.has_failed |= bool(is_failed.any())
        return np.where(is_failed, np.inf if self.failure_exceeds else -np.inf, margins)


def _deciding_scores(states: States, peak: Peak) -> np.ndarray:
    if not (size := len(states.varying)):
        return np.zeros(0)
    medians = {name: np.median(values) for name, values in states.values.items()}

    def margin(scores: np.ndarray) -> np.ndarray:
        return peak(states.inputs_in(medians, scores)) - states.requirement.limit

    rarest = rarest_score(states)
    direction = worst_direction(margin, size, rarest)
    along = np.linspace(min(rarest, 0), rarest, 33)
    is_over = margin(along[:, None] * direction) > 0
    return direction * (along[is_over.argmax()] if is_over.any() else rarest)


def _surrogate_sd(
    states: States, model: ForwardModel, inputs: Mapping[str, Any], time: np.ndarray
) -> np.ndarray:
    error = model.error(inputs, np.array(states.sensor.depth), time)
    return np.resize(np.sqrt(error.variance()[..., 0]) if error else 0.0, states.count)


def _discrepancy_sd(states: States, hottest: float) -> Any:
    if not (calibration := states.calibration):
        return 0.0
    name, experiments = states.sensor.name, calibration.study.experiments
    if (baseline := states.prepared.baseline(states.conditions, name)) is not None:
        rise = hottest - baseline
    else:
        # Along a position, the model's error is a share of the range of the readings.
        rise = max((np.ptp(each.readings.values) for each in experiments), default=0.0)
    return calibration.campaign.covariance.discrepancy_sd(states.learnt, name, rise)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
