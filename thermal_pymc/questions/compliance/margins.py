"""How far each specimen is beyond its limits, with the model's own error.

    margin = the greatest, over limit states j, of  side_j (T_j + e · sd_j − limit_j)

One normal score e serves every place and time: a model that runs hot does so throughout.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thermal_pymc.questions.compliance.grid import Grid, LimitStates
from thermal_pymc.questions.compliance.polynomial import Polynomial
from thermal_pymc.questions.compliance.states import Specimens, States

# From specimens' inputs, whether the model fails for each although it gives numbers.
Failing = Callable[[Mapping[str, Any]], np.ndarray]
_VALUES_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class Margins:
    """The margins in some limit states.

    Attributes
    ----------
    has_surrogate_error
        Whether a surrogate's own error counts. It is costly, so a whole grid goes without.
    polynomial
        If there is one, it stands for the model.
    """

    states: States
    grid: Grid
    limit_states: LimitStates
    has_surrogate_error: bool = False
    polynomial: Polynomial | None = None
    failing: Failing | None = None

    def excesses(self, specimens: Specimens) -> np.ndarray:
        """Without the model's error, shape (specimens, limit states)."""
        if self.polynomial:
            excesses = self.polynomial(specimens.inputs)
        else:
            excesses = self.grid.excesses(specimens.inputs, self.limit_states)
        if self.failing:
            excesses = np.where(self.failing(specimens.inputs)[:, None], np.nan, excesses)
        return np.broadcast_to(excesses, (len(specimens.error_scores), excesses.shape[1]))

    def error_sd(self, specimens: Specimens) -> np.ndarray:
        """Shape (specimens, limit states)."""
        discrepancy = specimens.error_sizes[:, None] * self.discrepancy_sd
        if not self.has_surrogate_error:
            return discrepancy
        return np.hypot(discrepancy, self.surrogate_sd(specimens))

    def surrogate_sd(self, specimens: Specimens) -> np.ndarray:
        """A surrogate's part of that, which grows away from its runs. Other models have none."""
        spots, times, _ = self.limit_states
        count = len(specimens.error_scores)
        inputs = {name: np.resize(value, count) for name, value in specimens.inputs.items()}
        error = self.grid.model.error(inputs, self.grid.places(inputs, spots)[0], times)
        return np.sqrt(error.variance()) if error else np.zeros((count, len(times)))

    def each(self, specimens: Specimens) -> np.ndarray:
        """With the model's error, shape (specimens, limit states)."""
        return self.with_errors(self.excesses(specimens), specimens)

    def with_errors(self, excesses: np.ndarray, specimens: Specimens) -> np.ndarray:
        if not specimens.error_scores.any():
            return excesses
        scores = specimens.error_scores[:, None] * self.limit_states.side
        return excesses + scores * self.error_sd(specimens)

    def at(self, points: np.ndarray) -> np.ndarray:
        """The margin at each point. It is NaN where the model fails."""
        parts = np.array_split(points, self._batches(len(points)))
        return np.concatenate([self.each(self.states.at(part)).max(1) for part in parts])

    def in_states(self, index: np.ndarray, own_scores: np.ndarray) -> np.ndarray:
        """The same for one specimen in each of the states at `index`."""
        parts = np.array_split(np.arange(len(index)), self._batches(len(index)))
        batches = (self.states.in_states(index[part], own_scores[part]) for part in parts)
        return np.concatenate([self.each(specimens).max(1) for specimens in batches])

    @cached_property
    def discrepancy_sd(self) -> np.ndarray:
        """In each limit state. It goes with the median specimen's largest rise at that spot."""
        spots, inverse = np.unique(self.limit_states.spot, return_inverse=True)
        if not self.states.calibration:
            return np.zeros(len(inverse))
        rises = zip(spots, self._rises(spots), strict=True)
        sd = [self.states.discrepancy_sd(self.grid.sensor_at(spot), rise) for spot, rise in rises]
        return np.array(sd)[inverse]

    def _rises(self, spots: np.ndarray) -> np.ndarray:
        states, grid = self.states, self.grid
        assert states.calibration
        baselines = [states.prepared.baseline(states.conditions, grid.sensor_at(s)) for s in spots]
        if None in baselines:
            # Along a position, the model's error is a share of the range of the readings.
            tests = states.calibration.study.experiments
            return np.full(len(spots), max((np.ptp(e.readings.values) for e in tests), default=0.0))
        places = grid.places(states.typical, np.repeat(spots, len(grid.times)))
        traces = grid.model.evaluate(states.typical, places, np.tile(grid.times, len(spots)))
        return abs(traces.reshape(len(spots), -1) - np.array(baselines)[:, None]).max(1)

    def _batches(self, count: int) -> int:
        return min(count * len(self.limit_states.side) // _VALUES_AT_ONCE + 1, count)
