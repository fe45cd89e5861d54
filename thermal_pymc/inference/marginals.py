"""Each input as a function of a standard-normal score, before and after it is measured."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numba
import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from thermal_pymc.models.interface import ForwardModel, InputSpec
from thermal_pymc.models.priors import Prior
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.measurement import Measurement, log_difference

_DEPTH = InputSpec("m", 0.0)
FURTHEST_SCORE = 37.0  # the normal tail underflows just beyond
SCORES = np.linspace(-FURTHEST_SCORE, FURTHEST_SCORE, 7401)


def inputs_at_scores(
    model: ForwardModel,
    experiment: Experiment,
    measured: Mapping[str, Measurement],
    prior_width: float = 1.0,
) -> Callable[[np.ndarray], dict]:
    """A function from scores, one row for each prior, to all of the experiment's inputs."""
    tables = {
        name: quantile_table(
            prior, model.inputs.get(name, _DEPTH).lower, prior_width, measured.get(name)
        )
        for name, prior in experiment.priors.items()
    }

    def at_scores(scores: np.ndarray) -> dict:
        drawn = dict(zip(tables, map(_look_up, tables.values(), scores), strict=True))
        return {**experiment.inputs, **drawn}

    return at_scores


@lru_cache(maxsize=512)
def quantile_table(
    prior: Prior, least: float, width: float = 1.0, measurement: Measurement | None = None
) -> np.ndarray:
    """The input at each of `SCORES`, stretched `width` times about its mean but above `least`."""
    if measurement is not None:
        return _updated(quantile_table(prior, least, width), measurement)
    mean = prior.mean
    own_cut = prior.lower if prior.lower > least else -np.inf
    lower = max(own_cut, mean + (least - mean) / width)
    with np.errstate(all="ignore"):
        values = mean + width * (prior.at_scores(SCORES, (lower, prior.upper)) - mean)
    smallest = least + 1e-12 * (mean - least) if np.isfinite(least) else -1e100
    return np.maximum.accumulate(np.clip(np.nan_to_num(values, nan=smallest), smallest, 1e100))


def _updated(table: np.ndarray, measurement: Measurement) -> np.ndarray:
    """Bayes' rule in one dimension, on cells that resolve both the prior and the measurement."""
    value, error = measurement.value, measurement.error
    near = value + (error.half_width(value) + 40 * error.noise(value)) * np.linspace(-1, 1, 8001)
    distinct, first = np.unique(table, return_index=True)
    edges = np.union1d(distinct, near[(near > table[0]) & (near < table[-1])])
    scores = np.interp(edges, distinct, SCORES[first])
    tails = log_ndtr(-np.abs(scores))
    mass = log_difference(np.maximum(tails[1:], tails[:-1]), np.minimum(tails[1:], tails[:-1]))
    straddles = scores[1:] * scores[:-1] < 0
    mass[straddles] = np.log(np.diff(scores)[straddles] / np.sqrt(2 * np.pi))
    mass += error.log_likelihood(value, (edges[1:] + edges[:-1]) / 2)
    below = np.logaddexp.accumulate(mass)
    above = np.logaddexp.accumulate(mass[::-1])[::-1]
    below, above = (np.minimum(tail - below[-1], 0) for tail in (below[:-1], above[1:]))
    updated = np.where(below < above, ndtri_exp(below), -ndtri_exp(above))
    return np.interp(SCORES, np.maximum.accumulate(updated), edges[1:-1])


@numba.njit(cache=True, nogil=True)
def _look_up(table: np.ndarray, scores: np.ndarray) -> np.ndarray:
    values = np.empty(len(scores))
    last = len(table) - 1
    for i in range(len(scores)):
        place = min(max((scores[i] - SCORES[0]) * (last / (SCORES[-1] - SCORES[0])), 0.0), last)
        cell = min(int(place), last - 1)
        values[i] = table[cell] + (place - cell) * (table[cell + 1] - table[cell])
    return values
