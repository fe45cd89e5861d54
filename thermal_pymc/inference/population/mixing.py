"""Signs of whether local moves are renewing a population, or have left some of it stuck."""

import numpy as np

from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.mixture import Normal, two_humped


class Memory:
    """How much members remember of where they were when this was made."""

    def __init__(self, members: Members, with_likelihood: bool) -> None:
        self._with_likelihood = with_likelihood
        self._start = self._features(members)

    def correlation(self, members: Members) -> float:
        """The largest correlation between then and now, of any coordinate or the log likelihood."""
        return (self._start * self._features(members)).sum(1).max()

    def _features(self, members: Members) -> np.ndarray:
        if self._with_likelihood:
            return _unit_rows(np.vstack([members.log_likelihood, members.points]))
        return _unit_rows(members.points)


def has_strays(members: Members, normal: Normal) -> bool:
    """Whether some members lie where local moves, fitted to the rest, would leave them stuck.

    That is so if one in a hundred is far outside `normal`, or if any coordinate has two humps.
    """
    count = len(members)
    squared_distances = np.square(normal.whiten(members.points)).sum(0)
    is_far = squared_distances > 4 * np.median(squared_distances) + 25
    if np.count_nonzero(is_far) >= 0.01 * count:
        return True
    scores = _unit_rows(members.points) * np.sqrt(count)
    return bool(two_humped(scores, np.full(count, 1 / count)).min() < 2.2)


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows centred and scaled so that the sum of the products of two is their correlation."""
    centred = rows - rows.mean(1, keepdims=True)
    return centred / (np.sqrt((centred * centred).sum(1, keepdims=True)) + 1e-200)
