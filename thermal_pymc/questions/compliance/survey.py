"""Where a design can fail with one model, and the mean probability that it does.

Specimens are first solved in every direction, on the whole grid of places and times. They show the
few limit states that can lead, and where to start the search for modes. The failures that are then
found are solved again on a finer grid. If that shows an error, they join the others, and it all
repeats.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from thermal_pymc.errors import InputError
from thermal_pymc.inference.lines.modes import (
    REACH,
    Modes,
    distinct,
    modes_from,
    promising,
    slopes_at,
    sobol_normals,
    unit,
)
from thermal_pymc.inference.lines.tail import Tail, tail_of
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.questions.compliance.grid import Grid, that_can_lead, with_those_between
from thermal_pymc.questions.compliance.margins import Failing, Margins
from thermal_pymc.questions.compliance.polynomial import Polynomial, WithPeaks
from thermal_pymc.questions.compliance.result import SURE
from thermal_pymc.questions.compliance.sharpened import Sharpened
from thermal_pymc.questions.compliance.states import States

# With no requirement to say how far into the tail matters, this probability does.
_SMALLEST_OF_INTEREST = 1e-6
# A probability is held to its tolerance up to this score, which is about one in a billion.
_FURTHEST_HELD = 6.0
# An error is harmless if it changes the probability by less than the first share, or is under the
# second share of the distance to the limit.
_OF_PROBABILITY, _OF_ROOM = 0.06, 0.25
_BULK, _FOR_A_SOLVER, _MOST_SCATTERED = 64, 128, 1024  # specimens
_MOST_SEEDS, _MOST_MODES = 10, 12
_POLYNOMIAL_ROUNDS, _MOST_ROUNDS, _MOST_READINGS = 4, 7, 200_000


def rarest_score(states: States) -> float:
    """The normal score beyond which lies just the share of specimens that may fail."""
    return float(-ndtri(states.requirement.probability or _SMALLEST_OF_INTEREST))


class Deciding(NamedTuple):
    """Points on which the answer turns, with each one's margin and its slope in degrees a score."""

    points: np.ndarray
    margins: np.ndarray
    slopes: np.ndarray

    @property
    def allowed(self) -> np.ndarray:
        """The error in degrees that each can bear. A shift δ changes Φ(−β) by a share of β δ."""
        radii = np.maximum(np.linalg.norm(self.points, axis=1), 1.5)
        allowed = np.fmax(_OF_PROBABILITY / radii * self.slopes, _OF_ROOM * abs(self.margins))
        return np.fmax(allowed, 1e-9)

    def shift(self, errors: np.ndarray) -> float:
        """By how many scores such `errors` in degrees could move the boundary of failure."""
        beyond = np.nan_to_num(abs(errors) - abs(self.margins)).clip(0)
        return float((beyond / np.fmax(self.slopes, 1e-100)).max(initial=0))


@dataclass(frozen=True, eq=False)
class Survey:
    """Every mode of failure, and their probability over both specimens and states of knowledge.

    `misfit` is the error that the few limit states, and any polynomial, still showed at typical
    failures. It is a share of what is allowed.
    """

    margins: Margins
    modes: Modes
    tail: Tail
    misfit: float = 0.0

    @property
    def states(self) -> States:
        return self.margins.states

    @property
    def grid(self) -> Grid:
        return self.margins.grid

    @cached_property
    def deciding(self) -> Deciding:
        """Those that decide the verdict, and the size of the probability."""
        rarest, likeliest = rarest_score(self.states), self.modes.distances[0]
        return self.deciding_within(max(min(likeliest + 1, _FURTHEST_HELD), rarest))

    @cached_property
    def about_deciding(self) -> np.ndarray:
        """Each deciding point, and then others that no search chose, scattered about it.

        The shape is (deciding points, points about each, scores).
        """
        points, size = self.deciding.points, self.states.size
        count = 32 if len(points) <= 2 else 16
        scatter = sobol_normals(count, size, np.random.default_rng([self.states.seed, 11]))
        return points[:, None] + np.vstack([np.zeros(size), scatter])

    def deciding_within(self, radius: float) -> Deciding:
        """In each mode, the likeliest failure or else the worst point within `radius`.

        The confidence turns on one more: the specimen that is as rare as the requirement allows, in
        the state of knowledge at 95 %.
        """
        directions, distances = self.modes
        points = directions * distances.clip(min(-2.5, radius), radius)[:, None]
        own, unknown = (unit(directions[0] * (self.states.is_varying == k)) for k in (True, False))
        if own.any() and unknown.any() and distances[0] > 0:
            point = rarest_score(self.states) * own + ndtri(SURE) * unknown
            if 0 < point @ directions[0] < distances[0]:
                points = np.vstack([points, point])
        margins, slopes = slopes_at(self.margins.at, points)
        return Deciding(points, margins, np.linalg.norm(slopes, axis=1))


def surveyed(states: States, grid: Grid, failing: Failing | None = None) -> Survey:
    rng = np.random.default_rng([states.seed, 6])
    solves = _Solves(states, grid, failing, rng)
    may_fit = isinstance(grid.model, Conduction) and bool(states.conditions.priors)
    seeds = solves.seeds
    for attempt in range(_MOST_ROUNDS):
        # A peak may move smoothly or leap between two times, so the refits try each way in turn.
        margins = solves.margins(may_fit and attempt < _POLYNOMIAL_ROUNDS, attempt % 2 == 1)
        survey = _with_modes(margins, seeds, rng)
        if (misfit := solves.misfit_of(survey)) <= 1:
            break
        may_fit &= bool(np.isfinite(misfit))
        seeds = np.vstack([solves.seeds, survey.modes.points])
    return replace(survey, misfit=misfit)


def mean_probability(margins: Margins, modes: Modes, failure_exceeds: bool = True) -> Tail:
    """A specimen for which the model fails counts as beyond the limit, or else as within it."""

    def margin(points: np.ndarray) -> np.ndarray:
        values = margins.at(points)
        return values if failure_exceeds else np.nan_to_num(values, nan=-1.0)

    model, states = margins.grid.model, margins.states
    count = 8192 if margins.polynomial or model.is_quick else 4096
    count = 1024 if isinstance(model, Conduction | Sharpened) and not margins.polynomial else count
    rng = np.random.default_rng([states.seed, 8])
    return tail_of(margin, modes, count, states.requirement.probability, rng)


def _with_modes(margins: Margins, seeds: np.ndarray, rng: np.random.Generator) -> Survey:
    modes = _that_matter(modes_from(margins.at, seeds), margins.states)
    tail = mean_probability(margins, modes)
    # Failures that lie in none of the modes show where to look for more.
    depths = (tail.examples @ modes.directions.T - modes.distances).max(1)
    if len(strays := rng.permutation(tail.examples[depths < -0.5])[:_MOST_SEEDS]):
        modes = modes_from(margins.at, np.vstack([modes.points, strays]))
        tail = mean_probability(margins, modes := _that_matter(modes, margins.states))
    return Survey(margins, modes, tail)


def _that_matter(modes: Modes, states: States) -> Modes:
    """Those that add to the probability, or that could pass the requirement in some state."""
    likeliest = max(modes.distances[0], 0)
    furthest = max(min(likeliest + 2.5, 1.5 * REACH), rarest_score(states) + 1.5, likeliest)
    return modes.select(modes.distances <= furthest).select(slice(_MOST_MODES))


class _Solves:
    """The specimens that the model itself has been solved for, and what they have shown.

    Attributes
    ----------
    points, weights
        Of those specimens, the median first, and how closely a polynomial should follow each.
    kept, excesses
        The limit states that can lead, and each specimen's excess in each.
    seeds
        Where the search for modes starts.
    """

    def __init__(
        self, states: States, grid: Grid, failing: Failing | None, rng: np.random.Generator
    ) -> None:
        self.states, self.grid, self.failing, self.rng = states, grid, failing, rng
        whole, axes = Margins(states, grid, grid.states, failing=failing), np.eye(states.size)
        bulk = sobol_normals(_BULK, states.size, rng)
        points = np.vstack([np.zeros(states.size), axes, -axes, bulk, self._scattered()])
        excesses = whole.excesses(specimens := states.at(points))
        if not np.isfinite(grid.excesses(states.typical, grid.states)).all():
            raise InputError("compliance: the model fails in these conditions; check them")
        each = whole.with_errors(excesses, specimens)
        linear = _linear_failures(each[: 1 + 2 * states.size])
        worst = each.max(1)
        # A limit state that falls short of its plane can be hidden there by a steadier one, which
        # is nearer to its limit in degrees. Further out it shows again.
        further = REACH * unit(linear)
        self.seeds = np.vstack([linear, further, promising(points, worst, worst[0], _MOST_SEEDS)])
        spread = float(np.nanstd(worst[: 1 + 2 * states.size + _BULK]))

        about = np.vstack([linear, further, np.resize(linear[:3], (32, states.size)) + bulk[:32]])
        more = whole.excesses(specimens := states.at(about))
        self.points, excesses = np.vstack([points, about]), np.vstack([excesses, more])
        each = np.vstack([each, whole.with_errors(more, specimens)])
        departures = np.nan_to_num(abs(each.max(1) - worst[0]), nan=np.inf)
        # Specimens that are far wilder than any failure need not be followed closely.
        reach = 3 * spread + min(abs(worst[0]), 10 * spread) + 1e-100
        self.weights = 1 / (1 + np.minimum(departures / reach, 1e3) ** 4)
        allowed = 0.003 * spread + 0.001 * np.minimum(departures, 1e50)
        leading = that_can_lead(each, grid.states.side, allowed)
        if grid.outputs is not None:
            leading = with_those_between(leading, grid.states)
        # The last time is kept too, since a model that fails on the way is NaN there.
        leading = np.union1d(leading, each.shape[1] - 1)
        self.kept, self.excesses = grid.states.select(leading), excesses[:, leading]

    def margins(self, may_fit: bool, follows_peaks: bool) -> Margins:
        polynomial: Polynomial | WithPeaks | None = None
        is_solved = np.isfinite(self.excesses).all(1)
        # A polynomial would glide over failed solves, so none may be likely enough to matter.
        radii = np.linalg.norm(self.points[~is_solved], axis=1)
        if may_fit and radii.min(initial=np.inf) > rarest_score(self.states) + 1:
            inputs = self.states.at(self.points[is_solved]).table
            if inputs.nunique().max() > 1:
                excesses, weights = self.excesses[is_solved], self.weights[is_solved]
                polynomial = self._fitted(inputs, excesses, weights)
                if follows_peaks and (traces := self.kept.moving_peaks()):
                    peaks = np.column_stack([excesses[:, each].max(1) for each in traces])
                    polynomial = WithPeaks(polynomial, self._fitted(inputs, peaks, weights), traces)
        is_surrogate = isinstance(self.grid.model, Emulated)
        return Margins(self.states, self.grid, self.kept, is_surrogate, polynomial, self.failing)

    def misfit_of(self, survey: Survey) -> float:
        """Solves the survey's failures on a finer grid, and learns from them if it erred."""
        deciding, quick = survey.deciding, survey.margins
        # Where nothing fails, points about the deciding ones take the place of typical failures.
        near = np.resize(deciding.points, (16, self.states.size))
        near = near + self.rng.standard_normal(near.shape)
        points = np.vstack([deciding.points, survey.tail.examples, near])
        specimens, finer = self.states.at(points), self.grid.finer()
        whole = Margins(self.states, finer, finer.states, failing=self.failing)
        # Both of these leave out a surrogate's error, which the grid does not change.
        each, claimed = (
            whole.each(specimens),
            replace(quick, has_surrogate_error=False).each(specimens),
        )
        errors = each.max(1) - claimed.max(1)
        nearest = np.linalg.norm(points[:, None] - deciding.points, axis=2).argmin(1)
        radii_as_deciding = deciding.points[nearest]
        allowed = Deciding(
            radii_as_deciding, 0.2 * claimed.max(1), deciding.slopes[nearest]
        ).allowed
        ratios = np.nan_to_num(abs(errors) / allowed)
        # The deciding points must each be right, and the others on the whole.
        count = len(deciding.points)
        misfit = max(ratios[:count].max(), np.sqrt(np.mean(ratios[count:] ** 2)))
        if quick.polynomial and np.isnan(errors[: count + len(survey.tail.examples)]).any():
            misfit = np.inf
        if misfit > 0.5:
            self._learn(points, each, finer, 0.2 * allowed)
        return 2 * float(misfit)

    def _fitted(self, inputs: pd.DataFrame, outputs: np.ndarray, weights: np.ndarray) -> Polynomial:
        specs = self.grid.model.inputs
        fits = (Polynomial(inputs, outputs, weights, specs, softening) for softening in (0.0, 0.3))
        return min(fits, key=lambda each: each.error)

    def _learn(
        self, points: np.ndarray, each: np.ndarray, finer: Grid, allowed: np.ndarray
    ) -> None:
        """Takes in `points`, whose margins on the `finer` grid are `each`."""
        states = finer.states
        is_kept = np.isin(states.spot + 1j * states.time, self.kept.spot + 1j * self.kept.time)
        is_missed = each.max(1) - each[:, is_kept].max(1) > allowed
        self.points = np.vstack([self.points, points])
        self.weights = np.r_[self.weights, np.full(len(points), 3.0)]
        if is_missed.any():
            leading = that_can_lead(each[is_missed], states.side, allowed[is_missed])
            self.kept = self.kept.joined(states.select(leading))
            # A peak that fell between the grid's points may fall between the finer grid's too.
            is_between = ~np.isin(states.time[leading], self.grid.times)
            is_between |= ~np.isin(states.spot[leading], self.grid.spots)
            if is_between.any() and len(states.side) < _MOST_READINGS:
                self.grid = finer
        if isinstance(self.grid.model, Conduction):
            unsolved = self.points if is_missed.any() else points
            solved = self.grid.excesses(self.states.at(unsolved).inputs, self.kept)
            solved = np.broadcast_to(solved, (len(unsolved), solved.shape[1]))
            self.excesses = solved if is_missed.any() else np.vstack([self.excesses, solved])
        else:
            self.excesses = np.zeros((len(self.points), 0))

    def _scattered(self) -> np.ndarray:
        """Points far out along each axis, and in every direction between."""
        size, count = self.states.size, _FOR_A_SOLVER
        if not isinstance(self.grid.model, Conduction):
            # A user's code may have a cliff anywhere, so it gets as many as its grid allows.
            affordable = 2 ** int(np.log2(2**21 / len(self.grid.states.side) + 1))
            count = int(np.clip(affordable, _FOR_A_SOLVER, _MOST_SCATTERED))
        radii = self.rng.permutation(np.linspace(2.0, 7.5, count))[:, None]
        axes = np.vstack([np.eye(size), -np.eye(size)])
        return np.vstack([4 * axes, 7 * axes, radii * unit(sobol_normals(count, size, self.rng))])


def _linear_failures(each: np.ndarray) -> np.ndarray:
    """The likeliest failure of each limit state, were it linear, for those that differ.

    `each` has the margins at the median, then one score up each axis, then one score down each.
    """
    ahead, behind = np.split(each[1:], 2)
    slopes = np.nan_to_num(ahead - behind).T / 2  # (limit states, scores)
    steepness = np.linalg.norm(slopes, axis=1)
    distances = -np.nan_to_num(each[0]) / np.maximum(steepness, 1e-100)
    modes = Modes(unit(slopes), distances)
    order = np.argsort(np.where(steepness > 0, distances, np.inf))
    order = order[: max(np.sum((steepness > 0) & (distances < 2 * REACH)), 1)]
    return modes.select(distinct(modes.directions, order, 0.95, _MOST_SEEDS)).points
