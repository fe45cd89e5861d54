"""Coordinates for each unknown in which conduction is nearly linear and the prior nearly normal.

Throughout, u is the coordinate, and `parameters` are a population's `mu` and `sigma`, in that
order. They may be arrays, which broadcast against u.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from scipy.special import ndtr

from thermal_pymc.inference.marginals import look_up, quantile_table
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.copula import score_of_normal
from thermal_pymc.networks.unknowns import Unknowns

_HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


class Coordinate(Protocol):
    def value(self, u: np.ndarray) -> np.ndarray:
        """The unknown itself, in its own unit."""

    def at_scores(self, scores: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        """`Prior.at_scores`, by the quickest way that this prior allows."""

    def score(self, u: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        """The normal score of the value at u."""

    def moments(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        """The mean and standard deviation of a normal that resembles the prior of u."""

    def log_prior(self, u: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        """The prior's log density over u."""


class Scored:
    """A fixed prior, with its normal score for u. It has no population, and no `parameters`."""

    def __init__(self, prior: Prior) -> None:
        self._table = quantile_table(prior, prior.lower)

    def value(self, u: np.ndarray) -> np.ndarray:
        return look_up(self._table, u)

    def at_scores(self, scores: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        return self.value(scores)

    def score(self, u: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        return u

    def moments(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        return 0.0, 1.0

    def log_prior(self, u: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        return -0.5 * u * u - _HALF_LOG_2PI


class Located:
    """A normal or log-normal, with u = log(value) if it is clearly positive, and else the value.

    Unlike a score, u names the same value whatever the population's parameters are.
    """

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        mu, sigma = dict(prior.stated or prior.parameters).values()
        is_log_normal = prior.dist == "LogNormal"
        self._is_logged_normal = not is_log_normal and mu > 3 * sigma
        self._is_logged = is_log_normal or self._is_logged_normal
        # The bounds are on whichever is normal: the value, or its logarithm.
        self._bounds = np.array([prior.lower, prior.upper])
        if is_log_normal:
            self._bounds = np.log(np.maximum(self._bounds, 1e-300))

    def value(self, u: np.ndarray) -> np.ndarray:
        return np.exp(u) if self._is_logged else u

    def at_scores(self, scores: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        return self._prior.at_scores(scores, parameters=parameters)

    def score(self, u: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        mu, sigma = parameters.values()
        x = np.exp(u) if self._is_logged_normal else u
        lower, upper = ((end - mu) / sigma if np.isfinite(end) else None for end in self._bounds)
        return score_of_normal((x - mu) / sigma, lower, upper)

    def moments(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        mu, sigma = parameters.values()
        if not self._is_logged_normal:
            return mu, sigma
        # To first order log x ~ N(log μ, σ / μ). The floor serves a population with μ near zero.
        level = np.maximum(mu, sigma)
        return np.log(level), sigma / level

    def log_prior(self, u: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        """p(u) = φ((x − μ) / σ) / (σ · kept) · dx/du, where x is the normal variable."""
        mu, sigma = parameters.values()
        x, log_jacobian = (np.exp(u), u) if self._is_logged_normal else (u, 0.0)
        low, high = self._bounds
        kept = ndtr((high - mu) / sigma) - ndtr((low - mu) / sigma)
        exponent = -0.5 * ((x - mu) / sigma) ** 2
        log_density = log_jacobian + exponent - np.log(sigma * kept) - _HALF_LOG_2PI
        return np.where((x > low) & (x < high), log_density, -np.inf)


@lru_cache(maxsize=1024)
def coordinate_of(prior: Prior) -> Coordinate:
    """The coordinate that suits `prior`. A bound that it presses on is smooth only in scores."""
    is_clear_of_bounds = prior.share_within(prior.lower, prior.upper) > 0.998
    if prior.hyper or (prior.dist in ("Normal", "LogNormal") and is_clear_of_bounds):
        return Located(prior)
    return Scored(prior)


def specimen_at(
    unknowns: Unknowns,
    own: Mapping[str, Prior],
    shared: Mapping[str, Any],
    scores: Mapping[str, Any],
) -> dict[str, np.ndarray]:
    """A new specimen's inputs, from the populations that `shared` describes.

    `scores` are independent standard normals, which are correlated here as the study states.
    """
    scores = unknowns.copula(own, shared).correlated(scores)
    return {
        name: coordinate_of(prior).at_scores(scores[name], unknowns.parameters(name, prior, shared))
        for name, prior in own.items()
    }
