"""Whether a feature of a trace could be the specimen's answer to its load.

No model is run, since reading a study runs none. A specimen follows some average of its recent
load, so a feature that is real shows in one of those averages too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

# The spans that the load is averaged over, in steps between readings, counted from a reading. The
# last allows for a load whose clock is a little late.
_SPANS = ((-0.01, 0.0), (-0.1, 0.0), (-0.3, 0.0), (-1.0, 0.0), (0.0, 0.5))
# A plain step or corner in a load stands out 1.5 times as much at one reading as at the next.
_EXCEPTIONAL = 2.5
_SLACK = 4.0  # how much more a trace may stand out than its load does


@dataclass(frozen=True)
class Drive:
    """What heats or cools a specimen.

    Attributes
    ----------
    histories
        The times and values of each load that changes. It is linear between them.
    is_complete
        Whether nothing else can change suddenly, as it may inside a user's own model.
    """

    histories: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    is_complete: bool = False

    def changes(self, first: float, last: float) -> bool:
        """Whether a stated load changes by over 5 % of its size between those times."""
        for times, values in self.histories:
            within = values[(times > first) & (times < last)]
            ends = np.interp([first, last], times, values)
            if np.ptp(np.r_[within, ends]) > 0.05 * abs(values).max():
                return True
        return False

    def explains(
        self,
        times: np.ndarray,
        values: np.ndarray,
        measure: Callable[[np.ndarray], tuple[np.ndarray, float]],
        noise: np.ndarray,
    ) -> np.ndarray:
        """For each suspect feature of a trace, whether the load has one to match.

        `measure` takes any series at `times`. It gives the size of the feature at each suspect
        place, and the largest size anywhere else. `noise` is the trace's, at the suspect places.
        """
        sizes, elsewhere = measure(values)
        needed = np.minimum(sizes / (elsewhere + noise) / _SLACK, _EXCEPTIONAL)
        is_explained = np.zeros(len(sizes), bool)
        for average, rounding in self._averages(times):
            sizes, elsewhere = measure(average)
            is_explained |= sizes > needed * elsewhere + rounding
        return is_explained

    def _averages(self, times: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Each load's mean over each span about `times`, and the size of its rounding errors."""
        steps = np.diff(times, prepend=2 * times[0] - times[1])
        for knots, values in self.histories:
            for spans in _SPANS:
                first, last = (_integral(knots, values, times + span * steps) for span in spans)
                yield (last - first) / (steps * np.ptp(spans)), 1e-5 * abs(values).max()


def _integral(knots: np.ndarray, values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """From the first knot to `times`, of a history that is held beyond its ends."""
    at_knots = np.r_[0, np.cumsum(np.diff(knots) * (values[1:] + values[:-1]) / 2)]
    last = np.maximum(np.searchsorted(knots, times, "right") - 1, 0)
    mean = (values[last] + np.interp(times, knots, values)) / 2
    return at_knots[last] + (times - knots[last]) * mean
