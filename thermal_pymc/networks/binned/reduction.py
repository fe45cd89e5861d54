"""How a dense trace is reduced to a few statistics, and where the model is read to give its own.

The statistics are the means of 32 *bins* of neighbouring readings, and then any `contrasts`. They
depend on no error term, so all campaigns of one prepared study have the same. A short trace is left
as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from thermal_pymc.networks.binned.contrasts import contrasts_for
from thermal_pymc.networks.binned.examples import Examples
from thermal_pymc.networks.binned.quadrature import Quadrature, at_every_reading, fitted_quadrature

MOST_UNBINNED, _BINS = 40, 32
_GROUP, _DEGREE = 6, 2  # the scatter is about a parabola through each six readings
_MOST_BEND = 0.02  # of the noise's variance, that the model's own curvature may add to a scatter
_MOST_SCALING = 4.0


@dataclass(frozen=True)
class Statistics:
    """All that the likelihood sees of a trace's readings.

    Attributes
    ----------
    summary : (statistics, readings)
        The bins' means, and then the contrasts.
    starts : (bins,)
        The first reading of each bin.
    groups : (groups, 6)
        Neighbours within a bin, over which the model is as good as a parabola. Their scatter about
        one shows the noise.
    """

    summary: sparse.csr_array
    starts: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True)
class Reduction:
    statistics: Statistics
    quadrature: Quadrature


def statistics_of(
    times: np.ndarray, noise: np.ndarray, is_per_reading: bool, examples: Sequence[Examples] = ()
) -> Statistics:
    """They keep what the readings tell of each model that has `examples`."""
    count = len(times)
    if count <= MOST_UNBINNED:
        return Statistics(sparse.eye_array(count, format="csr"), np.arange(count), _groups([0]))
    edges = np.r_[bin_starts(times), count]
    means = bin_means(edges, noise**-2.0 if is_per_reading else np.ones(count))
    if not is_per_reading:
        # A noise that is a share of each reading would tie a reading's weight to its own error.
        noise = np.repeat(np.sqrt(means @ noise**2), np.diff(edges))
    slopes = [each for model in examples for each in model.slopes]
    contrasts = contrasts_for(times, noise, means.toarray(), slopes)
    groups = _groups(edges)
    for model in (model for model in examples if len(model.traces)):
        bends = np.einsum("egi,gic->egc", model.traces[:, groups], off_parabola(times[groups]))
        groups = groups[np.mean(bends**2, (0, 2)) <= _MOST_BEND * noise[groups[:, 0]] ** 2]
    summary = sparse.vstack([means, sparse.csr_array(contrasts)], "csr")
    return Statistics(summary, edges[:-1], groups)


def reduction_of(
    statistics: Statistics,
    times: np.ndarray,
    values: np.ndarray,
    noise: np.ndarray,
    traces: np.ndarray,
    tolerance: float,
) -> Reduction:
    """With points that serve the model's `traces`, which are examples × readings."""
    summary = statistics.summary.toarray()
    # The model will fit the readings, so a trace matters at their size, whatever the priors' is.
    sizes = np.maximum(np.ptp(traces, axis=1, keepdims=True), np.ptp(values) / _MOST_SCALING)
    scaled = (traces - traces[:, :1]) * (np.ptp(values) + 1e-300) / (sizes + 1e-300)
    quadrature = fitted_quadrature(times, noise, summary, statistics.starts, scaled, tolerance)
    return Reduction(statistics, quadrature)


def exact_reduction(statistics: Statistics) -> Reduction:
    """With the model read at every reading."""
    return Reduction(statistics, at_every_reading(statistics.summary.toarray()))


def bin_starts(times: np.ndarray, bins: int = _BINS) -> np.ndarray:
    """Bins lengthen along a trace, since it bends most at its start.

    The way along it is measured half in readings and half in time, so that neither a burst of fast
    logging nor a slow tail takes all the bins. A gap counts for no more than one bin.
    """
    count, order = len(times), np.arange(bins)
    spacings = np.minimum(np.diff(times), np.ptp(times) / bins)
    elapsed = np.r_[0, np.cumsum(spacings)] / (spacings.sum() or 1.0)
    by_count = np.linspace(0, 1, count)
    shares = np.interp((order / bins) ** 1.5, (by_count + elapsed) / 2, by_count)
    least = min(count // bins, _GROUP)
    return least * order + ((count - least * bins) * shares + 1e-6).astype(int)


def bin_means(edges: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    """Bins × readings, in which each reading counts in proportion to its weight."""
    shares = weights / np.repeat(np.add.reduceat(weights, edges[:-1]), np.diff(edges))
    return sparse.csr_array((shares, np.arange(len(weights)), edges))


def off_parabola(times: np.ndarray) -> np.ndarray:
    """Groups × 6 × 3 of orthonormal weights that give zero for any parabola in groups × 6 times."""
    since = times - times[:, :1]
    powers = (since / np.maximum(since[:, -1:], 1e-300))[..., None] ** np.arange(_DEGREE + 1)
    return np.linalg.qr(powers, "complete")[0][..., _DEGREE + 1 :]


def apparent_noise(times: np.ndarray, values: np.ndarray) -> float:
    """The sd of the readings about local parabolas, without the tenth of them that bend most."""
    groups = _groups([0, len(times)])
    scatter = np.einsum("gi,gic->gc", values[groups], off_parabola(times[groups]))
    variances = np.sort(np.mean(scatter**2, 1))
    # Of normal noise, that leaves 0.8 of the variance.
    return float(np.sqrt(variances[: int(0.9 * len(variances))].mean() / 0.8))


def _groups(edges: Sequence[int] | np.ndarray) -> np.ndarray:
    firsts = [np.arange(start, stop - _GROUP + 1, _GROUP) for start, stop in pairwise(edges)]
    return np.concatenate([np.zeros(0, int), *firsts])[:, None] + np.arange(_GROUP)
