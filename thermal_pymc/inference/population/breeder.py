"""What every population method does to a population, cut into tasks.

Methods that need the likelihood are generators: they yield tasks, and are sent the outcomes.
"""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.inference.population import tasks
from thermal_pymc.inference.population.density import Density
from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.moves import Hamiltonian, Move
from thermal_pymc.inference.population.tasks import Outcome, Task
from thermal_pymc.inference.target import Target

Value = TypeVar("Value")
Steps = Generator[list[Task], list[Outcome], Value]
# One sequence of moves for each equal part of the population.
Plan = Sequence[Sequence[Move]]

_MOST_PRIOR_ROUNDS = 400


class Breeder:
    """One chain's source of randomness, and its counts of calls, gradient calls and NaNs."""

    def __init__(self, target: Target, density: Density, rng: np.random.Generator) -> None:
        self.target, self.density, self.rng = target, density, rng
        self.counts = np.zeros(3, int)

    def evaluate(self, points: np.ndarray, gradients: bool = False) -> Steps[Members]:
        blocks = [(points[:, rows], gradients) for rows in self._blocks(0, points.shape[1])]
        return self._members((yield from self.run(tasks.evaluate_block, blocks, 1.0)))

    def from_prior(self, count: int, gradients: bool = False) -> Steps[Members]:
        with np.errstate(all="ignore"):
            points = np.ascontiguousarray(self.target.prior_points(count, self.rng).T)
        return (yield from self.evaluate(points, gradients))

    def founders(self, count: int, gradients: bool = False) -> Steps[tuple[Members, float]]:
        """`count` possible members from the prior, and the share of the prior that is possible."""
        found: list[Members] = []
        while (total := sum(map(len, found))) < count and len(found) < _MOST_PRIOR_ROUNDS:
            drawn = yield from self.from_prior(count, gradients)
            found.append(drawn[np.flatnonzero(np.isfinite(drawn.log_density(1.0)))])
        if total < min(count, 4 * self.density.dimensions + 20):
            raise InputError(
                f"only {total} of {count * len(found)} draws of the prior have a finite likelihood "
                f"({self.counts[2]} gave NaN); narrow the priors to where the model holds"
            )
        return Members.joined(found)[np.arange(count) * min(total, count) // count], total / (
            count * len(found)
        )

    def move(
        self, members: Members, beta: float, plan: Plan, repeats: int = 1, draws: int = 0
    ) -> Steps[tuple[Members, np.ndarray, np.ndarray]]:
        """The moved members, the moves' rates and the draws, as `tasks.move_block` gives them."""
        ends = np.linspace(0, len(members), len(plan) + 1).astype(int)
        blocks = [
            (members[rows], beta, moves, repeats, draws)
            for moves, start, stop in zip(plan, ends, ends[1:], strict=False)
            for rows in self._blocks(start, stop)
        ]
        cost = cost_of(plan) * repeats * max(draws, 1)
        outcomes = yield from self.run(tasks.move_block, blocks, cost)
        rates = np.mean([outcome["rates"] for outcome in outcomes], axis=0)
        return self._members(outcomes), rates, np.concatenate([o["draws"] for o in outcomes])

    def probe(self, members: Members, move: Hamiltonian) -> Steps[np.ndarray]:
        blocks = [(members[rows], move) for rows in self._blocks(0, len(members))]
        outcomes = yield from self.run(tasks.probe_block, blocks, move.cost)
        return np.mean([outcome["jumps"] for outcome in outcomes], axis=0)

    def select(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Systematic resampling. The indices ascend, so that relatives stay side by side."""
        marks = (np.arange(count) + self.rng.random()) / count
        return np.searchsorted(np.cumsum(weights), marks).clip(max=np.flatnonzero(weights)[-1])

    def _blocks(self, start: int, stop: int) -> list[slice]:
        size = self.density.block
        return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]

    def run(self, function: Callable, blocks: list[tuple], cost: float) -> Steps[list[Outcome]]:
        seeds = self.rng.integers(2**62, size=len(blocks))
        outcomes = yield [
            Task(function, b, int(s), cost) for b, s in zip(blocks, seeds, strict=True)
        ]
        self.counts += sum(outcome["counts"] for outcome in outcomes)
        return outcomes

    def _members(self, outcomes: list[Outcome]) -> Members:
        return Members.joined([Members(o["table"], self.density.dimensions) for o in outcomes])


def cost_of(plan: Plan) -> float:
    return sum(move.cost for move in plan[0])
