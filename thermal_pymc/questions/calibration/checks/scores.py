"""Each unknown's posterior as normal scores of its prior, and how surprising those are.

Under its prior, an unknown's score z = Φ⁻¹(F(θ)) is standard normal. If the readings come from that
prior too, and leave z with the mean m and the variance v, then var(m) = 1 − v. So

    surprise = m / √(1 − v)

is a standard normal score over repeated studies, exactly so for a linear model. It sees a conflict
even where weak readings have moved the posterior only part of the way.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.copula import score_of_tails
from thermal_pymc.networks.covariance import Draws

DRAWS = 1000
# The least that 1 − v is taken to be. Below it, the error of sampling would pass for a surprise.
LEAST_LEARNT = 0.25
_LEAST_TAIL = 1e-300


@dataclass(frozen=True, eq=False)
class Unknown:
    """An input with a prior, or a population's parameter, and its `values` over the draws.

    Attributes
    ----------
    index
        The position of the experiment whose own it is, or None if all share it.
    population
        Draws of the `mu` and `sigma` of its population, if those are learnt.
    is_of_sensor
        Whether it describes only a sensor or a clock, so that no design depends on it.
    """

    name: str
    label: str
    prior: Prior
    values: np.ndarray
    index: int | None = None
    population: Mapping[str, Any] | None = None
    is_of_sensor: bool = False

    @cached_property
    def scores(self) -> np.ndarray:
        return normal_scores(self.prior, self.values, self.population)

    @property
    def is_specimen(self) -> bool:
        return self.index is not None and self.prior.per_experiment


def unknowns_of(campaign: Campaign, draws: Draws) -> list[Unknown]:
    """Those that all share, then the own ones of each experiment that informs the calibration."""
    experiments = campaign.study.experiments
    of_sensors = {
        name
        for each in experiments
        for sensor in each.sensors.values()
        for name in sensor.input_names
        if name not in campaign.prepared.model_of(each).inputs
    }
    found = [
        Unknown(name, name, prior, draws[name], is_of_sensor=name in of_sensors)
        for name, prior in campaign.stated.items()
    ]
    for fitted in campaign.covariance.fitted:
        if not (fitted.rows or fitted.experiment.measured):
            continue
        inputs = campaign.inputs_of(fitted.index, draws)
        for name, prior in campaign.own(fitted.experiment).items():
            label = f"{name} in {fitted.experiment.name!r}"
            population = campaign.parameters(name, prior, draws) if prior.hyper else None
            own = inputs[name], fitted.index, population, name in of_sensors
            found.append(Unknown(name, label, prior, *own))
    return found


def normal_scores(
    prior: Prior, values: Any, population: Mapping[str, Any] | None = None
) -> np.ndarray:
    """The inverse of `Prior.at_scores`. They stop at ±37, which a value past a bound also gets."""
    if population:
        prior = replace(prior, parameters=tuple(population.items()))
    below = prior.uncut.cdf(values) - prior.uncut.cdf(prior.lower)
    above = prior.uncut.sf(values) - prior.uncut.sf(prior.upper)
    return score_of_tails(np.maximum(below, _LEAST_TAIL), np.maximum(above, _LEAST_TAIL))


def surprise(scores: np.ndarray) -> Any:
    """For each column of draws × scores, or for a vector of draws."""
    return scores.mean(0) / np.sqrt(np.maximum(1 - scores.var(0), LEAST_LEARNT))


def has_tail(prior: Prior, side: float) -> bool:
    """Whether the prior thins out on that `side`, −1 or 1, rather than ending at a bound.

    A value near the end of a uniform prior has a large score, but is as likely as any other.
    """
    if prior.dist == "LogNormal" or np.isinf(prior.support[int(side > 0)]):
        return True
    far, middle = prior.uncut.pdf(prior.at_scores(np.array([4.0 * np.sign(side), 0.0])))
    return bool(far < 0.05 * middle)


def is_natural(campaign: Campaign, name: str, bound: float) -> bool:
    """Whether nothing can lie past `bound`, as with zero or an emissivity of one."""
    spec = campaign.study.model.inputs.get(name)
    return bound == 0 or (spec is not None and bound in (spec.lower, spec.upper))
