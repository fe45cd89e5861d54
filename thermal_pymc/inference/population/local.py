"""Moves that explore near each member, and tune themselves as they go."""

from dataclasses import replace

import numpy as np

from thermal_pymc.inference.population.breeder import Breeder, Plan, Steps
from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.mixture import Normal
from thermal_pymc.inference.population.moves import Blend, Differential, Hamiltonian

QUARTER_TURN = np.pi / 2  # turns a normal draw into an independent one
_MOST_STEPS = 200
_ACCEPTANCE = 0.82


class Guided:
    """Hamiltonian crossover, for models with gradients."""

    memory = 0.6  # the correlation with its start at which a generation has moved enough
    patience = 5  # the cost after which a lack of progress means that there are separate modes

    def __init__(self) -> None:
        self.angle, self.length, self.most_steps = QUARTER_TURN, QUARTER_TURN, 24

    def fit(self, members: Members, beta: float) -> None:
        self.normals = [
            Normal.matching_gradients(half.points, half.gradient(beta))
            for half in _teachers(members)
        ]

    def plan(self) -> Plan:
        steps = int(np.clip(np.round(self.length / self.angle), 1, self.most_steps))
        return [
            [Hamiltonian(normal, min(self.angle, self.length), steps)] for normal in self.normals
        ]

    def adapt(self, rates: np.ndarray) -> None:
        self.angle = min(self.angle * np.exp(1.2 * (rates[0, 1] - _ACCEPTANCE)), QUARTER_TURN)

    def settle(self, breeder: Breeder, members: Members) -> Steps[None]:
        """Find the trajectory length that mixes the slowest dimension at the least cost."""
        move = self.plan()[0][0]
        assert isinstance(move, Hamiltonian)
        length = 2 * QUARTER_TURN
        while True:
            longest = int(min(length / self.angle, _MOST_STEPS))
            jumps = yield from breeder.probe(members[::4], replace(move, steps=longest))
            # The mean jump says how much of the variance is renewed, for each stopping point.
            renewed = np.minimum(jumps / (2 * members.points.var(1)), 1.0).min(1)
            costs = [replace(move, steps=steps + 1).cost for steps in range(longest)]
            efficiency = renewed / (2 - renewed) / costs
            self.most_steps = int(np.flatnonzero(efficiency >= 0.93 * efficiency.max())[-1]) + 1
            if self.most_steps < longest or longest == _MOST_STEPS or length > 10:
                break
            length *= 3
        self.length = self.most_steps * self.angle


class Unguided:
    """Blend and differential crossover, for models without them."""

    memory = 0.4
    patience = 100

    def __init__(self, dimensions: int) -> None:
        self.angle, self.scale = QUARTER_TURN / 2, 1.7 / np.sqrt(dimensions)

    def fit(self, members: Members, beta: float) -> None:
        self._partners = [half.points.copy() for half in _teachers(members)]
        self.normals = [Normal.of(partners) for partners in self._partners]

    def plan(self) -> Plan:
        return [
            [Blend(normal, self.angle), Differential(partners, self.scale)]
            for normal, partners in zip(self.normals, self._partners, strict=True)
        ]

    def adapt(self, rates: np.ndarray) -> None:
        self.angle = min(self.angle * np.exp(2 * (rates[0, 0] - 0.3)), QUARTER_TURN)
        self.scale = min(self.scale * np.exp(2 * (rates[1, 0] - 0.23)), 1.0)

    def settle(self, breeder: Breeder, members: Members) -> Steps[None]:
        yield from ()


def _teachers(members: Members) -> list[Members]:
    """Each half learns from the other. A move fitted to its own members biases the evidence."""
    middle = len(members) // 2
    return [members[middle:], members[:middle]]
