"""A population: points and their densities, one column a member."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Members:
    """The rows of `table`: log prior, log likelihood, the point, and any gradients of the two."""

    table: np.ndarray
    dimensions: int

    @classmethod
    def joined(cls, parts: Sequence["Members"]) -> "Members":
        rows = min(len(part.table) for part in parts)
        return cls(np.hstack([part.table[:rows] for part in parts]), parts[0].dimensions)

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitem__(self, which: slice | np.ndarray) -> "Members":
        table = self.table[:, which] if isinstance(which, slice) else self.table.take(which, axis=1)
        return Members(table, self.dimensions)

    @property
    def log_prior(self) -> np.ndarray:
        return self.table[0]

    @property
    def log_likelihood(self) -> np.ndarray:
        return self.table[1]

    @property
    def points(self) -> np.ndarray:
        return self.table[2 : 2 + self.dimensions]

    @property
    def has_gradients(self) -> bool:
        return len(self.table) > 2 + self.dimensions

    def log_density(self, beta: float) -> np.ndarray:
        """Of the posterior whose likelihood is inflated 1 / `beta` times."""
        return self.table[0] + beta * self.table[1]

    def gradient(self, beta: float) -> np.ndarray:
        of_prior, of_likelihood = self.table[2 + self.dimensions :].reshape(2, self.dimensions, -1)
        return of_prior + beta * of_likelihood

    def replaced(self, where: np.ndarray, other: "Members") -> "Members":
        rows = min(len(self.table), len(other.table))
        return Members(np.where(where, other.table[:rows], self.table[:rows]), self.dimensions)
