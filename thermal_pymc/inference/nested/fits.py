"""A campaign's posterior as least squares, with its error terms and populations held fixed."""

from collections.abc import Callable, Sequence

import numpy as np

from thermal_pymc.inference.nested.specimens import Shared, Specimens
from thermal_pymc.inference.population.mixture import Normal

# Differences cost a solve of every experiment for each coordinate, so the cost is quadratic.
_MOST_OWN = 24


class OwnFit:
    """A problem for each member of a block: its own inputs, given the shared unknowns `at`.

    Its scores e are independent under the prior: the own coordinates are μ + S L e.
    """

    def __init__(self, specimens: Specimens, at: Shared) -> None:
        self.specimens, self._at = specimens, at
        [self._mean], [self._sd] = specimens.prior(at)
        factor = specimens.correlation_factor(at)
        self._factor = factor.reshape(factor.shape[-2:])
        [precisions] = specimens.precisions(at).matrices
        values, axes = np.linalg.eigh(precisions)
        self._whitener = np.sqrt(values.clip(0))[..., None] * axes.swapaxes(-1, -2)

    @property
    def centre(self) -> np.ndarray:
        """Members × own, of the scores about which the sampler draws."""
        return ((self.specimens.centre - self._mean) / self._sd) @ np.linalg.inv(self._factor).T

    def own_at(self, scores: np.ndarray) -> np.ndarray:
        return self._mean + self._sd * (scores @ self._factor.T)

    def misses(self, shared: Shared, scores: np.ndarray) -> np.ndarray:
        """Σ^(−1/2) · (observed − model), as points × members × bins."""
        misses = self.specimens.residuals(shared.values, self.own_at(scores))
        shaped = misses.reshape(len(scores), *self._whitener.shape[:-1], 1)
        return (self._whitener @ shaped).reshape(misses.shape)

    def residuals(self, scores: np.ndarray) -> np.ndarray:
        return np.concatenate([scores, self.misses(self._at, scores)], axis=-1)


class SharedFit:
    """One problem: the shared inputs in `columns`, then the specimens' own if there are few.

    The other shared unknowns stay at `point`. `prior` has the means and widths of them all.
    """

    def __init__(
        self,
        blocks: Sequence[Specimens],
        shared_at: Callable[[np.ndarray], Shared],
        point: np.ndarray,
        columns: list[int],
        prior: tuple[np.ndarray, np.ndarray],
    ) -> None:
        self._shared_at, self._point, self._columns = shared_at, point, columns
        self._means, self._widths = (each[columns] for each in prior)
        self._blocks = [OwnFit(each, shared_at(point[None])) for each in blocks]
        sizes = [each.centre.size for each in blocks]
        self._frees_own = sum(sizes) <= _MOST_OWN
        self._ends = len(columns) + np.cumsum([0, *sizes])
        self.size = int(self._ends[-1]) if self._frees_own else len(columns)

    def points(self, scores: np.ndarray) -> np.ndarray:
        """Points × the coordinates of every shared unknown."""
        points = np.tile(self._point, (len(scores), 1))
        points[:, self._columns] = self._means + self._widths * scores[:, 0, : len(self._columns)]
        return points

    def normals(self, scores: np.ndarray, covariances: np.ndarray, others: Normal) -> list[Normal]:
        """Over every shared unknown, from `covariances` of the scores about each of `scores`.

        The unknowns that the fit holds fixed are independent of those, and spread as in `others`.
        """
        columns, rest = self._columns, others.factor @ others.factor.T
        rest[columns], rest[:, columns] = 0.0, 0.0
        scales, normals = np.outer(self._widths, self._widths), []
        for point, covariance in zip(self.points(scores), covariances, strict=True):
            whole = rest.copy()
            whole[np.ix_(columns, columns)] = covariance[: len(columns), : len(columns)] * scales
            whole += 1e-12 * np.diag(np.diag(whole))  # against rounding, across a thin ridge
            normals.append(Normal(point[:, None], np.linalg.cholesky(whole)))
        return normals

    def centres(self, scores: np.ndarray) -> list[np.ndarray]:
        """For each block, points × members × own coordinates."""
        pairs = zip(self._blocks, self._own_scores(scores), strict=True)
        return [block.own_at(own) for block, own in pairs]

    def scores(self, point: np.ndarray) -> np.ndarray:
        """1 × 1 × size, at a `point` of the shared unknowns with each specimen at its centre."""
        shared = (point[self._columns] - self._means) / self._widths
        own = (block.centre.ravel() for block in self._blocks)
        return np.concatenate([shared, *own])[None, None, : self.size]

    def residuals(self, scores: np.ndarray) -> np.ndarray:
        shared = self._shared_at(self.points(scores))
        pairs = zip(self._blocks, self._own_scores(scores), strict=True)
        misses = (block.misses(shared, own).reshape(len(scores), 1, -1) for block, own in pairs)
        return np.concatenate([scores, *misses], axis=-1)

    def _own_scores(self, scores: np.ndarray) -> list[np.ndarray]:
        centres = [block.centre + np.zeros((len(scores), 1, 1)) for block in self._blocks]
        if not self._frees_own:
            return centres
        spans = zip(self._ends, self._ends[1:], centres, strict=False)
        return [scores[:, 0, start:end].reshape(centre.shape) for start, end, centre in spans]
