"""Moves that explore near each member, and tune themselves as they go."""

from dataclasses import replace

import numpy as np

from thermal_pymc.samplers.population.breeder import Breeder, Plan, Steps
from thermal_pymc.samplers.population.members import Members
from thermal_pymc.samplers.population.mixture import Normal
from thermal_pymc.samplers.population.moves import Blend, Differential, Hamiltonian

QUARTER_TURN = np.pi / 2  # turns a normal draw into an independent one
_MOST_STEPS = 200
import os
ACC=float(os.environ.get("ACC",0.75)); LA=float(os.environ.get("LA",1)); MS=int(os.environ.get("MS",24))

class Guided:
    """Hamiltonian crossover, for models with gradients."""

    def __init__(self) -> None:
        self.angle, self.length, self.most_steps = QUARTER_TURN, QUARTER_TURN*LA, MS

    def fit(self, members: Members, beta: float) -> None:
        self._normal = Normal.matching_gradients(members.points, members.gradient(beta))

    def plan(self) -> Plan:
        steps = int(np.clip(np.round(self.length / self.angle), 1, self.most_steps))
        return [[Hamiltonian(self._normal, min(self.angle, self.length), steps)]]

    def adapt(self, rates: np.ndarray) -> None:
        self.angle = min(self.angle * np.exp(1.2 * (rates[0, 1] - ACC)), QUARTER_TURN)

    def settle(self, breeder: Breeder, members: Members) -> Steps[None]:
        """Find the trajectory length that mixes the slowest dimension at the least cost."""
        [[move]] = self.plan()
        assert isinstance(move, Hamiltonian)
        longest = int(min(2.5 * QUARTER_TURN / self.angle, _MOST_STEPS))
        jumps = yield from breeder.probe(members, replace(move, steps=longest))
        moved = np.minimum(jumps / (2 * members.points.var(1)), 1.0).min(1)
        costs = [replace(move, steps=steps + 1).cost for steps in range(longest)]
        self.most_steps = int(np.argmax(moved / (2 - moved) / costs)) + 1
        self.length = self.most_steps * self.angle


class Unguided:
    """Blend and differential crossover. Each half of the population learns from the other, since
    a move fitted to the members that it moves would bias them."""

    def __init__(self, dimensions: int) -> None:
        self.angle, self.scale = QUARTER_TURN / 2, 1.7 / np.sqrt(dimensions)

    def fit(self, members: Members, beta: float) -> None:
        halves = np.array_split(members.points, 2, axis=1)[::-1]
        self._teachers = [(np.ascontiguousarray(half), Normal.of(half)) for half in halves]

    def plan(self) -> Plan:
        return [
            [Blend(normal, self.angle), Differential(partners, self.scale)]
            for partners, normal in self._teachers
        ]

    def adapt(self, rates: np.ndarray) -> None:
        self.angle = min(self.angle * np.exp(2 * (rates[0, 0] - 0.3)), QUARTER_TURN)
        self.scale = min(self.scale * np.exp(2 * (rates[1, 0] - 0.23)), 1.0)

    def settle(self, breeder: Breeder, members: Members) -> Steps[None]:
        yield from ()
