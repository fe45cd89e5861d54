"""Which runs are held out together when a surrogate's error is measured."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

_MOST_CHECKED = 1000


class Split(NamedTuple):
    """One fold, as row numbers, in the order that scikit-learn's `cv` takes."""

    training: np.ndarray
    held_out: np.ndarray


@dataclass(frozen=True)
class Folds:
    """`groups` numbers each run's group of close neighbours, which no fold may divide.

    A run whose twin stays in the training set is predicted far better than a new point would be.
    The runs are in random order, with one of every group first, so any leading rows are a fair
    sample of the design.
    """

    groups: np.ndarray

    @cached_property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    @property
    def checked(self) -> int:
        """How many of the leading runs have their held-out error measured."""
        return min(len(self.groups), _MOST_CHECKED)

    @property
    def is_crowded(self) -> bool:
        """Whether so many runs share a group that the design is far denser in some places."""
        return self.group_count < 0.8 * len(self.groups)

    def weights(self, count: int) -> np.ndarray:
        """Weights of the first `count` runs that sum to one, and give each group an equal share."""
        groups = self.groups[:count]
        shares = 1 / np.bincount(groups)[groups]
        return shares / shares.sum()

    def splits(self, folds: int, count: int | None = None) -> list[Split]:
        """Up to `folds` splits, which between them hold out each of the first `count` runs once."""
        leading = self.groups[:count]
        labels = np.unique(leading)
        return [
            Split(
                training=np.flatnonzero(~np.isin(self.groups, chosen)),
                held_out=np.flatnonzero(np.isin(leading, chosen)),
            )
            for chosen in np.array_split(labels, min(folds, len(labels)))
        ]

    def among(self, rows: np.ndarray) -> "Folds":
        """The folds of a subset of the runs, numbered by their position in `rows`."""
        return Folds(self.groups[rows])
