"""A Gaussian copula: each input keeps its own prior, and their normal scores are correlated.

An input x with the distribution function F has the score z = Φ⁻¹(F(x)). A specimen's scores are

    z = L e,    L Lᵀ = C

where C is the matrix of correlations and the e are independent standard normals. Few inputs are
correlated, so the algebra is written entry by entry. An entry may then be a number, an array of
draws or a graph, and `library` is NumPy or `pytensor.tensor` to suit.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import special

# A learnt correlation may round to one, which would leave a score no variance of its own.
_LEAST_VARIANCE = 1e-10
# A difference of probabilities is rounding below this share of them.
ROUNDING = 1e-15
_LEAST_TAIL = 1e-200  # a score of 30, beyond which its derivative would overflow


class Copula:
    """The `correlations` of pairs of names. A pair that is not listed has none.

    Attributes
    ----------
    names
        Those of `order` that are in some pair. It is false if there are none.
    """

    def __init__(
        self, order: Iterable[str], correlations: Mapping[tuple[str, str], Any], library: Any = np
    ) -> None:
        self.names = [name for name in order if any(name in pair for pair in correlations)]
        self._library = library
        matrix = {frozenset(pair): value for pair, value in correlations.items()}
        # Cholesky's recursion. `_rows[i][j]` is Lᵢⱼ for j before i, with the zeros left out.
        self._rows: dict[str, dict[str, Any]] = {}
        self._diagonal: dict[str, Any] = {}
        for name in self.names:
            row: dict[str, Any] = {}
            for earlier, its_row in self._rows.items():
                overlap = [row[each] * its_row[each] for each in row if each in its_row]
                if (pair := frozenset((name, earlier))) in matrix or overlap:
                    row[earlier] = (matrix.get(pair, 0.0) - sum(overlap)) / self._diagonal[earlier]
            left = np.float64(1) - sum(entry**2 for entry in row.values())
            self._rows[name] = row
            self._diagonal[name] = library.sqrt(library.maximum(left, _LEAST_VARIANCE))

    def __bool__(self) -> bool:
        return bool(self.names)

    def follows_others(self, name: str) -> bool:
        """Whether its score depends on those before it in `names`."""
        return bool(self._rows.get(name))

    def conditional(self, name: str, independent: Mapping[str, Any]) -> tuple[Any, Any]:
        """The mean and sd of its score z, given the `independent` e of the names before it."""
        mean = sum(entry * independent[each] for each, entry in self._rows[name].items())
        return mean, self._diagonal[name]

    def correlated(self, independent: Mapping[str, Any]) -> dict[str, Any]:
        """z from e. Any that is in no pair stays as it is."""
        scores = dict(independent)
        for name in self.names:
            mean, sd = self.conditional(name, independent)
            scores[name] = mean + sd * independent[name]
        return scores

    def independent(self, scores: Mapping[str, Any]) -> dict[str, Any]:
        """The inverse of `correlated`. It serves for the first few of `names` alone, too."""
        independent = dict(scores)
        for name in (name for name in self.names if name in scores):
            mean, sd = self.conditional(name, independent)
            independent[name] = (scores[name] - mean) / sd
        return independent

    def log_density(self, scores: Mapping[str, Any]) -> Any:
        """The joint density over the product of each one's own: ½ (zᵀz − eᵀe) − log |L|."""
        independent = self.independent(scores)
        return sum(
            0.5 * (scores[name] ** 2 - independent[name] ** 2)
            - self._library.log(self._diagonal[name])
            for name in self.names
            if self.follows_others(name)
        )

    def factor(self, order: list[str]) -> np.ndarray:
        """L as (..., order, order), from numbers or arrays of shape (...)."""
        shape = np.broadcast_shapes(*map(np.shape, self._diagonal.values()))
        factor = np.tile(np.eye(len(order)), (*shape, 1, 1))
        for name, row in self._rows.items():
            for other, entry in (*row.items(), (name, self._diagonal[name])):
                factor[..., order.index(name), order.index(other)] = entry
        return factor


def score_of_normal(standard: Any, lower: Any, upper: Any, library: Any = np) -> Any:
    """The score of a `standard` normal value, once that normal is cut at `lower` and `upper`.

    A bound that does not cut it is None.
    """
    if lower is None and upper is None:
        return standard
    erfc = special.erfc if library is np else library.erfc

    def kept_below(value: Any, bound: Any) -> Any:
        whole = 0.5 * erfc(value * -np.sqrt(0.5))
        if bound is None:
            return library.maximum(whole, _LEAST_TAIL)
        cut = 0.5 * erfc(bound * -np.sqrt(0.5))
        return library.maximum(whole - cut, ROUNDING * cut + _LEAST_TAIL)

    above = kept_below(-standard, None if upper is None else -upper)
    return score_of_tails(kept_below(standard, lower), above, library)


def score_of_tails(below: Any, above: Any, library: Any = np) -> Any:
    """Φ⁻¹(below / (below + above)), from whichever tail is smaller, since that keeps its digits."""
    erfcinv = special.erfcinv if library is np else library.erfcinv
    is_lower = below < above
    tail = library.where(is_lower, below, above) / (below + above)
    distance = np.sqrt(2.0) * erfcinv(2 * tail)
    return library.where(is_lower, -distance, distance)
