"""Chooses the reduction of one of a study's traces, from its model and priors."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from thermal_pymc.networks.binned.examples import Examples, examples_over_priors
from thermal_pymc.networks.binned.reduction import (
    MOST_UNBINNED,
    Reduction,
    Statistics,
    apparent_noise,
    exact_reduction,
    reduction_of,
    statistics_of,
)
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.prepared import PreparedStudy

# The errors that reading the model at few points may cause, in standard deviations of the noise:
# in one trace, and in all of a study's together.
_TOLERANCE, _STUDY_TOLERANCE = 0.05, 0.1
_TIGHTENING = 4
# A study's questions build many campaigns of the same traces, and choosing takes some solves.
_CHOSEN: WeakKeyDictionary[PreparedStudy, dict[Hashable, Reduction]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Reducer:
    """`noise` is each reading's sd or, if that is to be learnt, its prior's median."""

    prepared: PreparedStudy
    experiment: Experiment
    sensor: str
    times: np.ndarray
    values: np.ndarray
    noise: np.ndarray

    @property
    def is_dense(self) -> bool:
        return len(self.times) > MOST_UNBINNED

    def usual(self) -> Reduction:
        """For this model alone, over its priors."""
        if not self.is_dense:
            return exact_reduction(self.statistics([]))
        chosen = _CHOSEN.setdefault(self.prepared, {})
        key = self.experiment.name, self.sensor, self.times.tobytes()
        if key not in chosen:
            chosen[key] = self.reduction(self.statistics([self.examples]))
        return chosen[key]

    def statistics(self, examples: Sequence[Examples]) -> Statistics:
        is_per_reading = self.experiment.sensors[self.sensor].error.is_per_reading
        return statistics_of(self.times, self._likely_noise, is_per_reading, examples)

    def reduction(self, statistics: Statistics, fitted: np.ndarray | None = None) -> Reduction:
        """With points that serve the priors' examples, and more closely any `fitted` traces."""
        count = sum(len(each.traces) for each in self.prepared.study.experiments)
        traces, tolerance = self.examples.traces, min(_TOLERANCE, _STUDY_TOLERANCE / count**0.5)
        if fitted is not None:
            traces, tolerance = np.vstack([traces, fitted]), tolerance / _TIGHTENING
        noise = self._likely_noise
        return reduction_of(statistics, self.times, self.values, noise, traces, tolerance)

    @cached_property
    def examples(self) -> Examples:
        model = self.prepared.outlines[self.experiment.load]
        return examples_over_priors(model, self.experiment, self.sensor, self.times)

    @cached_property
    def _likely_noise(self) -> np.ndarray:
        """A noise that is learnt may turn out far under its prior's median."""
        if not (self.is_dense and self.experiment.sensors[self.sensor].noise):
            return self.noise
        return np.clip(apparent_noise(self.times, self.values), 1e-3 * self.noise, self.noise)
