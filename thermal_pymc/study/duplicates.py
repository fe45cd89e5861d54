"""Readings that a study lists twice, which would count twice and narrow every interval."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from thermal_pymc.data.agreement import chance_of_same_bin, rounding_step, sure_noise
from thermal_pymc.data.drive import Drive
from thermal_pymc.data.spikes import Trace
from thermal_pymc.errors import InputError
from thermal_pymc.study.experiment import thinned
from thermal_pymc.study.materials import MaterialTests

_FEWEST = 3  # readings. Fewer may agree by chance, or be where two windows meet.
_CHANCE = 1e-4  # that a study of distinct tests is refused
_DECIMALS = 8  # A change of unit leaves differences beyond these.
_SIX_FIGURES = 5e-6  # of a value: what an export may round it by, whatever its decimals
_LEAST_NOISE = 1e-5  # of a trace's range. No two runs of one test agree better.
_COARSE = 0.05  # degrees. A step from this size up may hide all of a good sensor's noise.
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
    conditions
        What is equal for two listings only if the model gives them the same temperatures.
    """

    place: str
    column: Hashable
    lines: np.ndarray
    row_word: str
    trace: Trace
    drive: Drive
    conditions: object

    @cached_property
    def step(self) -> float:
        return rounding_step(self.trace)

    @cached_property
    def noise(self) -> float | None:
        return sure_noise(self.trace, self.step, self.drive)

    @cached_property
    def time_slack(self) -> float:
        """How far rounding may have moved its times, and still left them recognisable."""
        return float(np.median(np.diff(self.trace.times))) / 4 if len(self.trace) > 1 else 0.0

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


class _Overlap(NamedTuple):
    """Two listings, each with the indices of the readings that the other has too."""

    first: Listing
    own: np.ndarray
    second: Listing
    theirs: np.ndarray
    is_sure: bool = True

    def __str__(self) -> str:
        rows = self.second.rows(self.theirs), self.first.rows(self.own)
        return "{}: these are the same readings as {}".format(*rows)


def check_distinct_readings(listings: Sequence[Listing], is_pooled: bool) -> list[str]:
    """Refuses the same cells of a table, and a copy of them anywhere, rounded or on another clock.

    Unless the readings are pooled, one alone may be listed again, to be scored in another way.
    Returns a note if some agree throughout, but are too few or too coarse to prove a copy.
    """
    listings = [each for each in listings if len(each.lines) > (0 if is_pooled else 1)]
    if len(listings) < 2:
        return []
    doubted: dict[tuple[Listing, Listing], _Overlap] = {}
    for found in chain(_same_cells(listings), _copies(listings)):
        if found.is_sure:
            raise InputError(
                f"{found}; {_REMEDY}, or keep them apart with `column`, `where`, `start` and `end`"
            )
        doubted.setdefault((found.first, found.second), found)
    if not doubted:
        return []
    others = f" Other pairs agree too, {len(doubted)} in all." * (len(doubted) > 1)
    return [
        f"{next(iter(doubted.values()))}, but for any rounding. Two quiet tests could agree so "
        f"well, so both were kept. If one is a copy, remove it: it would count twice.{others}"
    ]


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
                yield _Overlap(first, own, second, theirs)


def _rounding(values: np.ndarray, step: float, other_step: float | np.ndarray) -> np.ndarray:
    """How far apart two roundings of one value can be. On the same steps they are equal."""
    coarse, fine = np.maximum(step, other_step), np.minimum(step, other_step)
    return 0.5 * coarse + 0.49 * fine + _SIX_FIGURES * abs(values) + 10.0**-_DECIMALS


def _copies(listings: Sequence[Listing]) -> Iterator[_Overlap]:
    """A few readings of each listing are looked up among all, and then whole traces compared."""
    owners = np.repeat(np.arange(len(listings)), [len(each.lines) for each in listings])
    times = np.concatenate([each.trace.times for each in listings])
    values = np.concatenate([each.values for each in listings])
    steps = np.array([each.step if each.is_new.any() else 0.0 for each in listings])
    slacks = np.array([each.time_slack for each in listings])
    order = np.flatnonzero(np.concatenate([each.is_new for each in listings]))
    order = order[np.argsort(values[order])]
    ranked = values[order]
    for index, listing in enumerate(listings):
        if len(new := np.flatnonzero(listing.is_new)) < _FEWEST - 1:
            continue
        # Two windows overlap at their ends, and a thinned copy has readings here and there.
        probes = np.unique(np.r_[new[:3], new[thinned(len(new), 12)], new[-3:]])
        sought = listing.values[probes]
        reach = _rounding(sought, listing.step, steps.max())
        starts, stops = ranked.searchsorted(sought - reach), ranked.searchsorted(sought + reach)
        near = np.concatenate([order[a:b] for a, b in zip(starts, stops, strict=True)])
        probes = np.repeat(probes, stops - starts)
        reach = _rounding(values[near], listing.step, steps[owners[near]])
        is_match = (owners[near] != index) & (abs(values[near] - listing.values[probes]) <= reach)
        if is_match.sum() < _FEWEST - 1:
            continue
        near, probes = near[is_match], probes[is_match]
        delays = times[near] - listing.trace.times[probes]
        delays[abs(delays) < np.minimum(slacks[owners[near]], listing.time_slack)] = 0
        # A complex number holds a listing and a delay, so that pairs of them can be counted.
        pairs, votes = np.unique(owners[near] + 1j * delays.round(6), return_counts=True)
        for best in np.lexsort((abs(pairs.imag), -votes))[:3]:
            other, delay = int(pairs[best].real), pairs[best].imag
            # Any reading could have been lined up with any other, unless the clocks agree.
            tries = len(listings) * (len(values) if delay else len(listings)) / 2
            if votes[best] < 2:
                continue
            first, second = (listings[i] for i in sorted([index, other]))
            if found := _copied(first, second, delay if index < other else -delay, tries):
                yield found


def _copied(first: Listing, second: Listing, delay: float, tries: float) -> _Overlap | None:
    """Where both have readings, unless those differ or could agree by chance in so many tries."""
    times, slack = second.trace.times - delay, max(min(first.time_slack, second.time_slack), 2e-6)
    nearest, back = _nearest(times, first.trace.times), _nearest(first.trace.times, times)
    is_mutual = back[nearest] == np.arange(len(nearest))
    own = np.flatnonzero(is_mutual & (abs(times[nearest] - first.trace.times) < slack))
    gaps = first.values[own] - second.values[nearest[own]]
    agrees = abs(gaps) <= _rounding(first.values[own], first.step, second.step)
    if agrees.sum() < _FEWEST or agrees.mean() < 0.9:
        return None
    fine, coarse = sorted([first.step, second.step])
    is_same_test = first.conditions == second.conditions
    noise = max(first.noise or 0.0, second.noise or 0.0)
    # Smooth traces of different tests may well agree, as until heat reaches the back of a slab.
    is_unknown = first.noise is None and second.noise is None
    if is_same_test or (is_unknown and (coarse or not gaps.any())):
        noise = max(noise, _presumed_noise(first.trace, coarse))
    chance = max(chance_of_same_bin(max(coarse, np.ptp(gaps[agrees]) + fine), noise), 0.01)
    # Coarse readings of two like tests agree mostly, so only fine ones may have been edited.
    if chance > 0.1 and not agrees.all():
        return None
    own = own[agrees]
    theirs = nearest[own]
    moves = min(np.count_nonzero(np.diff(v)) for v in (first.values[own], second.values[theirs]))
    is_sure = bool(tries * chance ** (1 + moves) <= _CHANCE)
    is_odd = not delay and moves > _FEWEST and (is_same_test or coarse >= _COARSE)
    return _Overlap(first, own, second, theirs, is_sure) if is_sure or is_odd else None


def _nearest(times: np.ndarray, sought: np.ndarray) -> np.ndarray:
    """The index among `times`, which rise, of the nearest to each of `sought`."""
    return ((times[1:] + times[:-1]) / 2).searchsorted(sought)


def _presumed_noise(trace: Trace, step: float) -> float:
    """How much two real tests must differ, whatever their readings show.

    A stated noise is often more than the true one, so it counts only if it is many fine steps.
    """
    reach = float(np.ptp(trace.values))
    usual = float(np.median(trace.stated)) or 1e-3 * reach
    return usual if step < min(_COARSE, usual / 5) else _LEAST_NOISE * reach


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
