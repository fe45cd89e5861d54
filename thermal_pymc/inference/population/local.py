"""Moves that explore near each member, and tune themselves as they go."""

from dataclasses import replace

import numpy as np

from thermal_pymc.inference.population.breeder import Breeder, Moved, Plan, Steps
from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.mixture import Normal
from thermal_pymc.inference.population.moves import Blend, Differential, Hamiltonian

QUARTER_TURN = np.pi / 2  # turns a normal draw into an independent one
_MOST_STEPS = 200
# The acceptance that each kind of move is tuned towards.
_HAMILTONIAN_ACCEPTANCE = 0.82
_BLEND_ACCEPTANCE = 0.3
_DIFFERENTIAL_ACCEPTANCE = 0.23


class Guided:
    """Hamiltonian crossover, for models with gradients.

    A trajectory turns through `length` in all, by `angle` at each of up to `most_steps` steps.
    """

    memory = 0.6  # the correlation with its start at which a generation has moved enough
    patience = 5  # the cost after which a lack of progress means that there are separate modes

    def __init__(self) -> None:
        self.angle, self.length, self.most_steps = QUARTER_TURN, QUARTER_TURN, 24

    def fit(self, members: Members, beta: float) -> None:
        """Fit the normal that each half of the population will move by."""
        self.normals = [
            Normal.matching_gradients(half.points, half.gradient(beta))
            for half in _opposite_halves(members)
        ]

    def plan(self) -> Plan:
        steps = int(np.clip(np.round(self.length / self.angle), 1, self.most_steps))
        return [
            [Hamiltonian(normal, min(self.angle, self.length), steps)] for normal in self.normals
        ]

    def adapt(self, moved: Moved) -> None:
        # Shorter steps would not save a trajectory that ends where the likelihood is zero.
        [acceptance] = moved.acceptance_if_possible
        growth = np.exp(1.2 * (acceptance - _HAMILTONIAN_ACCEPTANCE))
        self.angle = min(self.angle * growth, QUARTER_TURN)

    def settle(self, breeder: Breeder, members: Members) -> Steps[None]:
        """Find the trajectory length that mixes the slowest dimension at the least cost."""
        move = self.plan()[0][0]
        assert isinstance(move, Hamiltonian)
        length = 2 * QUARTER_TURN
        while True:
            longest = int(min(length / self.angle, _MOST_STEPS))
            jumps = yield from breeder.probe(members[::4], replace(move, steps=longest))
            # A jump's mean square is 2 var (1 − ρ), with ρ the correlation between its two ends.
            # A draw is then worth (1 − ρ) / (1 + ρ) independent ones, for each stopping point.
            renewed = np.minimum(jumps / (2 * members.points.var(1)), 1.0).min(1)  # 1 − ρ
            costs = [replace(move, steps=steps).cost for steps in range(1, longest + 1)]
            efficiency = renewed / (2 - renewed) / costs
            is_near_best = efficiency >= 0.93 * efficiency.max()
            self.most_steps = int(np.flatnonzero(is_near_best)[-1]) + 1
            if self.most_steps < longest or longest == _MOST_STEPS or length > 10:
                break
            length *= 3
        self.length = self.most_steps * self.angle


class Unguided:
    """Blend and differential crossover, for models without gradients. It is used as `Guided` is."""

    memory = 0.4
    patience = 100

    def __init__(self, dimensions: int) -> None:
        self.angle, self.scale = QUARTER_TURN / 2, 1.7 / np.sqrt(dimensions)

    def fit(self, members: Members, beta: float) -> None:
        self._partners = [half.points.copy() for half in _opposite_halves(members)]
        self.normals = [Normal.of(partners) for partners in self._partners]

    def plan(self) -> Plan:
        return [
            [Blend(normal, self.angle), Differential(partners, self.scale)]
            for normal, partners in zip(self.normals, self._partners, strict=True)
        ]

    def adapt(self, moved: Moved) -> None:
        blend, differential = moved.acceptance
        self.angle = min(self.angle * np.exp(2 * (blend - _BLEND_ACCEPTANCE)), QUARTER_TURN)
        self.scale = min(self.scale * np.exp(2 * (differential - _DIFFERENTIAL_ACCEPTANCE)), 1.0)

    def settle(self, breeder: Breeder, members: Members) -> Steps[None]:
        """These moves have no length to choose."""
        yield from ()


def _opposite_halves(members: Members) -> list[Members]:
    """For each half, the other one. A move fitted to its own members biases the evidence."""
    middle = len(members) // 2
    return [members[middle:], members[:middle]]
