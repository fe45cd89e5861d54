"""Crossovers. Each proposes a new point for every member, which a Metropolis test then accepts.

In the equations π is the inflated posterior, x is a member's point and x′ its proposal, and z is x
in the coordinates that make a fitted normal standard. A proposal is accepted with probability
min(1, ratio). Arrays of points have shape (dimensions, members).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.mixture import Mixture, Normal

# A function from points, and whether gradients are wanted, to the members there.
Evaluate = Callable[[np.ndarray, bool], Members]


class Proposal(NamedTuple):
    members: Members
    log_ratio: np.ndarray  # the logarithm of each member's acceptance ratio


class Move(Protocol):
    @property
    def cost(self) -> float:
        """The time for one proposal, in evaluations of the likelihood without its gradient."""

    def propose(
        self, evaluate: Evaluate, members: Members, beta: float, rng: np.random.Generator
    ) -> Proposal: ...


@dataclass(frozen=True)
class Importance:
    """Fresh draws from an approximation q, accepted by the ratio of their importance weights.

        x′ ~ q,    ratio = (π(x′) / q(x′)) / (π(x) / q(x))

    This is an independence sampler: the proposal does not depend on the current point.
    """

    mixture: Mixture
    cost = 1.5

    def propose(
        self, evaluate: Evaluate, members: Members, beta: float, rng: np.random.Generator
    ) -> Proposal:
        new = evaluate(self.mixture.draw(len(members), rng), False)
        after, before = (
            m.log_density(beta) - self.mixture.log_density(m.points) for m in (new, members)
        )
        return Proposal(new, after - before)


@dataclass(frozen=True)
class Blend:
    """Each member crossed with a normal draw, by `angle` (Cotter et al., Stat. Sci. 28, 2013).

        z′ = z cos θ + ξ sin θ,    ξ ~ N(0, I),    ratio = (π(x′) / φ(z′)) / (π(x) / φ(z))

    The move leaves the standard normal φ unchanged, so only π's departure from it is tested.
    """

    normal: Normal
    angle: float
    cost = 1.0

    def propose(
        self, evaluate: Evaluate, members: Members, beta: float, rng: np.random.Generator
    ) -> Proposal:
        start = self.normal.whiten(members.points)
        angles = self.angle * rng.uniform(0.75, 1.25, len(members))
        end = np.cos(angles) * start + np.sin(angles) * rng.standard_normal(start.shape)
        new = evaluate(self.normal.colour(end), False)
        change = new.log_density(beta) - members.log_density(beta)
        return Proposal(new, change + 0.5 * (end * end - start * start).sum(0))


@dataclass(frozen=True)
class Differential:
    """A step along the difference of two `partners` (ter Braak, Stat. Comput. 16, 2006).

        x′ = x + γ (a − b),    ratio = π(x′) / π(x)

    γ is about `scale`. One step in ten has γ = 1, which carries a member from one mode to another.
    """

    partners: np.ndarray
    scale: float
    cost = 1.0

    def propose(
        self, evaluate: Evaluate, members: Members, beta: float, rng: np.random.Generator
    ) -> Proposal:
        count = len(members)
        first, second = rng.integers(self.partners.shape[1], size=(2, count))
        is_whole = rng.random(count) < 0.1
        sizes = np.where(is_whole, 1.0, self.scale * rng.lognormal(0, 0.4, count))
        step = sizes * (self.partners.take(first, axis=1) - self.partners.take(second, axis=1))
        new = evaluate(members.points + step, False)
        return Proposal(new, new.log_density(beta) - members.log_density(beta))


@dataclass(frozen=True)
class Hamiltonian:
    """`Blend` in `steps` turns, with the gradient correcting for the normal's error between them.

    This is split Hamiltonian Monte Carlo (Shahbaba et al., Stat. Comput. 24, 2014). With a momentum
    p ~ N(0, I), and the force F(z) = ∇ log π + z that the normal leaves out, each step is

        p += θ F(z) / 2;    (z, p) = (z cos θ + p sin θ, p cos θ − z sin θ);    p += θ F(z) / 2

    and the ratio is that of π(x) · exp(−|p|² / 2), at the end over the start.
    """

    normal: Normal
    angle: float
    steps: int

    @property
    def cost(self) -> float:
        return 1.0 + 1.7 * self.steps

    def propose(
        self, evaluate: Evaluate, members: Members, beta: float, rng: np.random.Generator
    ) -> Proposal:
        for new, log_ratio in self.trajectory(evaluate, members, beta, rng):  # noqa: B007
            pass
        return Proposal(new, log_ratio())

    def trajectory(
        self, evaluate: Evaluate, members: Members, beta: float, rng: np.random.Generator
    ) -> Iterator[tuple[Members, Callable[[], np.ndarray]]]:
        """The members after each step, and a function for their log ratio until the next step.

        It is a function because most callers need it only at the end.
        """
        count, factor = len(members), self.normal.factor
        angles = self.angle * rng.uniform(0.75, 1.25, count)
        if self.steps > 1:
            # A few take much shorter steps, so that none stays stuck where the density is stiff.
            angles *= np.minimum(rng.random(count) / 0.08, 1.0)
        cos, sin = np.cos(angles), np.sin(angles)
        white = self.normal.whiten(members.points)
        momentum = rng.standard_normal(white.shape)
        start = members.log_density(beta) - 0.5 * (momentum * momentum).sum(0)
        new = members if members.has_gradients else evaluate(members.points, True)
        kick = angles / 2 * (factor.T @ new.gradient(beta) + white)

        def log_ratio() -> np.ndarray:
            return new.log_density(beta) - 0.5 * (momentum * momentum).sum(0) - start

        for _ in range(self.steps):
            momentum += kick
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            new = evaluate(self.normal.colour(white), True)
            kick = angles / 2 * (factor.T @ new.gradient(beta) + white)
            momentum += kick
            yield new, log_ratio
