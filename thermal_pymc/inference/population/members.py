"""A population: points and their densities, one column a member."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_LOG_PRIOR, _LOG_LIKELIHOOD, _FIRST_POINT_ROW = range(3)


@dataclass(frozen=True)
class Members:
    """Points with their densities, and perhaps the gradients of those.

    All are rows of one `table`, so that selecting, sending or saving members is one operation on
    one array. The properties are views of it: the log prior and the log likelihood, a row each,
    then the points and the two gradients, `dimensions` rows each.
    """

    table: np.ndarray
    dimensions: int

    @classmethod
    def empty(cls, dimensions: int, count: int, gradients: bool) -> "Members":
        """Members whose values are still to be written, through the properties."""
        rows = _FIRST_POINT_ROW + dimensions * (3 if gradients else 1)
        return cls(np.empty((rows, count)), dimensions)

    @classmethod
    def joined(cls, parts: Sequence["Members"]) -> "Members":
        """All of `parts`, with gradients only if every part has them."""
        rows = min(len(part.table) for part in parts)
        return cls(np.hstack([part.table[:rows] for part in parts]), parts[0].dimensions)

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitem__(self, which: slice | np.ndarray) -> "Members":
        table = self.table[:, which] if isinstance(which, slice) else self.table.take(which, axis=1)
        return Members(table, self.dimensions)

    @property
    def log_prior(self) -> np.ndarray:
        return self.table[_LOG_PRIOR]

    @property
    def log_likelihood(self) -> np.ndarray:
        return self.table[_LOG_LIKELIHOOD]

    @property
    def points(self) -> np.ndarray:
        return self._vectors(0)

    @property
    def prior_gradient(self) -> np.ndarray:
        return self._vectors(1)

    @property
    def likelihood_gradient(self) -> np.ndarray:
        return self._vectors(2)

    @property
    def has_gradients(self) -> bool:
        return len(self.table) > _FIRST_POINT_ROW + self.dimensions

    def log_density(self, beta: float) -> np.ndarray:
        """log prior + β · log likelihood, shape (members,)."""
        return self.log_prior + beta * self.log_likelihood

    def gradient(self, beta: float) -> np.ndarray:
        """The gradient of `log_density`, shape (dimensions, members)."""
        return self.prior_gradient + beta * self.likelihood_gradient

    def replaced(self, where: np.ndarray, other: "Members") -> "Members":
        """These members, with those of `other` in their place `where` that is true."""
        rows = min(len(self.table), len(other.table))
        return Members(np.where(where, other.table[:rows], self.table[:rows]), self.dimensions)

    def _vectors(self, index: int) -> np.ndarray:
        start = _FIRST_POINT_ROW + index * self.dimensions
        return self.table[start : start + self.dimensions]


@dataclass(frozen=True)
class Trails:
    """The places at which each member was recorded as it moved.

    `table` has shape (members, draws, dimensions + 1), and the properties are views of it.
    """

    table: np.ndarray

    @classmethod
    def empty(cls, members: int, draws: int, dimensions: int) -> "Trails":
        return cls(np.empty((members, draws, dimensions + 1)))

    @property
    def points(self) -> np.ndarray:
        """Shape (members, draws, dimensions)."""
        return self.table[..., :-1]

    @property
    def log_density(self) -> np.ndarray:
        """Shape (members, draws)."""
        return self.table[..., -1]
