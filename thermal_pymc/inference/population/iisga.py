"""Iterative importance sampling with a genetic algorithm, after Neal et al. (2019).

Each generation lowers the likelihood's inflation, weighs, selects, mutates and crosses over. Every
move passes a Metropolis test, so a generation is a sample of its inflated posterior, and the next
one's weights are exact. That makes it a sequential Monte Carlo sampler (Del Moral, Doucet and
Jasra, JRSS B 68, 2006).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np

from thermal_pymc.inference.population.breeder import Breeder, Plan, Steps, cost_of
from thermal_pymc.inference.population.lineage import Generation, Lineage
from thermal_pymc.inference.population.local import Guided, Unguided
from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.mixture import Mixture, Normal, fit_mixture, two_humped
from thermal_pymc.inference.population.moves import Importance
from thermal_pymc.inference.population.scouts import with_missed_modes
from thermal_pymc.inference.population.weights import (
    Evidence,
    bridged,
    largest_step,
    normalised,
    r_statistic,
)
from thermal_pymc.progress import Advance

_LARGEST_R = 2.0  # the floor on each generation's ESS is the population over this
_LARGEST_R_IF_EASY = 6.0  # where one short move renews the whole population anyway
_MOST_GENERATIONS = 500
_DRAW_MEMORY = 0.5
_MOST_COST = 600  # evaluations per member, between generations or draws
_ROUND_COST = 400


@dataclass
class Evolution:
    """One chain: a population carried from the prior to the posterior, then drawn from.

    Unless it is `thinned`, every move is a draw, whether or not the members have been renewed.
    """

    breeder: Breeder
    size: int
    gradients: bool
    advance: Advance
    thinned: bool = True
    history: list[Generation] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.local = Guided() if self.gradients else Unguided(self.breeder.density.dimensions)

    def run(self, draws: int) -> Steps[Lineage]:
        members, evidence, failure = yield from self.anneal()
        members, mixture, plan = yield from self._choose_moves(members, evidence)
        members, repeats, rates = yield from self._mix(members, 1.0, lambda: plan, _DRAW_MEMORY)
        self.history.append(Generation(1.0, 1.0, self.size, rates[0, 0]))
        each = -(-draws // self.size)
        kept = np.empty((self.size, each, members.dimensions + 1))
        rounds = [(plan, repeats, int(np.clip(_ROUND_COST // (repeats * cost_of(plan)), 1, 100)))]
        if not self.thinned:
            cheap = int(cost_of(self.local.plan()) / 2) + 1
            rounds = [(self.local.plan(), 1, 1), ([[Importance(mixture)]], 1, cheap)]
        start, turns = 0, cycle(rounds)
        while start < each:
            moves, repeats, count = next(turns)
            count = min(count, each - start)
            moved = yield from self.breeder.move(members, 1.0, moves, repeats, count)
            members, _, kept[:, start : start + count] = moved
            self.advance(0.5 * count / each)
            start += count
        self.mixture, self._last = mixture, kept[:, -3:].copy()
        # Each member's draws in a row, and relatives side by side, so that ESS sees every link.
        flat = kept.reshape(-1, kept.shape[2])
        flat = flat[np.arange(draws) * len(flat) // draws] if each == 1 else flat[:draws]
        return Lineage(flat[:, :-1], flat[:, -1], evidence, self.history, failure)

    def anneal(self) -> Steps[tuple[Members, Evidence, str]]:
        members, possible = yield from self.breeder.founders(self.size, self.gradients)
        self._founders = members
        log_evidence, beta, mutating, shown = np.log(possible), 0.0, True, 0.0
        ancestors, largest_r = np.arange(self.size), _LARGEST_R
        while beta < 1 and len(self.history) < _MOST_GENERATIONS:
            likelihood = members.log_likelihood
            r_to_posterior = r_statistic((1 - beta) * likelihood)
            step = largest_step(likelihood, 1 - beta, largest_r)
            weights, log_mean = normalised(step * likelihood)
            beta, log_evidence = (1.0 if step == 1 - beta else beta + step), log_evidence + log_mean
            families = np.bincount(ancestors, weights, self.size)
            chosen = self.breeder.select(weights, self.size)
            members, ancestors = members[chosen], ancestors[chosen]
            if mutating:
                members, mutating = yield from self._mutate(members, beta)
            self.local.fit(members, beta)
            members, passes, rates = yield from self._mix(
                members, beta, self.local.plan, self.local.memory, tuning=True
            )
            is_easy = passes * cost_of(self.local.plan()) < 5 and rates[0, 0] > 0.7
            if beta < 1 and (self._is_divided or _has_strays(members, self.local.normals[0])):
                members, is_easy = (yield from self._exchange(members, beta)), False
            largest_r = _LARGEST_R_IF_EASY if is_easy and self.size >= 512 else _LARGEST_R
            self.history.append(
                Generation(1 / beta, r_to_posterior, 1 / (weights @ weights), rates[0, 0])
            )
            done = (
                0.5
                * np.log(beta * self.history[0].inflation + 1)
                / np.log(self.history[0].inflation + 1)
            )
            self.advance(done - shown)
            shown = done
        # Each founder's share of the last generation carries its part of the error in the evidence
        # (Chan and Lai, Annals of Statistics 41, 2013).
        variance = np.square(families - 1 / self.size).sum() + (1 - possible) / self.size
        failure = f"the inflation was still {1 / beta:.3g} after {len(self.history)} generations"
        return members, Evidence(log_evidence, variance), failure if beta < 1 else ""

    def _mutate(self, members: Members, beta: float) -> Steps[tuple[Members, bool]]:
        """Offer each member a draw of the prior. Also says whether that is still worth doing."""
        mutants = yield from self.breeder.from_prior(self.size, self.gradients)
        log_ratio = beta * (mutants.log_likelihood - members.log_likelihood)
        accepted = log_ratio > -self.breeder.rng.standard_exponential(self.size)
        return members.replaced(accepted, mutants), accepted.mean() > 0.2

    def _exchange(self, members: Members, beta: float) -> Steps[Members]:
        """Importance draws carry members between modes, before selection starves a small one."""
        members, mixture = yield from self._approximate(members, beta)
        members, _, _ = yield from self.breeder.move(members, beta, [[Importance(mixture)]], 2)
        if self.gradients:
            members = yield from self.breeder.evaluate(members.points, True)
        return members

    def _mix(
        self,
        members: Members,
        beta: float,
        plan: Callable[[], Plan],
        memory: float,
        tuning: bool = False,
    ) -> Steps[tuple[Members, int, np.ndarray]]:
        """Move until the members forget where they were. Gives the number of passes that took."""
        start, passes, spent, remembered = _features(members, tuning), 0, 0.0, 1.0
        while True:
            repeats, moves = max(passes // 2, 1), plan()
            members, rates, _ = yield from self.breeder.move(members, beta, moves, repeats)
            passes, spent = passes + repeats, spent + repeats * cost_of(moves)
            if tuning:
                self.local.adapt(rates)
            before, remembered = remembered, (start * _features(members, tuning)).sum(1).max()
            # Members in separate modes never forget which, however long they move.
            is_stalled = (
                spent > self.local.patience
                and rates[0, 0] > 0.2
                and 1 - remembered < 1.1 * (1 - before)
            )
            if remembered < memory or is_stalled or spent > _MOST_COST:
                self._is_divided = remembered >= memory
                return members, passes, rates

    def _choose_moves(
        self, members: Members, evidence: Evidence
    ) -> Steps[tuple[Members, Mixture, Plan]]:
        """Importance draws where they are efficient, local moves where not, or some of both."""
        self.local.fit(members, 1.0)
        rate = 0.0
        if self.gradients:
            normal = Normal.matching_gradients(members.points, members.gradient(1.0))
            mixture = Mixture([normal], np.ones(1), 100.0 * members.dimensions)
            members, [[rate, _]], _ = yield from self.breeder.move(
                members, 1.0, [[Importance(mixture)]]
            )
        # Where one normal is far off and nothing suggests separate modes, several do no better.
        is_hopeless = (
            self.gradients and rate < 0.25 and not self._is_divided and members.dimensions > 12
        )
        if rate < 0.8 and not (is_hopeless and not _has_strays(members, self.local.normals[0])):
            members, mixture = yield from self._approximate(members, 1.0)
        if self.gradients:
            known = mixture
            mixture = yield from with_missed_modes(
                self.breeder, self._founders, members, known, evidence.log
            )
            if mixture is not known:
                members, _, _ = yield from self.breeder.move(
                    members, 1.0, [[Importance(mixture)]], 20
                )
                members, mixture = yield from self._approximate(members, 1.0)
        fresh = Importance(mixture)
        trial, rates, _ = yield from self.breeder.move(members, 1.0, [[fresh]])
        rate, cost = rates[0, 0], cost_of(self.local.plan())
        if rate > 0.6 and len(mixture.components) == 1:
            return trial, mixture, [[fresh]]
        yield from self.local.settle(self.breeder, members)
        # Importance draws are the only way between distant modes, so a mixture earns a few.
        is_useful = rate * cost > 2 * fresh.cost or (len(mixture.components) > 1 and rate > 0.02)
        count = int(np.clip(cost / fresh.cost / 2, 1, 1.5 / rate)) if is_useful else 0
        return trial, mixture, [[*moves, *[fresh] * count] for moves in self.local.plan()]

    def _approximate(self, members: Members, beta: float) -> Steps[tuple[Members, Mixture]]:
        members, rates, seen = yield from self.breeder.move(
            members, beta, self.local.plan(), draws=3
        )
        self.local.adapt(rates)
        # Alternate runs of relatives, so that each half has every mode and few of the other's kin.
        is_held_out = np.arange(self.size) // 8 % 2 == 1
        halves = (seen[half, :, :-1] for half in (~is_held_out, is_held_out))
        return members, fit_mixture(
            *(half.reshape(-1, members.dimensions).T.copy() for half in halves)
        )

    def bridge(self, mixture: Mixture, annealed: Evidence) -> Steps[Evidence]:
        """`mixture` must be another chain's. One fitted to these members biases the evidence."""
        kept = self._last
        proposed = yield from self.breeder.evaluate(mixture.draw(2 * self.size, self.breeder.rng))
        of_proposal = proposed.log_density(1.0) - mixture.log_density(proposed.points)
        points = kept[..., :-1].reshape(-1, kept.shape[2] - 1).T
        of_posterior = kept[..., -1] - mixture.log_density(points).reshape(kept.shape[:2])
        return bridged(of_posterior, of_proposal, annealed.log)


def _has_strays(members: Members, normal: Normal) -> bool:
    """Whether some members lie where local moves, fitted to the rest, would leave them stuck."""
    distances = np.square(normal.whiten(members.points)).sum(0)
    if np.count_nonzero(distances > 4 * np.median(distances) + 25) >= 0.01 * len(members):
        return True
    scores = _features(members, with_likelihood=False) * np.sqrt(len(members))
    return bool(two_humped(scores, np.full(len(members), 1 / len(members))).min() < 2.2)


def _features(members: Members, with_likelihood: bool) -> np.ndarray:
    """Rows scaled so that the sum of their products is a correlation."""
    rows = members.table[1 if with_likelihood else 2 : 2 + members.dimensions]
    centred = rows - rows.mean(1, keepdims=True)
    return centred / (np.sqrt((centred * centred).sum(1, keepdims=True)) + 1e-200)
