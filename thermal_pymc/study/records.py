"""Which parts of a test a measured history covers, and what is done about the rest."""

from dataclasses import dataclass

import numpy as np

from thermal_pymc.data.dropouts import Dropout
from thermal_pymc.errors import InputError

_FEW_SAMPLES = 5
_MOST_MISSING = 0.1  # of a test, over all of a record's dropouts


@dataclass(frozen=True)
class Record:
    """When a measured history begins and ends, its usual step, and where it has no samples."""

    source: str
    first: float
    last: float
    step: float
    dropouts: tuple[Dropout, ...] = ()

    def gaps(self, end: float, unit: str) -> list[tuple[float, str]]:
        """How much of a test from zero to `end` it misses at either end, and that in words."""
        gaps = [
            (self.first, f"{self.source} starts at {self.first:g} {unit}, but the test at 0"),
            (
                end - self.last,
                f"{self.source} ends at {self.last:g} {unit}, but the test runs to {end:g} {unit}",
            ),
        ]
        return [(gap, words) for gap, words in gaps if gap > 1e-9 * abs(end)]

    def longest_hold(self, end: float, reading_step: float) -> float:
        """A few samples of either logger, unless those would be much of the test."""
        of_history = min(_FEW_SAMPLES * self.step, 0.1 * end)
        return max(0.01 * end, of_history, min(_FEW_SAMPLES * reading_step, 0.05 * end))

    def held(self, times: np.ndarray, unit: str, may_start_late: bool) -> list[str]:
        """A note for each end that falls a little short of `times`. More than that is refused."""
        end, notes = float(times.max()), []
        for gap, words in self.gaps(end, unit):
            is_excused = may_start_late and gap == self.first
            if gap > self.longest_hold(end, _usual_step(times)) and not is_excused:
                raise InputError(
                    f"{words}; extend the history, check its unit of time, or cut the readings "
                    "with `start` and `end`"
                )
            notes.append(f"{words}. Its nearest value is held over the gap.")
        return notes

    def bridged(self, times: np.ndarray, unit: str) -> list[str]:
        """A note of the dropouts before the last of `times`. Long ones are refused."""
        end = float(times.max())
        missed = {each: min(each.last, end) - max(each.first, 0) for each in self.dropouts}
        missed = {each: length for each, length in missed.items() if length > 0}
        if not missed:
            return []
        sure = {each: length for each, length in missed.items() if each.is_sure}
        if sure and (
            max(sure.values()) > self.longest_hold(end, _usual_step(times))
            or sum(sure.values()) > _MOST_MISSING * end
        ):
            raise InputError(
                f"{self._in_words(sure, unit)}; fill in what is missing, end the test before it, "
                'or if a straight line is right there add gaps = "bridge" to the history'
            )
        return [f"{self._in_words(missed, unit)}. It is taken as a straight line there."]

    def _in_words(self, missed: dict[Dropout, float], unit: str) -> str:
        longest = max(missed, key=missed.__getitem__)
        words = (
            f"{self.source} has no samples between {longest.first:g} and {longest.last:g} {unit}"
        )
        return words + f", the longest of {len(missed)} gaps" * (len(missed) > 1)


def _usual_step(times: np.ndarray) -> float:
    steps = np.diff(np.unique(times))
    return float(np.median(steps)) if len(steps) else 0.0
