"""Weighted sums of readings that keep what the means of bins would lose, as under a cycled load.

With J the model's slopes for a prior sd of each input, Σ the errors' covariance and S the
statistics, the posterior's precision is

    I + Jᵀ Σ⁻¹ J    from all the readings,    I + (S J)ᵀ (S Σ Sᵀ)⁻¹ S J    from the statistics.

Let v be the combination of inputs for which the two differ most. The one further statistic
Σ⁻¹ J v makes them agree there. Such *contrasts* are added until little is lost. Neither J nor Σ is
known beforehand, so that is asked of a few of each. A poor guess costs some information, and never
biases an answer: the likelihood is right for any S.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from thermal_pymc.networks.binned.processes import covariance_with_sums

_MOST_LOSS = 1.15  # the factor on any posterior variance, which is 7 % on its sd
# A test's first moments are where shutters and lags upset any model, and their quick misfit would
# set the errors of the whole trace. So more is given up before a contrast is added for them alone.
_MOST_LOSS_AT_THE_START = 3.0
# The errors that are tried: noise, and a drift of these multiples of its sd, lasting this share of
# the record. The more drift there is, the more the fast part of a trace tells beside the slow.
_DRIFTS, _DRIFT_TIME = (0.0, 1.0, 10.0), 0.1
_FEW, _MOST = 8, 24  # contrasts, for a few inputs and for many; the likelihood's cost is cubic


class _Trial(NamedTuple):
    """One guess at J, with one at Σ."""

    drift: float
    slopes: np.ndarray  # J, as readings × inputs
    pulls: np.ndarray  # Σ⁻¹ J
    precision: np.ndarray  # I + Jᵀ Σ⁻¹ J


def contrasts_for(
    times: np.ndarray, noise: np.ndarray, means: np.ndarray, slopes: Sequence[np.ndarray]
) -> np.ndarray:
    """Contrasts × readings, to go with the bins' `means`, which are bins × readings.

    Each of `slopes` is readings × inputs. Contrasts sum to zero in each bin, are orthogonal, and
    have the norm of the mean of all the readings, so that they too are in degrees.
    """
    length, level = _DRIFT_TIME * np.ptp(times), float(np.median(noise))
    contrasts = np.zeros((0, len(times)))
    if not (slopes and length):
        return contrasts
    trials = []
    for drift in level * np.array(_DRIFTS):
        for each in slopes:
            pulls = _solved(times, noise, drift, length, each)
            trials.append(_Trial(drift, each, pulls, np.eye(each.shape[1]) + each.T @ pulls))
    most = np.clip(2 * max(each.shape[1] for each in slopes), _FEW, _MOST)
    while len(contrasts) < most:
        summary = np.vstack([means, contrasts])
        white = (summary * noise**2) @ summary.T
        drifting = summary @ covariance_with_sums(times, times, summary.T, length)
        losses = [_loss(trial, summary, white + trial.drift**2 * drifting) for trial in trials]
        worst = int(np.argmax([loss for loss, _ in losses]))
        loss, combination = losses[worst]
        if loss < _MOST_LOSS:
            break
        whole = trials[worst].pulls @ combination
        new = whole - ((means != 0) @ whole) @ means
        new -= len(times) * (contrasts @ new) @ contrasts
        # Rounding can show a loss where the statistics already hold everything.
        if np.linalg.norm(new) < 1e-6 * np.linalg.norm(whole):
            break
        if not len(contrasts) and loss < _MOST_LOSS_AT_THE_START and _is_of_the_start(times, new):
            break
        contrasts = np.vstack([contrasts, new / np.linalg.norm(new) / len(times) ** 0.5])
    return contrasts


def _is_of_the_start(times: np.ndarray, contrast: np.ndarray) -> bool:
    """Whether four fifths of it lie in the first tenth of the record."""
    is_early = times - times[0] < 0.1 * np.ptp(times)
    return bool(np.sum(contrast[is_early] ** 2) > 0.8 * np.sum(contrast**2))


def _loss(trial: _Trial, summary: np.ndarray, covariance: np.ndarray) -> tuple[float, np.ndarray]:
    """The largest factor on a posterior variance, and the combination of inputs that has it."""
    seen = np.linalg.solve(np.linalg.cholesky(covariance), summary @ trial.slopes)
    # The singular values give (I + seenᵀ seen)^−½, even where forming that sum would lose the I.
    _, sizes, axes = np.linalg.svd(np.vstack([seen, np.eye(seen.shape[1])]), full_matrices=False)
    root = axes.T / sizes
    factors, combinations = np.linalg.eigh(root.T @ trial.precision @ root)
    return float(factors[-1]), root @ combinations[:, -1]


def _solved(
    times: np.ndarray, noise: np.ndarray, drift: float, length: float, columns: np.ndarray
) -> np.ndarray:
    """Σ⁻¹ `columns`, where Σ = D + K is white noise and an exponentially correlated drift.

    The drift is a Markov process, so K⁻¹ is tridiagonal, and Σ⁻¹ = D⁻¹ − D⁻¹ (K⁻¹ + D⁻¹)⁻¹ D⁻¹.
    """
    precision = noise[:, None] ** -2.0
    if not drift:
        return precision * columns
    steps = np.maximum(np.diff(times) / length, 1e-8)
    kept, fresh = np.exp(-steps), -np.expm1(-2 * steps) * drift**2
    diagonal = np.r_[drift**-2, 1 / fresh] + np.r_[kept**2 / fresh, 0] + precision[:, 0]
    bands = np.array([np.r_[0, -kept / fresh], diagonal])
    return precision * (columns - linalg.solveh_banded(bands, precision * columns))
