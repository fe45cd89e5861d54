"""Coordinates for each unknown in which conduction is nearly linear and the prior nearly normal."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from thermal_pymc.inference.marginals import SCORES, quantile_table
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.campaign.unknowns import Unknowns

_HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


class Scored:
    """A fixed prior by its normal score. `parameters` are those of a population, unused here."""

    def __init__(self, prior: Prior) -> None:
        self._table = quantile_table(prior, prior.lower)

    def value(self, u: np.ndarray) -> np.ndarray:
        return np.interp(u, SCORES, self._table)

    def at_scores(self, scores: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        return np.interp(scores, SCORES, self._table)

    def moments(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        """Of a normal that resembles the prior in this coordinate."""
        return 0.0, 1.0

    def log_prior(self, u: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        return -0.5 * u * u - _HALF_LOG_2PI


class Located(Scored):
    """A normal or log-normal, by its logarithm if it is positive."""

    def __init__(self, prior: Prior) -> None:
        mu, sigma = dict(prior.stated or prior.parameters).values()
        self._is_log_normal = prior.dist == "LogNormal"
        self._is_logged = self._is_log_normal or mu > 3 * sigma
        self._bounds = np.array([prior.lower, prior.upper])
        if self._is_log_normal:
            self._bounds = np.log(np.maximum(self._bounds, 1e-300))

    def value(self, u: np.ndarray) -> np.ndarray:
        return np.exp(u) if self._is_logged else u

    def at_scores(self, scores: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        mu, sigma = parameters.values()
        below, above = ndtr((self._bounds[0] - mu) / sigma), ndtr((mu - self._bounds[1]) / sigma)
        tail = np.where(scores < 0, below, above) + (1 - below - above) * ndtr(-np.abs(scores))
        values = mu + sigma * np.where(scores < 0, 1, -1) * ndtri(tail)
        return np.exp(values) if self._is_log_normal else values

    def moments(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        mu, sigma = parameters.values()
        if self._is_log_normal or not self._is_logged:
            return mu, sigma
        return np.log(np.maximum(mu, sigma)), sigma / np.maximum(mu, sigma)

    def log_prior(self, u: np.ndarray, parameters: Mapping[str, Any]) -> np.ndarray:
        mu, sigma = parameters.values()
        x, stretch = (np.exp(u), u) if self._is_logged and not self._is_log_normal else (u, 0.0)
        low, high = self._bounds
        kept = ndtr((high - mu) / sigma) - ndtr((low - mu) / sigma)
        density = stretch - 0.5 * ((x - mu) / sigma) ** 2 - np.log(sigma * kept) - _HALF_LOG_2PI
        return np.where((x > low) & (x < high), density, -np.inf)


@lru_cache(maxsize=1024)
def coordinate_of(prior: Prior) -> Scored:
    """A bound that the prior presses against is smooth only in scores."""
    is_free = prior.share_within(prior.lower, prior.upper) > 0.998
    is_located = prior.hyper or (prior.dist in ("Normal", "LogNormal") and is_free)
    return Located(prior) if is_located else Scored(prior)


def specimen_at(
    unknowns: Unknowns,
    own: Mapping[str, Prior],
    shared: Mapping[str, Any],
    scores: Mapping[str, Any],
) -> dict[str, np.ndarray]:
    """A new specimen's inputs at normal `scores`, from the populations that `shared` describes."""
    return {
        name: coordinate_of(prior).at_scores(scores[name], unknowns.parameters(name, prior, shared))
        for name, prior in own.items()
    }
