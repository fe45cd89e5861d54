"""The box about a posterior in which a surrogate is refitted.

A surrogate of wide priors spends itself on what the readings rule out, so a refit uses only the
runs in a box. The box is a shortcut too: a posterior that presses against it widens it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.study.training import Bounds

_BEST_RUNS = 6
_EDGE = 0.02  # of the box's width
_PILED = 0.12  # the share of the draws at an edge that shows a posterior to be cut off there


class Region(NamedTuple):
    """The next box, and whether the present one confines the posterior.

    `pressed` names the inputs that a prior confines which was only assumed from a table's range.
    The box goes on past those ends.
    """

    bounds: Bounds
    is_confined: bool
    pressed: Sequence[str] = ()


def next_region(campaign: Campaign, idata: Result, is_rough: bool) -> Region:
    """Twice the posterior's span, in each shared input that this leaves any of the prior out of.

    A surrogate that `is_rough` draws the posterior to where it errs least. The box then also takes
    in the runs that really come nearest to the readings.
    """
    posterior, present = groups_of(idata)["posterior"], campaign.prepared.bounds
    best = _best_runs(campaign) if is_rough else pd.DataFrame()
    owned = {name for each in campaign.study.conditions for name in campaign.own(each)}
    run = {name for model in campaign.prepared.models.values() for name in model.inputs}
    bounds, is_confined, pressed = {}, False, []
    for name, prior in campaign.stated.items():
        if name in owned or name not in run:
            continue
        low, high = np.quantile(posterior[name], [0.001, 0.999])
        lower, upper = _widened(prior, low, high, 0.15 if is_rough else 0.5)
        if name in best:
            least, most = _widened(prior, best[name].min(), best[name].max(), 0.15)
            lower, upper = min(lower, least), max(upper, most)
        if name in present:
            (least, most), before = prior.support, present[name]
            further, edge = _widened(prior, *before, 1.5), _EDGE * (before[1] - before[0])
            if least < before[0] and low < _widened(prior, *before, -_EDGE)[0]:
                lower, is_confined = min(lower, further[0]), is_confined or not is_rough
            if before[1] < most and high > before[1] - edge:
                upper, is_confined = max(upper, further[1]), is_confined or not is_rough
        if name in campaign.study.assumed and (beyond := _beyond(prior, posterior[name].values)):
            lower, upper = min(lower, beyond[0]), max(upper, beyond[1])
            pressed.append(name)
        kept = prior.share_within(lower, upper) / prior.share_within(prior.lower, prior.upper)
        if name in present or name in pressed or kept < 0.99:
            bounds[name] = float(lower), float(upper)
    if is_confined:
        # What a confined posterior says of the other inputs is not to be believed either.
        for name, (lower, upper) in present.items():
            bounds[name] = min(lower, bounds[name][0]), max(upper, bounds[name][1])
    return Region(bounds, is_confined, pressed)


def _beyond(prior: Prior, draws: np.ndarray) -> tuple[float, float] | None:
    """The stretch past the end of a prior that the draws are piled against, if there is one.

    It is half as long as the prior, and does not change the input's sign.
    """
    least, most = prior.support
    edge, stretch = min(_EDGE * (most - least), 0.5 * draws.std()), 0.5 * (most - least)
    if np.mean(draws < least + edge) > _PILED:
        return max(least - stretch, least / 2) if least > 0 else least - stretch, least
    if np.mean(draws > most - edge) > _PILED:
        return most, min(most + stretch, most / 2) if most < 0 else most + stretch
    return None


def _widened(prior: Prior, low: float, high: float, share: float) -> tuple[float, float]:
    """By that share of the width each way, within the prior.

    An input that cannot be negative often acts through its logarithm, so it falls by a ratio.
    """
    least, most = prior.support
    lower = low * (low / high) ** share if least >= 0 and low > 0 else low - share * (high - low)
    return max(lower, least), min(high + share * (high - low), most)


def _best_runs(campaign: Campaign) -> pd.DataFrame:
    """The inputs of the runs nearest to the readings of the experiment nearest in its settings."""
    tables = []
    for load, training in campaign.prepared.trainings.items():
        recorded, inputs = training.recorded(), training.runs.inputs
        fitted = [e for e in campaign.covariance.fitted if e.rows and e.experiment.load == load]
        if not fitted:
            continue
        distances, misfits = np.zeros((2, len(fitted), len(inputs)))
        for distance, misfit, each in zip(distances, misfits, fitted, strict=True):
            experiment = each.experiment
            for name in inputs.columns.difference(experiment.priors):
                distance += (
                    (inputs[name] - experiment.inputs[name]) / (inputs[name].std() or 1)
                ) ** 2
            for name, times in campaign.covariance.points(each.index).items():
                read = np.interp(times, each.rows[name].time, each.rows[name].observed)
                outputs = recorded.evaluate(inputs, experiment.sensors[name].depth, times)
                misfit += np.mean((outputs - read) ** 2, 1) / (np.var(read) or 1) / len(each.rows)
        nearest = misfits[distances.argmin(0), np.arange(len(inputs))]
        tables.append(inputs.iloc[np.argsort(nearest)[:_BEST_RUNS]])
    return pd.concat(tables) if tables else pd.DataFrame()
