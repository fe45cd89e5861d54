"""Importance draws of a campaign, with their weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thermal_pymc.inference.estimate import Estimate
from thermal_pymc.inference.population.weights import mean_weight, normalised


@dataclass(frozen=True)
class Weighted:
    """Importance draws: their coordinates, each experiment's log likelihood, and `own` inputs by
    experiment. `log_rest` is the rest of each log weight."""

    points: np.ndarray
    logs: np.ndarray
    log_rest: np.ndarray
    own: dict[str, np.ndarray]
    inner_variance: np.ndarray
    failures: int

    @cached_property
    def log_weights(self) -> np.ndarray:
        return np.fmax(self.log_rest + self.logs.sum(1), -1e300)

    @property
    def weights(self) -> np.ndarray:
        return normalised(self.log_weights)[0]

    @property
    def ess(self) -> float:
        return float(1 / np.square(self.weights).sum()) if self.log_weights.max() > -1e299 else 0.0

    @property
    def evidence(self) -> Estimate:
        count = len(self.points)
        return mean_weight(float(normalised(self.log_weights)[1]), count / max(self.ess, 1), count)

    @classmethod
    def joined(cls, parts: list["Weighted"]) -> "Weighted":
        def join(name: str) -> np.ndarray:
            return np.concatenate([getattr(part, name) for part in parts])

        own = {name: np.concatenate([part.own[name] for part in parts]) for name in parts[0].own}
        arrays = join("points"), join("logs"), join("log_rest")
        return cls(*arrays, own, join("inner_variance"), sum(part.failures for part in parts))
