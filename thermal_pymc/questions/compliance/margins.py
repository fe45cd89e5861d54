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
from thermal_pymc.questions.compliance.growth import growth_of, rises_at
from thermal_pymc.questions.compliance.polynomial import Polynomial, WithPeaks
from thermal_pymc.questions.compliance.states import Specimens, States

# From specimens' inputs, whether the model fails for each although it gives numbers.
Failing = Callable[[Mapping[str, Any]], np.ndarray]
_VALUES_AT_ONCE = 2**21
_SHARES = np.linspace(0, 1, 5)  # of the largest rise, between which the error's sd is straight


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
    polynomial: Polynomial | WithPeaks | None = None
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
        """In each limit state. It goes with the largest rise so far at that spot."""
        states, grid, (spots, times, _) = self.states, self.grid, self.limit_states
        sd, distinct = np.zeros(len(spots)), np.unique(spots)
        if not states.calibration:
            return sd
        if states.prepared.study.axis != "time":
            # Along a position, the model's error is a share of the range of the readings.
            tests = states.calibration.study.experiments
            span = max((np.ptp(each.readings.values) for each in tests), default=0.0)
            for spot in distinct:
                sd[spots == spot] = states.discrepancy_sd(grid.sensor_at(spot), span)
            return sd
        [in_window] = rises_at(states, grid, distinct, np.zeros((1, states.size))).max(2)
        for spot, rise in zip(distinct, in_window, strict=True):
            largest, shares = growth_of(states, grid).at(spot, times[spots == spot])
            rises = _SHARES * max(largest, rise)
            sizes = [states.discrepancy_sd(grid.sensor_at(spot), each) for each in rises]
            sd[spots == spot] = np.interp(shares, _SHARES, sizes)
        return sd

    def _batches(self, count: int) -> int:
        return min(count * len(self.limit_states.side) // _VALUES_AT_ONCE + 1, count)
