"""The work that can go to another process: each task evaluates or moves one block of members."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thermal_pymc.inference.population.density import Density
from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.moves import Hamiltonian, Move

Outcome = dict[str, np.ndarray]


@dataclass(frozen=True)
class Task:
    """`cost` is in evaluations of the likelihood."""

    function: Callable[..., Outcome]
    arguments: tuple
    seed: int
    cost: float

    def __call__(self, density: Density) -> Outcome:
        counts = np.zeros(3, int)

        def evaluate(points: np.ndarray, gradients: bool) -> Members:
            members, failures = density(points, gradients)
            counts[:] += len(members), len(members) * members.has_gradients, failures
            return members

        rng = np.random.Generator(np.random.SFC64(self.seed))
        with np.errstate(all="ignore"):
            return self.function(evaluate, rng, *self.arguments) | {"counts": counts}


def evaluate_block(evaluate: Any, rng: Any, points: np.ndarray, gradients: bool) -> Outcome:
    return {"table": evaluate(points, gradients).table}


def move_block(
    evaluate: Any,
    rng: np.random.Generator,
    members: Members,
    beta: float,
    moves: Sequence[Move],
    repeats: int,
    draws: int,
) -> Outcome:
    """Apply `moves` in turn, `repeats` times for each of the `draws` that are kept.

    `rates` has a row for each move: the mean chance of acceptance, and that among the proposals
    that were possible at all.
    """
    kept = np.empty((len(members), draws, members.dimensions + 1))
    totals = np.zeros((len(moves), 2))
    for draw in range(max(draws, 1)):
        for _ in range(repeats):
            for total, move in zip(totals, moves, strict=True):
                if isinstance(move, Hamiltonian) and not members.has_gradients:
                    members = evaluate(members.points, True)
                new, log_ratio = move.propose(evaluate, members, beta, rng)
                chance = _chance(log_ratio)
                members = members.replaced(rng.random(len(members)) < chance, new)
                is_wall = (new.log_likelihood == -np.inf) & (new.log_prior > members.log_prior - 50)
                total += chance.mean(), 1 - is_wall.mean()
        if draws:
            kept[:, draw, :-1], kept[:, draw, -1] = members.points.T, members.log_density(beta)
    rates = totals[:, :1] / np.c_[np.full(len(moves), max(draws, 1) * repeats), totals[:, 1] + 1e-9]
    return {"table": members.table, "rates": rates, "draws": kept}


def probe_block(
    evaluate: Any, rng: np.random.Generator, members: Members, move: Hamiltonian
) -> Outcome:
    """The mean squared jump in each dimension, were the trajectory stopped after each step."""
    jumps = [
        np.square(new.points - members.points).clip(max=1e200) @ _chance(log_ratio())
        for new, log_ratio in move.trajectory(evaluate, members, 1.0, rng)
    ]
    return {"jumps": np.array(jumps) / len(members)}


def _chance(log_ratio: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(np.fmax(log_ratio, -np.inf), 0.0))
