"""Bands that do not cover the very readings that they were fitted to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.questions.calibration.checks.doubt import FALSE_ALARMS, Doubt, in_unit
from thermal_pymc.questions.calibration.checks.fits import TraceFit, rms
from thermal_pymc.questions.calibration.checks.misfit import ALLOW_ERROR, ORDINARY, has_discrepancy

# Bands are too narrow if they hold under this much of the share that they should, and grossly so
# under the second.
_TOO_FEW, _FAR_TOO_FEW = 0.75, 0.5
# With no discrepancy to carry it, even this share of the rise is missing from a prediction.
_NEGLIGIBLE = 0.001


class _Cover(NamedTuple):
    """How the bands of `fits` hold their readings.

    Attributes
    ----------
    share
        Of the readings, that lie within.
    squares, freedom
        If the bands are right, `squares` is about χ² with that much `freedom`.
    """

    fits: Sequence[TraceFit]
    share: float
    squares: float
    freedom: float


def of_coverage(campaign: Campaign, fits: Sequence[TraceFit]) -> list[Doubt]:
    """Each trace is judged, and so are all together, since each may be too short to tell."""
    level = campaign.study.level
    covers = [_cover(fit, level) for fit in fits]
    covers += [_pooled(covers)] if len(covers) > 1 else []
    short = [
        cover
        for cover in covers
        if cover.share < _TOO_FEW * level
        and chdtrc(cover.freedom, cover.squares) < FALSE_ALARMS / len(covers)
    ]
    if not short:
        return []

    def is_gross(cover: _Cover) -> bool:
        least = ORDINARY if has_discrepancy(campaign) else _NEGLIGIBLE
        matters = any(fit.unexplained > least * fit.rise for fit in cover.fits)
        return cover.share < _FAR_TOO_FEW * level and matters

    worst = max(short, key=lambda cover: (is_gross(cover), -cover.share))
    trace = max(worst.fits, key=lambda fit: rms(_scores(fit)))
    which = f"of {trace.label}" if len(worst.fits) == 1 else f"(the worst are of {trace.label})"
    miss = rms(trace.observed - trace.predicted)
    finding = (
        f"the {level:.0%} bands cover only {worst.share:.0%} of the fitted readings {which}, which "
        f"are {in_unit(miss, campaign.study.temperature_unit, 2)} RMS from the bands' centre, or "
        f"{miss / trace.rise:.2%} of the rise"
    )
    remedy = "The intervals are too narrow. Check that the sensor's `sigma` is not understated."
    remedy += "" if has_discrepancy(campaign) else f" {ALLOW_ERROR}"
    return [Doubt("coverage", finding, remedy, is_gross(worst))]


def _scores(fit: TraceFit) -> np.ndarray:
    return (fit.observed - fit.predicted) / np.maximum(fit.predicted_sd, 1e-12 * fit.rise)


def _cover(fit: TraceFit, level: float) -> _Cover:
    scores = _scores(fit)
    share, freedom = np.mean(np.abs(scores) <= ndtri((1 + level) / 2)), _independent_count(scores)
    return _Cover([fit], float(share), freedom * rms(scores) ** 2, freedom)


def _pooled(covers: Sequence[_Cover]) -> _Cover:
    fits = [fit for cover in covers for fit in cover.fits]
    share = np.average([cover.share for cover in covers], weights=[len(f.times) for f in fits])
    squares, freedom = np.sum([(cover.squares, cover.freedom) for cover in covers], axis=0)
    return _Cover(fits, float(share), squares, freedom)


def _independent_count(scores: np.ndarray) -> float:
    """How many independent scores would give as steady a mean square: n / Σ ρ², over all lags.

    ρ is taken about zero, and the factor of 2/3 makes a constant error count once.
    """
    count = len(scores)
    power = np.abs(np.fft.rfft(scores, 2 * count)) ** 2
    covariances = np.fft.irfft(power)  # at every lag, of either sign
    if not covariances[0] > 0:
        return 1.0
    return max(2 / 3 * count / float(np.sum((covariances / covariances[0]) ** 2)), 1.0)
