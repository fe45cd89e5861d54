"""What every population method does to a population, cut into tasks.

Methods that need the likelihood are generators: they yield tasks, and are sent the outcomes. Read
`x = yield from f()` as a call of `f`, during which the `Scheduler` may run other chains.
"""

from collections.abc import Callable, Generator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.inference.population import tasks
from thermal_pymc.inference.population.density import Density
from thermal_pymc.inference.population.members import Members, Trails
from thermal_pymc.inference.population.moves import Hamiltonian, Move
from thermal_pymc.inference.population.tasks import Calls, Outcome, Task
from thermal_pymc.inference.target import Target

Value = TypeVar("Value")
# A computation that yields lists of tasks, is sent their outcomes, and returns a `Value`.
Steps = Generator[list[Task], list[Outcome], Value]
# One sequence of moves for each equal part of the population.
Plan = Sequence[Sequence[Move]]

_MOST_PRIOR_ROUNDS = 400


class Moved(NamedTuple):
    """What came of moving a population."""

    members: Members
    acceptance: np.ndarray  # each move's mean chance of acceptance, shape (moves,)
    acceptance_if_possible: np.ndarray  # the same, leaving out proposals that hit a wall
    trails: Trails  # the draws that were asked for


class Breeder:
    """One chain's source of randomness, and its count of `calls` to the model."""

    def __init__(self, target: Target, density: Density, rng: np.random.Generator) -> None:
        self.target, self.density, self.rng = target, density, rng
        self.calls = Calls()

    def evaluate(self, points: np.ndarray, gradients: bool = False) -> Steps[Members]:
        """The members at `points`, shape (dimensions, members)."""
        blocks = [(points[:, block], gradients) for block in self._blocks(0, points.shape[1])]
        outcomes = yield from self.run(tasks.evaluate_block, blocks, cost=1.0)
        return self._members(outcomes)

    def from_prior(self, count: int, gradients: bool = False) -> Steps[Members]:
        with np.errstate(all="ignore"):
            points = np.ascontiguousarray(self.target.prior_points(count, self.rng).T)
        return (yield from self.evaluate(points, gradients))

    def founders(self, count: int, gradients: bool = False) -> Steps[tuple[Members, float]]:
        """`count` possible members from the prior, and the share of the prior that is possible."""
        found: list[Members] = []
        possible = tried = 0
        while possible < count and len(found) < _MOST_PRIOR_ROUNDS:
            drawn = yield from self.from_prior(count, gradients)
            found.append(drawn[np.flatnonzero(np.isfinite(drawn.log_density(1.0)))])
            possible += len(found[-1])
            tried += count
        if possible < min(count, 4 * self.density.dimensions + 20):
            raise InputError(
                f"only {possible} of {tried} draws of the prior have a finite likelihood "
                f"({self.calls.nan} gave NaN); narrow the priors to where the model holds"
            )
        # Take the first `count`, or if there are too few, repeat each about equally often.
        chosen = np.arange(count) * min(possible, count) // count
        return Members.joined(found)[chosen], possible / tried

    def move(
        self, members: Members, beta: float, plan: Plan, repeats: int = 1, draws: int = 0
    ) -> Steps[Moved]:
        """Pass through `plan` `repeats` times, for each of the `draws` that are recorded."""
        ends = np.linspace(0, len(members), len(plan) + 1).astype(int)
        blocks = [
            (members[block], beta, moves, repeats, draws)
            for moves, (start, stop) in zip(plan, pairwise(ends), strict=True)
            for block in self._blocks(start, stop)
        ]
        cost = cost_of(plan) * repeats * max(draws, 1)
        outcomes = yield from self.run(tasks.move_block, blocks, cost)
        acceptance, if_possible = np.mean([outcome["rates"] for outcome in outcomes], axis=0).T
        trails = Trails(np.concatenate([outcome["draws"] for outcome in outcomes]))
        return Moved(self._members(outcomes), acceptance, if_possible, trails)

    def probe(self, members: Members, move: Hamiltonian) -> Steps[np.ndarray]:
        """The mean squared jump after each step of `move`, shape (steps, dimensions)."""
        blocks = [(members[block], move) for block in self._blocks(0, len(members))]
        outcomes = yield from self.run(tasks.probe_block, blocks, move.cost)
        return np.mean([outcome["jumps"] for outcome in outcomes], axis=0)

    def select(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Systematic resampling. The indices ascend, so that relatives stay side by side."""
        marks = (np.arange(count) + self.rng.random()) / count
        # Rounding can leave the weights' sum under the last mark.
        last_possible = np.flatnonzero(weights)[-1]
        return np.searchsorted(np.cumsum(weights), marks).clip(max=last_possible)

    def run(self, function: Callable, blocks: list[tuple], cost: float) -> Steps[list[Outcome]]:
        """The outcomes of `function` on each of `blocks`, which are its arguments in a `Task`."""
        seeds = self.rng.integers(2**62, size=len(blocks))
        outcomes = yield [
            Task(function, arguments, int(seed), cost)
            for arguments, seed in zip(blocks, seeds, strict=True)
        ]
        self.calls = Calls.total([self.calls, *(outcome["counts"] for outcome in outcomes)])
        return outcomes

    def _blocks(self, start: int, stop: int) -> list[slice]:
        size = self.density.block
        return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]

    def _members(self, outcomes: list[Outcome]) -> Members:
        dimensions = self.density.dimensions
        return Members.joined([Members(outcome["table"], dimensions) for outcome in outcomes])


def cost_of(plan: Plan) -> float:
    """The evaluations of the likelihood that one pass takes, for each member."""
    return sum(move.cost for move in plan[0])
