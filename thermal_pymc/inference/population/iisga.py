"""Iterative importance sampling with a genetic algorithm, after Neal et al. (2019).

Each generation lowers the likelihood's inflation, weighs, selects, mutates and crosses over. Every
move passes a Metropolis test, so a generation is a sample of its inflated posterior,

    π_β(x) ∝ prior(x) · L(x)^β,

and the weights that lead to the next, w = L^(β′ − β), are exact. The product of their means over
all generations estimates the evidence. That makes it a sequential Monte Carlo sampler (Del Moral,
Doucet and Jasra, JRSS B 68, 2006).
"""

from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

import numpy as np

from thermal_pymc.inference.estimate import Estimate
from thermal_pymc.inference.population.breeder import Breeder, Moved, Plan, Steps, cost_of
from thermal_pymc.inference.population.lineage import Generation, Lineage
from thermal_pymc.inference.population.local import Guided, Unguided
from thermal_pymc.inference.population.members import Members, Trails
from thermal_pymc.inference.population.mixing import Memory, has_strays
from thermal_pymc.inference.population.mixture import Mixture, Normal, fit_mixture
from thermal_pymc.inference.population.moves import Importance
from thermal_pymc.inference.population.scouts import with_missed_modes
from thermal_pymc.inference.population.weights import (
    bridged,
    effective_size,
    next_beta,
    normalised,
    r_statistic,
)
from thermal_pymc.progress import Advance

_LARGEST_R = 2.0  # the floor on each generation's ESS is the population over this
_LARGEST_R_IF_EASY = 6.0  # where one short move renews the whole population anyway
_MOST_GENERATIONS = 500
_DRAW_MEMORY = 0.5  # the correlation allowed between a member's successive draws
_MOST_COST = 600  # evaluations per member, between generations or draws
_ROUND_COST = 400  # evaluations per member, in each task that collects draws
_BRIDGE_DRAWS = 3  # how many of each member's last draws are kept for the bridge


class Annealed(NamedTuple):
    """A population that has been carried from the prior to the posterior."""

    members: Members
    evidence: Estimate
    failure: str  # why it did not get there, or nothing if it did


class _Mixed(NamedTuple):
    """A population that has been moved until it forgot where it was."""

    members: Members
    passes: int  # how many passes through the plan that took
    acceptance: float  # of the plan's first move


class _Round(NamedTuple):
    """A batch of `draws` for each member, with `repeats` passes through `plan` before each."""

    plan: Plan
    repeats: int
    draws: int


class Evolution:
    """One chain: a population of `size`, carried from the prior to the posterior, then drawn from.

    Unless it is `thinned`, every move is a draw, whether or not the members have been renewed.
    Annealing and drawing each `advance` the progress bar by a half.
    """

    mixture: Mixture  # the approximation to the posterior that `run` ends with
    _founders: Members  # set by `anneal`
    _last_draws: Trails  # set by `run`

    def __init__(
        self, breeder: Breeder, size: int, gradients: bool, advance: Advance, thinned: bool = True
    ) -> None:
        self.breeder, self.size, self.advance = breeder, size, advance
        self.gradients, self.thinned = gradients, thinned
        self.local = Guided() if gradients else Unguided(breeder.density.dimensions)
        self.history: list[Generation] = []
        # Whether the latest mixing failed to renew the members, as it does between separate modes.
        self._is_divided = False

    def run(self, draws: int) -> Steps[Lineage]:
        """Anneal, choose the moves that suit the posterior, and make `draws` draws with them."""
        annealed = yield from self.anneal()
        members, self.mixture, plan = yield from self._choose_moves(annealed)
        mixed = yield from self._mix(members, 1.0, lambda: plan, _DRAW_MEMORY)
        self.history.append(Generation(1.0, 1.0, self.size, mixed.acceptance))

        draws_each = -(-draws // self.size)
        rounds = self._rounds(plan, mixed.passes)
        trails = yield from self._collect(mixed.members, rounds, draws_each)
        self._last_draws = Trails(trails.table[:, -_BRIDGE_DRAWS:].copy())

        # Each member's draws in a row, and relatives side by side, so that ESS sees every link.
        points = trails.points.reshape(-1, members.dimensions)
        log_density = trails.log_density.reshape(-1)
        # Fewer draws than members are spread over the population, so as to take in every family.
        kept = np.arange(draws) * self.size // draws if draws_each == 1 else slice(draws)
        return Lineage(
            points[kept], log_density[kept], annealed.evidence, self.history, annealed.failure
        )

    def anneal(self) -> Steps[Annealed]:
        """Raise β from 0 to 1, in the largest steps that leave the weights even enough."""
        members, possible_share = yield from self.breeder.founders(self.size, self.gradients)
        self._founders = members
        founder_of = np.arange(self.size)
        beta, log_evidence = 0.0, np.log(possible_share)
        largest_r, is_mutating, progress_shown = _LARGEST_R, True, 0.0
        while beta < 1 and len(self.history) < _MOST_GENERATIONS:
            # Weigh.
            r_to_posterior = r_statistic((1 - beta) * members.log_likelihood)
            beta, step = next_beta(members.log_likelihood, beta, largest_r)
            weights, log_mean_weight = normalised(step * members.log_likelihood)
            log_evidence += log_mean_weight
            family_weights = np.bincount(founder_of, weights, self.size)

            # Select and mutate.
            chosen = self.breeder.select(weights, self.size)
            members, founder_of = members[chosen], founder_of[chosen]
            if is_mutating:
                members, is_mutating = yield from self._mutate(members, beta)

            # Cross over.
            self.local.fit(members, beta)
            members, passes, acceptance = yield from self._mix(
                members, beta, self.local.plan, self.local.memory, tuning=True
            )
            is_easy = passes * cost_of(self.local.plan()) < 5 and acceptance > 0.7
            if beta < 1 and self._may_have_modes(members):
                members = yield from self._exchange(members, beta)
                is_easy = False
            largest_r = _LARGEST_R_IF_EASY if is_easy and self.size >= 512 else _LARGEST_R

            ess = effective_size(weights)
            self.history.append(Generation(1 / beta, r_to_posterior, ess, acceptance))
            progress = self._progress(beta)
            self.advance(progress - progress_shown)
            progress_shown = progress

        # Each founder's share of the last generation carries its part of the error in the evidence
        # (Chan and Lai, Annals of Statistics 41, 2013). The share that is possible adds its own.
        variance = np.square(family_weights - 1 / self.size).sum()
        variance += (1 - possible_share) / self.size
        failure = ""
        if beta < 1:
            failure = (
                f"the inflation was still {1 / beta:.3g} after {len(self.history)} generations"
            )
        return Annealed(members, Estimate(log_evidence, np.sqrt(variance)), failure)

    def bridge(self, mixture: Mixture, annealed: Estimate) -> Steps[Estimate]:
        """The evidence again, by a bridge between this chain's last draws and `mixture`.

        `mixture` must be another chain's. One fitted to these members biases the evidence.
        """
        proposed = yield from self.breeder.evaluate(mixture.draw(2 * self.size, self.breeder.rng))
        of_proposal = proposed.log_density(1.0) - mixture.log_density(proposed.points)
        last = self._last_draws
        points = last.points.reshape(-1, proposed.dimensions).T
        under_mixture = mixture.log_density(points).reshape(last.log_density.shape)
        return bridged(last.log_density - under_mixture, of_proposal, annealed.log)

    def _progress(self, beta: float) -> float:
        """From 0 to ½, in step with log β, since β grows about geometrically."""
        first_inflation = self.history[0].inflation
        return 0.5 * np.log(beta * first_inflation + 1) / np.log(first_inflation + 1)

    def _may_have_modes(self, members: Members) -> bool:
        return self._is_divided or has_strays(members, self.local.normals[0])

    def _mutate(self, members: Members, beta: float) -> Steps[tuple[Members, bool]]:
        """Offer each member a draw of the prior. Also says whether that is still worth doing.

        The prior cancels from the Metropolis ratio, which leaves (L′ / L)^β.
        """
        mutants = yield from self.breeder.from_prior(self.size, self.gradients)
        log_ratio = beta * (mutants.log_likelihood - members.log_likelihood)
        accepted = log_ratio > -self.breeder.rng.standard_exponential(self.size)
        return members.replaced(accepted, mutants), accepted.mean() > 0.2

    def _exchange(self, members: Members, beta: float) -> Steps[Members]:
        """Importance draws carry members between modes, before selection starves a small one."""
        members, mixture = yield from self._approximate(members, beta)
        members = (yield from self._redraw(members, beta, mixture, repeats=2)).members
        if self.gradients:
            members = yield from self.breeder.evaluate(members.points, gradients=True)
        return members

    def _redraw(
        self, members: Members, beta: float, mixture: Mixture, repeats: int = 1
    ) -> Steps[Moved]:
        """Offer each member draws of `mixture`."""
        return (yield from self.breeder.move(members, beta, [[Importance(mixture)]], repeats))

    def _mix(
        self,
        members: Members,
        beta: float,
        plan: Callable[[], Plan],
        memory: float,
        tuning: bool = False,
    ) -> Steps[_Mixed]:
        """Move until the members' correlation with where they were is under `memory`.

        While `tuning`, the local moves adapt, and `plan` gives their latest form.
        """
        start = Memory(members, with_likelihood=tuning)
        passes, spent, remembered = 0, 0.0, 1.0
        while True:
            # Each batch is half of all before it, so checks are few and little is overshot.
            repeats, moves = max(passes // 2, 1), plan()
            moved = yield from self.breeder.move(members, beta, moves, repeats)
            members, acceptance = moved.members, moved.acceptance[0]
            passes += repeats
            spent += repeats * cost_of(moves)
            if tuning:
                self.local.adapt(moved)
            before, remembered = remembered, start.correlation(members)
            # Members in separate modes never forget which, however long they move.
            has_gained_little = 1 - remembered < 1.1 * (1 - before)
            is_stalled = spent > self.local.patience and acceptance > 0.2 and has_gained_little
            if remembered < memory or is_stalled or spent > _MOST_COST:
                self._is_divided = remembered >= memory
                return _Mixed(members, passes, acceptance)

    def _choose_moves(self, annealed: Annealed) -> Steps[tuple[Members, Mixture, Plan]]:
        """Importance draws where they are efficient, local moves where not, or some of both."""
        self.local.fit(annealed.members, 1.0)
        if self.gradients:
            members, mixture = yield from self._approximate_by_gradients(annealed)
        else:
            members, mixture = yield from self._approximate(annealed.members, 1.0)

        fresh, is_one_piece = Importance(mixture), len(mixture.components) == 1
        trial = yield from self._redraw(members, 1.0, mixture)
        [acceptance] = trial.acceptance
        if acceptance > 0.6 and is_one_piece:
            return trial.members, mixture, [[fresh]]

        local_cost = cost_of(self.local.plan())
        yield from self.local.settle(self.breeder, members)
        is_good_value = acceptance * local_cost > 2 * fresh.cost
        # Importance draws are the only way between distant modes, so a mixture earns a few.
        links_modes = not is_one_piece and acceptance > 0.02
        count = 0
        if is_good_value or links_modes:
            # Spend up to half the local moves' cost, on no more than renews a member 1.5 times.
            count = int(np.clip(local_cost / fresh.cost / 2, 1, 1.5 / acceptance))
        return trial.members, mixture, [[*moves, *[fresh] * count] for moves in self.local.plan()]

    def _approximate_by_gradients(self, annealed: Annealed) -> Steps[tuple[Members, Mixture]]:
        """One near-normal if that will do, or else a mixture, with any modes that scouts find."""
        members = annealed.members
        normal = Normal.matching_gradients(members.points, members.gradient(1.0))
        mixture = Mixture([normal], np.ones(1), freedom=100.0 * members.dimensions)
        trial = yield from self._redraw(members, 1.0, mixture)
        members, [acceptance] = trial.members, trial.acceptance
        # Where one normal is far off and nothing suggests separate modes, several do no better.
        is_hopeless = (
            acceptance < 0.25 and members.dimensions > 12 and not self._may_have_modes(members)
        )
        if acceptance < 0.8 and not is_hopeless:
            members, mixture = yield from self._approximate(members, 1.0)

        extended = yield from with_missed_modes(
            self.breeder, self._founders, members, mixture, annealed.evidence.log
        )
        if extended is mixture:
            return members, mixture
        # Let the members fill the new modes, in their true proportions, and then fit afresh.
        filled = yield from self._redraw(members, 1.0, extended, repeats=20)
        return (yield from self._approximate(filled.members, 1.0))

    def _approximate(self, members: Members, beta: float) -> Steps[tuple[Members, Mixture]]:
        """The members after three local moves, and a mixture fitted to all that they visited."""
        moved = yield from self.breeder.move(members, beta, self.local.plan(), draws=3)
        self.local.adapt(moved)
        # Alternate runs of relatives, so that each half has every mode and few of the other's kin.
        is_held_out = np.arange(self.size) // 8 % 2 == 1
        training, held_out = (
            moved.trails.points[half].reshape(-1, members.dimensions).T.copy()
            for half in (~is_held_out, is_held_out)
        )
        return moved.members, fit_mixture(training, held_out)

    def _rounds(self, plan: Plan, passes: int) -> list[_Round]:
        """The batches that take turns to make draws. `passes` through `plan` renew a member."""
        if self.thinned:
            draws = int(np.clip(_ROUND_COST // (passes * cost_of(plan)), 1, 100))
            return [_Round(plan, passes, draws)]
        local = self.local.plan()
        cheap_draws = int(cost_of(local) / 2) + 1
        return [_Round(local, 1, 1), _Round([[Importance(self.mixture)]], 1, cheap_draws)]

    def _collect(self, members: Members, rounds: list[_Round], draws_each: int) -> Steps[Trails]:
        trails = Trails.empty(self.size, draws_each, members.dimensions)
        done, turns = 0, cycle(rounds)
        while done < draws_each:
            turn = next(turns)
            count = min(turn.draws, draws_each - done)
            moved = yield from self.breeder.move(members, 1.0, turn.plan, turn.repeats, count)
            members = moved.members
            trails.table[:, done : done + count] = moved.trails.table
            self.advance(0.5 * count / draws_each)
            done += count
        return trails
