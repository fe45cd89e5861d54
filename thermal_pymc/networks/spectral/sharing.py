"""How much of an error different experiments have in common (Kennedy and O'Hagan, 2001).

An error is the sum of three parts: one that all experiments share, a Gaussian process in the test
settings x, and one that is each experiment's own. With `shares` s that sum to one, the errors of
experiments i and j have the correlation

    Cᵢⱼ = s_common + s_smooth exp(−|xᵢ − xⱼ|² / 2) + s_own δᵢⱼ

The shares are sampled, so an exact likelihood would factorise C at every draw. Instead one fixed
orthogonal matrix R, the rotation, makes R C Rᵀ nearly diagonal whatever the shares are:

- Its first row takes the experiments' mean. All of the common part falls there.
- Its other rows are contrasts, whose entries sum to zero. Among such rows they are the eigenvectors
  of the smooth part, so that part correlates no two of them.
- The own part is the identity, which any rotation leaves as it is.

All that remains off the diagonal is the smooth part's covariance between the mean and each
contrast. The likelihood neglects it, and takes the rotated errors as independent.
"""

from typing import Any

import numpy as np
from scipy.linalg import helmert
from scipy.spatial.distance import cdist

# The shares of an error that is wholly one part.
COMMON, SMOOTH, OWN = np.eye(3)
# This much of an own part is always added, since without any C may be singular.
_JITTER = 1e-9


class Sharing:
    """The correlation between experiments whose `settings` are experiments × settings, within ±1.

    `rotation` is R, as rotated errors × experiments.
    """

    def __init__(self, settings: np.ndarray) -> None:
        self._settings, count = settings, len(settings)
        common, smooth, _ = _kernels(settings, settings)
        # Parts × experiments × experiments. Weighted by the shares, they sum to C.
        self._correlations = np.array([common, smooth, np.eye(count)])

        mean = np.full(count, count**-0.5)
        # Helmert's matrix is one orthonormal set of contrasts, (experiments − 1) × experiments.
        contrasts = helmert(count)
        _, eigenvectors = np.linalg.eigh(contrasts @ smooth @ contrasts.T)
        self.rotation = np.vstack([mean, eigenvectors.T @ contrasts])

        # Parts × rotated errors: the diagonal of R K Rᵀ for each part's matrix K.
        diagonals = np.einsum(
            "ij,pjk,ik->pi", self.rotation, self._correlations, self.rotation, optimize=True
        )
        # Rounding can leave a variance of zero slightly negative.
        self._rotated_variances = np.maximum(diagonals, 0)

    def variances(self, shares: Any) -> Any:
        """The variance of each rotated error, if a single experiment's error has a variance of one.

        This is the diagonal of R C Rᵀ. The three `shares` may be numbers or a graph.
        """
        return (shares[:, None] * self._rotated_variances).sum(0) + _JITTER

    def carry(self, shares: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, float]:
        """Weights that predict a new experiment's error from these, and the sd that is left.

        With c the correlation of each experiment with one whose settings are `new`, conditioning a
        normal distribution gives

            weights = C⁻¹ c,    sd = √(1 − cᵀ C⁻¹ c)

        The weights apply to the experiments' errors before any rotation.
        """
        among = np.tensordot(shares + _JITTER * OWN, self._correlations, 1)
        with_new = shares @ _kernels(self._settings, new[None])[..., 0]
        weights = np.linalg.solve(among, with_new)
        return weights, np.sqrt(max(1 - weights @ with_new, 0.0))


def _kernels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each part's correlation between distinct experiments, as parts × `first` × `second`.

    The smooth part's length scale is one, which is half the settings' range. The own part is zero
    even where two experiments have the same settings.
    """
    ones = np.ones((len(first), len(second)))
    zeros = np.zeros_like(ones)
    has_settings = first.shape[1] > 0
    distance = cdist(first, second) if has_settings else zeros
    return np.array([ones, np.exp(-(distance**2) / 2), zeros])
