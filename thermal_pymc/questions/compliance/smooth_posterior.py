"""A posterior as a function of normal scores, which reaches beyond its furthest draws.

A few thousand draws say nothing directly of one chance in a million. So each unknown y in turn, or
its logarithm if it is positive, is described given those before it, x:

    y = a · (1, x, x²) + exp(b · (1, x)) Q(z),    z ~ N(0, 1)

The first term follows ridges, and the second lets one unknown set another's spread, as the size of
an error does. Q has the draws' own quantiles, and goes on with the slope of its outer part. A tail
that is heavier than a normal's thus stays so.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from thermal_pymc.inference.results.convergence import mean_error

# The scores at which Q is read from the draws. Its outer slope is that from the second to the last.
_KNOTS = np.array([0.4, 0.8, 1.2, 1.6, 2.0, 2.4])
_FURTHEST = 40.0
# A bend, or a change of spread, must be this many standard errors, since it will be extrapolated.
_SIGNIFICANT = 5.0
# They are held level beyond this many standard deviations of x, well past all the draws.
_FURTHEST_TREND = 5.0


@dataclass(frozen=True)
class _Conditional:
    """One unknown, in standard units: a, b, and Q at `scores`."""

    centre: np.ndarray
    spread: np.ndarray
    scores: np.ndarray
    quantiles: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, earlier: np.ndarray) -> "_Conditional":
        for_centre, for_spread = _terms(earlier)
        centre = _fitted(for_centre, values, always=1 + earlier.shape[1])
        residuals = values - for_centre @ centre
        spread = _fitted(for_spread, np.log(abs(residuals) + 0.05 * residuals.std() + 1e-12), 1)
        knots = np.r_[-_KNOTS[::-1], 0, _KNOTS]
        inner = np.quantile(residuals / np.exp(for_spread @ spread), ndtr(knots))
        further = (_FURTHEST - _KNOTS[-1]) / (_KNOTS[-1] - _KNOTS[1])
        lowest = inner[0] - further * (inner[len(_KNOTS) - 2] - inner[0])
        highest = inner[-1] + further * (inner[-1] - inner[1 - len(_KNOTS)])
        scores = np.r_[-_FURTHEST, knots, _FURTHEST]
        return cls(centre, spread, scores, np.r_[lowest, inner, highest])

    def at(self, scores: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        for_centre, for_spread = _terms(earlier)
        residuals = np.interp(scores, self.scores, self.quantiles)
        return for_centre @ self.centre + np.exp(for_spread @ self.spread) * residuals


class SmoothPosterior:
    """Fitted to `draws`, in their order. Its values stay within `bounds`.

    `effective_draws` is the least of any unknown, which says how well the fit is known.
    """

    def __init__(
        self, draws: Mapping[str, np.ndarray], bounds: Mapping[str, tuple[float, float]]
    ) -> None:
        self.names, self._bounds = list(draws), bounds
        self._is_logged = [bounds[name][0] >= 0 and draws[name].min() > 0 for name in draws]
        pairs = zip(draws.values(), self._is_logged, strict=True)
        table = np.array([np.log(each) if is_logged else each for each, is_logged in pairs]).T
        self._conditionals, self.effective_draws = [], np.inf
        if self.names:
            self._mean, self._sd = table.mean(0), np.maximum(table.std(0), 1e-300)
            table = (table - self._mean) / self._sd  # (draws, unknowns)
            self._conditionals = [_Conditional.of(y, table[:, :k]) for k, y in enumerate(table.T)]
            self.effective_draws = max(1e-9, *(mean_error(y[None]) for y in table.T)) ** -2

    def at(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """Each unknown at `scores`, shape (points, unknowns)."""
        table, values = np.empty_like(scores), {}
        for k, (name, conditional) in enumerate(zip(self.names, self._conditionals, strict=True)):
            table[:, k] = conditional.at(scores[:, k], table[:, :k])
            value = self._mean[k] + self._sd[k] * table[:, k]
            value = np.exp(value.clip(-200, 200)) if self._is_logged[k] else value
            values[name] = value.clip(*self._bounds[name])
        return values


def _terms(earlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(1, x, x²) and (1, x), from x of shape (points, earlier unknowns)."""
    ones, held = np.ones((len(earlier), 1)), earlier.clip(-_FURTHEST_TREND, _FURTHEST_TREND)
    return np.hstack([ones, earlier, held**2]), np.hstack([ones, held])


def _fitted(terms: np.ndarray, values: np.ndarray, always: int) -> np.ndarray:
    """Least squares on the first `always` of `terms`, and on those others that clearly matter."""
    inverse = np.linalg.pinv(terms)  # (terms, draws)
    coefficients = inverse @ values
    # These errors allow for a spread that differs between draws.
    errors = np.sqrt(inverse**2 @ (values - terms @ coefficients) ** 2)
    is_kept = (np.arange(len(errors)) < always) | (abs(coefficients) > _SIGNIFICANT * errors)
    coefficients = np.zeros(len(errors))
    coefficients[is_kept] = np.linalg.lstsq(terms[:, is_kept], values)[0]
    return coefficients
