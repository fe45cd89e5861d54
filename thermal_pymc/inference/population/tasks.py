"""The work that can go to another process: each task evaluates or moves one block of members."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thermal_pymc.inference.population.density import Density
from thermal_pymc.inference.population.members import Members, Trails
from thermal_pymc.inference.population.moves import Evaluate, Hamiltonian, Move

# What a task returns. It is plain named arrays, so that a checkpoint can save it without pickling.
Outcome = dict[str, np.ndarray]


class Calls(NamedTuple):
    """How many points were evaluated, how many of them with gradients, and how many gave NaN."""

    likelihood: int = 0
    gradient: int = 0
    nan: int = 0

    @classmethod
    def total(cls, parts: Iterable[Iterable[int]]) -> "Calls":
        return cls(*(int(sum(counts)) for counts in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Task:
    """A call of `function(evaluate, rng, *arguments)`, whose outcome depends on `seed` alone.

    `cost` is in evaluations of the likelihood for each member. The outcome gains the `Calls` that
    were made, as "counts".
    """

    function: Callable[..., Outcome]
    arguments: tuple
    seed: int
    cost: float

    def __call__(self, density: Density) -> Outcome:
        calls = [Calls()]

        def evaluate(points: np.ndarray, gradients: bool) -> Members:
            members, failures = density(points, gradients)
            calls.append(Calls(len(members), len(members) * members.has_gradients, failures))
            return members

        rng = np.random.Generator(np.random.SFC64(self.seed))
        with np.errstate(all="ignore"):
            outcome = self.function(evaluate, rng, *self.arguments)
        return outcome | {"counts": np.array(Calls.total(calls))}


def evaluate_block(
    evaluate: Evaluate, rng: np.random.Generator, points: np.ndarray, gradients: bool
) -> Outcome:
    """The members at `points`, as "table"."""
    return {"table": evaluate(points, gradients).table}


def move_block(
    evaluate: Evaluate,
    rng: np.random.Generator,
    members: Members,
    beta: float,
    moves: Sequence[Move],
    repeats: int,
    draws: int,
) -> Outcome:
    """Apply `moves` in turn, `repeats` times for each of the `draws` that are kept, or for none.

    The outcome has the members as "table" and their `Trails` as "draws". "rates" has a row for each
    move: the mean chance of acceptance, and that among the proposals that were possible at all.
    """
    trails = Trails.empty(len(members), draws, members.dimensions)
    accepted, possible = np.zeros(len(moves)), np.zeros(len(moves))  # shares, summed over passes
    for draw in range(max(draws, 1)):
        for _ in range(repeats):
            for index, move in enumerate(moves):
                if isinstance(move, Hamiltonian) and not members.has_gradients:
                    members = evaluate(members.points, True)
                new, log_ratio = move.propose(evaluate, members, beta, rng)
                chance = _chance(log_ratio)
                members = members.replaced(rng.random(len(members)) < chance, new)
                # A proposal that the prior allows but the likelihood does not has hit a wall.
                # One that is far outside the prior too has diverged, which is the move's fault.
                is_wall = (new.log_likelihood == -np.inf) & (new.log_prior > members.log_prior - 50)
                accepted[index] += chance.mean()
                possible[index] += 1 - is_wall.mean()
        if draws:
            trails.points[:, draw] = members.points.T
            trails.log_density[:, draw] = members.log_density(beta)
    passes = max(draws, 1) * repeats
    rates = np.column_stack([accepted / passes, accepted / (possible + 1e-9)])
    return {"table": members.table, "rates": rates, "draws": trails.table}


def probe_block(
    evaluate: Evaluate, rng: np.random.Generator, members: Members, move: Hamiltonian
) -> Outcome:
    """The mean squared jump in each dimension, were the trajectory stopped after each step.

    The outcome has it as "jumps", shape (steps, dimensions).
    """
    jumps = [
        np.square(new.points - members.points).clip(max=1e200) @ _chance(log_ratio())
        for new, log_ratio in move.trajectory(evaluate, members, 1.0, rng)
    ]
    return {"jumps": np.array(jumps) / len(members)}


def _chance(log_ratio: np.ndarray) -> np.ndarray:
    """Metropolis's min(1, ratio), which is zero where the ratio is NaN."""
    return np.exp(np.minimum(np.fmax(log_ratio, -np.inf), 0.0))
