"""Readings that a study lists twice, which would count twice and narrow every interval."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from thermal_pymc.data.spikes import Trace
from thermal_pymc.errors import InputError
from thermal_pymc.study.experiment import thinned
from thermal_pymc.study.materials import MaterialTests

_FEWEST = 3  # readings. Fewer may agree by chance, or be where two windows meet.
_CHANCE = 1e-4  # that a study of distinct tests is refused
_DECIMALS = 8  # A change of unit leaves differences beyond these.
_REMEDY = "readings listed twice would count twice, so remove one"


@dataclass(frozen=True, eq=False)
class Listing:
    """One sensor's readings after the start, and where they came from.

    Attributes
    ----------
    place
        The experiment, the sensor and the table, in words.
    column
        What is the same for two listings only if they are of one column of one table.
    lines, row_word
        The row of that table that each reading is in, and what a message calls a row.
    """

    place: str
    column: Hashable
    lines: np.ndarray
    row_word: str
    trace: Trace

    @cached_property
    def values(self) -> np.ndarray:
        return self.trace.values.round(_DECIMALS)

    @cached_property
    def is_new(self) -> np.ndarray:
        """Which readings differ from the one before. Any two flat stretches may agree."""
        return np.r_[False, np.diff(self.values) != 0]

    def rows(self, indices: np.ndarray) -> str:
        first, last = self.lines[indices].min(), self.lines[indices].max()
        lines = f" {first}" if first == last else f"s {first} to {last}"
        return f"{self.place}, {self.row_word}{lines}"


# Two listings, each with the indices of the readings that the other has too.
_Overlap = tuple[Listing, np.ndarray, Listing, np.ndarray]


def check_distinct_readings(listings: Sequence[Listing], is_pooled: bool) -> None:
    """Refuses the same cells of a table, and a copy of them anywhere, on whatever clock.

    Unless the readings are pooled, one alone may be listed again, to be scored in another way.
    """
    listings = [each for each in listings if len(each.lines) > (0 if is_pooled else 1)]
    if len(listings) < 2:
        return
    for search in (_same_cells, _copies):
        for first, own, second, theirs in search(listings):
            raise InputError(
                f"{second.rows(theirs)}: these are the same readings as {first.rows(own)}; "
                f"{_REMEDY}, or keep them apart with `column`, `where`, `start` and `end`"
            )


def _same_cells(listings: Sequence[Listing]) -> Iterator[_Overlap]:
    by_column: dict[Hashable, list[Listing]] = {}
    for each in listings:
        by_column.setdefault(each.column, []).append(each)
    for group in by_column.values():
        lines = np.concatenate([each.lines for each in group])
        if len(group) == 1 or len(np.unique(lines)) == len(lines):
            continue
        for first, second in combinations(group, 2):
            shared, own, theirs = np.intersect1d(first.lines, second.lines, return_indices=True)
            if len(shared) >= min(_FEWEST, len(first.lines), len(second.lines)):
                yield first, own, second, theirs


def _copies(listings: Sequence[Listing]) -> Iterator[_Overlap]:
    """A few readings of each listing are looked up among all, and then whole traces compared."""
    owners = np.repeat(np.arange(len(listings)), [len(each.lines) for each in listings])
    times = np.concatenate([each.trace.times for each in listings])
    values = np.concatenate([each.values for each in listings])
    order = np.flatnonzero(np.concatenate([each.is_new for each in listings]))
    order = order[np.argsort(values[order])]
    ranked = values[order]
    for index, listing in enumerate(listings):
        if len(new := np.flatnonzero(listing.is_new)) < _FEWEST - 1:
            continue
        # Two windows overlap at their ends, and a thinned copy has readings here and there.
        probes = np.unique(np.r_[new[:3], new[thinned(len(new), 12)], new[-3:]])
        starts, stops = (ranked.searchsorted(listing.values[probes], s) for s in ("left", "right"))
        equal = np.concatenate([order[a:b] for a, b in zip(starts, stops, strict=True)])
        delays = times[equal] - np.repeat(listing.trace.times[probes], stops - starts)
        is_other = owners[equal] != index
        if is_other.sum() < _FEWEST - 1:
            continue
        # A complex number holds a listing and a delay, so that pairs of them can be counted.
        pairs = (owners[equal] + 1j * delays.round(6))[is_other]
        pairs, votes = np.unique(pairs, return_counts=True)
        for best in np.lexsort((abs(pairs.imag), -votes))[:3]:
            other, delay = int(pairs[best].real), pairs[best].imag
            # Any reading could have been lined up with any other, unless the clocks agree.
            tries = len(listings) * (len(values) if delay else len(listings)) / 2
            if votes[best] > 1 and (found := _copied(listing, listings[other], delay, tries)):
                yield found if index < other else (*found[2:], *found[:2])


def _copied(first: Listing, second: Listing, delay: float, tries: float) -> _Overlap | None:
    """Where both have readings, unless those differ or could agree by chance in so many tries."""
    times = second.trace.times - delay
    nearest = np.minimum(times.searchsorted(first.trace.times - 2e-6), len(times) - 1)
    own = np.flatnonzero(abs(times[nearest] - first.trace.times) < 2e-6)
    agrees = first.values[own] == second.values[nearest[own]]
    if agrees.sum() < _FEWEST or agrees.mean() < 0.9:
        return None
    # Two readings with noise σ round to the same step with a chance of about step / (3.5 σ).
    trace = first.trace
    noise = (
        trace.scatter if len(trace) >= 8 else np.median(trace.stated) or np.ptp(trace.values) / 1e3
    )
    chance = np.clip(trace.resolution / (3.5 * noise + 1e-300), 0.01, 0.9)
    # Coarse readings of two like tests agree mostly, so only fine ones may have been edited.
    if chance > 0.1 and not agrees.all():
        return None
    own = own[agrees]
    if tries * chance ** (1 + first.is_new[own[1:]].sum()) > _CHANCE:
        return None
    return first, own, second, nearest[own]


def check_distinct_tests(tests: Sequence[tuple[str, MaterialTests]]) -> None:
    """Refuses material tests that are listed twice. Each comes with its place, in words."""
    for (place, first), (other_place, second) in combinations(tests, 2):
        if first.layer != second.layer:
            continue
        own, theirs = (
            set(zip(each.temperatures.round(_DECIMALS), each.values.astype("f4"), strict=True))
            for each in (first, second)
        )
        shared = len(own & theirs)
        is_same_table = (
            first.entry.file == second.entry.file and first.entry.data is second.entry.data
        )
        is_same_column = is_same_table and own == theirs
        is_copy = shared >= max(_FEWEST, 0.5 * min(len(own), len(theirs)))
        if first.name == second.name and (is_copy or is_same_column):
            raise InputError(
                f"{other_place}: {shared} of its tests of {first.name} are the same as in "
                f"{place}; {_REMEDY}"
            )
