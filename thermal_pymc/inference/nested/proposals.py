"""What the shared unknowns are drawn from. Points here are coordinates × draws."""

import numpy as np
from scipy.special import logsumexp

from thermal_pymc.inference.population.mixture import Mixture, Normal, fit_mixture
from thermal_pymc.inference.population.weights import largest_step, normalised

FREEDOM = 12.0


class Proposals:
    """A mixture that may be refitted, and each earlier form of it that has made draws.

    Attributes
    ----------
    latest
        The one that makes the next draws.
    is_pieced
        Whether it has parts that a refit would lose.
    """

    def __init__(self, first: Mixture, rng: np.random.Generator, is_pieced: bool = False) -> None:
        self.latest, self._rng, self.is_pieced = first, rng, is_pieced
        self._used: list[tuple[Mixture, int]] = []  # with how many draws each has made

    def draw(self, count: int) -> np.ndarray:
        # A mixture is listed once, since its density is needed at every draw.
        is_same = self._used and self._used[-1][0] is self.latest
        self._used.append((self.latest, count + (self._used.pop()[1] if is_same else 0)))
        return self.latest.draw(count, self._rng)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Of all the draws together, so that a later mixture can tame an earlier one's outlier
        (Cornuet, Marin, Mira and Robert, Scand. J. Stat. 39, 2012)."""
        logs = [np.log(count) + each.log_density(points) for each, count in self._used]
        return logsumexp(logs, axis=0) - np.log(sum(count for _, count in self._used))

    def forget_draws(self) -> None:
        self._used = []

    def refit(self, points: np.ndarray, logs: np.ndarray) -> bool:
        """To the log weights, flattened if few would carry them. Says whether they needed none."""
        logs = np.maximum(logs - logs.max(), -1e4)
        power = largest_step(logs, 1.0, max(len(logs) / (12.0 * len(points) + 60), 2))
        weights = normalised(power * logs)[0]
        normal = Normal.of(points, weights)
        components, shares = [normal], np.ones(1)
        if power > 0.5 and 1 / (weights @ weights) < 0.6 * len(logs):
            halves = (np.arange(first, len(logs), 2) for first in (0, 1))
            picks = (self._rng.choice(half, 1000, p=normalised(logs[half])[0]) for half in halves)
            mixture = fit_mixture(*(points[:, pick] for pick in picks))
            components, shares = [*mixture.components, normal], np.r_[0.7 * mixture.weights, 0.3]
        # A wide component keeps the weights bounded where the others fall short.
        wide = Normal(normal.mean, 1.6 * normal.factor)
        self.latest = Mixture([*components, wide], np.r_[0.88 * shares, 0.12], FREEDOM)
        return power == 1 and 1 / (weights @ weights) > 0.3 * len(logs)
