"""Each input as a function of a standard-normal score, before and after it is measured.

`Prior.at_scores` defines the map. Samplers call it at millions of points, so it is tabulated here
once, and then interpolated.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numba
import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.copula import Copula
from thermal_pymc.study.correlations import Correlation, before_learning
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.measurement import Measurement, log_difference

FURTHEST_SCORE = 37.0  # the normal tail underflows just beyond
SCORES = np.linspace(-FURTHEST_SCORE, FURTHEST_SCORE, 7401)
_HUGE = 1e100  # stands for an infinite quantile


def inputs_at_scores(
    model: ForwardModel,
    experiment: Experiment,
    measured: Mapping[str, Measurement],
    prior_width: float = 1.0,
    correlations: Sequence[Correlation] = (),
) -> Callable[[np.ndarray], dict]:
    """A function from independent scores, shape (priors, points), to all the experiment's inputs.

    Each prior is stretched `prior_width` times, and updated by its measurement if it has one. An
    input that is correlated with a measured one is drawn given that one's value. Two measured
    inputs do not inform each other.
    """
    priors = experiment.priors
    measured_first = sorted(priors, key=lambda name: name not in measured)
    copula = Copula(measured_first, before_learning(correlations, priors))
    tables, prior_scores = {}, {}
    for name, prior in priors.items():
        # The model bounds its own inputs. Any other, such as a sensor's depth, has only its prior.
        least = model.inputs[name].lower if name in model.inputs else prior.lower
        tables[name] = quantile_table(prior, least, prior_width, measured.get(name))
        if name in measured and name in copula.names:
            unmeasured = quantile_table(prior, least, prior_width)
            distinct, first = np.unique(unmeasured, return_index=True)
            prior_scores[name] = np.interp(tables[name], distinct, SCORES[first])

    def at_scores(scores: np.ndarray) -> dict:
        rows = dict(zip(tables, scores, strict=True))
        given = {name: look_up(table, rows[name]) for name, table in prior_scores.items()}
        joint = copula.correlated(rows | copula.independent(given))
        rows |= {name: row for name, row in joint.items() if name not in given}
        return {**experiment.inputs, **{name: look_up(tables[name], rows[name]) for name in rows}}

    return at_scores


@lru_cache(maxsize=512)
def quantile_table(
    prior: Prior, least: float, width: float = 1.0, measurement: Measurement | None = None
) -> np.ndarray:
    """The input at each of `SCORES`, stretched `width` times about its mean but above `least`.

    x(z) = mean + width · (prior.at_scores(z) − mean)
    """
    if measurement is not None:
        return _updated(quantile_table(prior, least, width), measurement)
    mean = prior.mean
    # Cut the prior at the value that stretching takes to `least`, unless its own cut is higher.
    own_cut = prior.lower if prior.lower > least else -np.inf
    lower = max(own_cut, mean + (least - mean) / width)
    with np.errstate(all="ignore"):
        values = mean + width * (prior.at_scores(SCORES, (lower, prior.upper)) - mean)
    # A model may fail at the bound itself, as it does at a conductivity of zero.
    smallest = least + 1e-12 * (mean - least) if np.isfinite(least) else -_HUGE
    values = np.clip(np.nan_to_num(values, nan=smallest), smallest, _HUGE)
    # Rounding is evened out from the median outwards, so no error in a tail can reach the bulk.
    median = len(values) // 2
    values[median:] = np.maximum.accumulate(values[median:])
    values[median::-1] = np.minimum.accumulate(values[median::-1])
    return values


def look_up(table: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The values of a `quantile_table` at `scores` of any shape. It is level beyond its ends."""
    scores = np.asarray(scores, float)
    return _interpolated(table, scores.ravel()).reshape(scores.shape)


def _updated(table: np.ndarray, measurement: Measurement) -> np.ndarray:
    """The posterior's table, by Bayes' rule on cells that resolve the prior and the measurement.

    posterior mass of a cell ∝ (Φ(upper score) − Φ(lower score)) · p(measurement | its middle)
    """
    value, error = measurement.value, measurement.error
    reach = error.half_width(value) + 40 * error.noise(value)
    near = value + reach * np.linspace(-1, 1, 8001)
    distinct, first = np.unique(table, return_index=True)
    edges = np.union1d(distinct, near[(near > table[0]) & (near < table[-1])])  # (cells + 1,)
    scores = np.interp(edges, distinct, SCORES[first])

    # A cell's prior mass is the difference of its edges' smaller tails, unless it holds the median.
    tails = log_ndtr(-np.abs(scores))
    log_mass = log_difference(np.maximum(tails[1:], tails[:-1]), np.minimum(tails[1:], tails[:-1]))
    holds_median = scores[1:] * scores[:-1] < 0
    log_mass[holds_median] = np.log(np.diff(scores)[holds_median] / np.sqrt(2 * np.pi))
    log_mass += error.log_likelihood(value, (edges[1:] + edges[:-1]) / 2)

    # Each inner edge takes its new score from the smaller of the posterior's tails there.
    from_below = np.logaddexp.accumulate(log_mass)
    from_above = np.logaddexp.accumulate(log_mass[::-1])[::-1]
    log_total = from_below[-1]
    log_below = np.minimum(from_below[:-1] - log_total, 0)
    log_above = np.minimum(from_above[1:] - log_total, 0)
    new_scores = np.where(log_below < log_above, ndtri_exp(log_below), -ndtri_exp(log_above))
    return np.interp(SCORES, np.maximum.accumulate(new_scores), edges[1:-1])


@numba.njit(cache=True, nogil=True)
def _interpolated(table: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """`np.interp(scores, SCORES, table)`, without its search, since `SCORES` are evenly spaced."""
    values = np.empty(len(scores))
    last = len(table) - 1
    cells_per_score = last / (SCORES[-1] - SCORES[0])
    for i in range(len(scores)):
        if np.isnan(scores[i]):
            values[i] = np.nan
            continue
        place = min(max((scores[i] - SCORES[0]) * cells_per_score, 0.0), last)
        cell = min(int(place), last - 1)
        values[i] = table[cell] + (place - cell) * (table[cell + 1] - table[cell])
    return values
