"""A surrogate that answers for itself: checked at the posterior, and refitted there if it errs.

Each refit uses only the runs in a box about the last posterior, since a surrogate of wide priors
spends itself on what the readings rule out. The box is a shortcut too. A posterior that presses
against it widens it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.models.design import make_design
from thermal_pymc.models.interface import Load
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.campaign import Campaign, calibration_campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.sampling import thinned_draws
from thermal_pymc.questions.calibration.surrogate_check import (
    WORTH_A_FLAG,
    WORTH_RUNS,
    SurrogateCheck,
    check_surrogates,
    runs_for_a_check,
)
from thermal_pymc.questions.simulation import new_inputs
from thermal_pymc.study.errors import uniform
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.training import Bounds, Training, design_priors

_MOST_REFITS, _DRAWS = 6, 400
_WORTH_CUTTING = 0.6  # a box must be this share of an input's range, or less
_USUAL_BATCH, _RUNS_PER_INPUT = 40, 12


def refined(
    prepared: PreparedStudy, sample: Callable[[Campaign, int], Result], seed: int
) -> tuple[Campaign, Result, SurrogateCheck]:
    """`sample` is given each campaign in turn, with the number of refits so far."""
    rng = np.random.default_rng([seed, 4])
    for refits in range(_MOST_REFITS + 1):
        idata = sample(campaign := calibration_campaign(prepared), refits)
        check = replace(checked(campaign, idata, rng), refits=refits)
        prepared = replace(prepared, trainings=check.trainings)
        is_good = check.influence < WORTH_RUNS and not check.failure
        if is_good or refits == _MOST_REFITS:
            break
        if not (better := _refitted(prepared, campaign, idata, refits + 1, rng)):
            break
        prepared = better
    return campaign, idata, check


def checked(campaign: Campaign, idata: Result, rng: np.random.Generator) -> SurrogateCheck:
    """The check of one posterior, with the inputs to run next if it calls for them."""
    draws = thinned_draws(campaign, idata, _DRAWS)
    bounds, is_confined = _next_bounds(campaign, idata)
    check = replace(check_surrogates(campaign, draws), is_confined=is_confined)
    can_run = any(training.runner for training in check.trainings.values())
    if can_run or not (check.influence > WORTH_A_FLAG or is_confined):
        return check
    [(load, model)] = campaign.prepared.models.items()
    priors = design_priors(model, campaign.study.conditions)
    count = max(_USUAL_BATCH, _RUNS_PER_INPUT * _varied(priors))
    design = _design(campaign, load, priors, bounds, draws, count, 1 + len(bounds), rng)
    return replace(check, next_runs=design)


def _refitted(
    prepared: PreparedStudy,
    campaign: Campaign,
    idata: Result,
    number: int,
    rng: np.random.Generator,
) -> PreparedStudy | None:
    """With more runs about the posterior, and fitted there. None if that cannot be done."""
    if not prepared.trainings:
        return None
    bounds, is_confined = _next_bounds(campaign, idata)
    draws, trainings = thinned_draws(campaign, idata, _DRAWS), {}
    for load, training in prepared.trainings.items():
        varied = _varied(training.priors)
        # Fewer runs than these would understate the surrogate's error.
        fewest = max(16, 4 * varied) if training.runner else max(32, 8 * varied)
        count = _batch(training, varied)
        inside = training.is_within(bounds).sum()
        if training.runner and count < max(fewest - inside, 4):
            return None
        if training.runner:
            design = _design(campaign, load, training.priors, bounds, draws, count, number, rng)
            training = training.extended(design)
        elif (
            not is_confined and inside > _WORTH_CUTTING * training.is_within(prepared.bounds).sum()
        ):
            return None
        if training.is_within(bounds).sum() < fewest:
            return None
        trainings[load] = training
    models = {load: training.surrogate(bounds) for load, training in trainings.items()}
    first = prepared.outlines
    return replace(prepared, models=models, trainings=trainings, bounds=bounds, first_models=first)


def _batch(training: Training, varied: int) -> int:
    """How many runs to add, leaving enough to check them. A last few are not left over."""
    check = runs_for_a_check(training)
    usual, spare = max(_USUAL_BATCH, _RUNS_PER_INPUT * varied), training.spare - check
    return usual if spare - usual - check >= 0.75 * usual else spare


def _next_bounds(campaign: Campaign, idata: Result) -> tuple[Bounds, bool]:
    """A box of twice the posterior's span, and whether the present box confines the posterior."""
    study, present = campaign.study, campaign.prepared.bounds
    posterior, bounds, is_confined = groups_of(idata)["posterior"], {}, False
    owned = {name for each in study.conditions for name in campaign.own(each)}
    for name, prior in campaign.stated.items():
        is_run = any(name in model.inputs for model in campaign.prepared.models.values())
        if name in owned or not is_run:
            continue
        least, most = prior.support
        low, high = np.quantile(posterior[name], [0.001, 0.999])
        # An input that cannot be negative often acts through its logarithm.
        reach = (high / low) ** 0.5 if least >= 0 and low > 0 else None
        lower = low / reach if reach else low - (high - low) / 2
        upper = high + (high - low) / 2
        before = present.get(name) or tuple(prior.at_scores(np.array([-2.5, 2.5])))
        width = before[1] - before[0]
        if name in present:
            if least < before[0] and low < before[0] + 0.02 * width:
                lower, is_confined = before[0] / 4 if reach else before[0] - 2 * width, True
                lower = max(lower, before[0] - 2 * width)
            if before[1] < most and high > before[1] - 0.02 * width:
                upper, is_confined = before[1] + 2 * width, True
        is_beyond = not before[0] < (low + high) / 2 < before[1]
        if name in present or is_beyond or upper - lower < _WORTH_CUTTING * width:
            bounds[name] = float(max(lower, least)), float(min(upper, most))
    if is_confined:
        # What a confined posterior says of the other inputs is not to be believed either.
        for name, (lower, upper) in present.items():
            bounds[name] = min(lower, bounds[name][0]), max(upper, bounds[name][1])
    return bounds, is_confined


def _design(
    campaign: Campaign,
    load: Load,
    priors: Mapping[str, float | Prior],
    bounds: Bounds,
    draws: Draws,
    count: int,
    seed: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Three quarters fill the box, and the rest are posterior draws in the study's conditions."""
    spread: dict[str, float | Prior] = dict(priors)
    logged = [name for name, (lower, upper) in bounds.items() if 0 < 30 * lower < upper]
    for name in bounds.keys() & spread.keys():
        spread[name] = uniform(*(np.log(bounds[name]) if name in logged else bounds[name]))
    filling = make_design(spread, count - count // 4, seed)
    filling = filling.assign(**{name: np.exp(filling[name]) for name in logged if name in filling})
    study, tables = campaign.study, []
    for index, each in enumerate(study.conditions):
        if each.load == load:
            is_run = index < len(study.experiments)
            inputs = (
                campaign.inputs_of(index, draws)
                if is_run
                else new_inputs(campaign, each, draws, rng)
            )
            tables.append(pd.DataFrame({name: np.resize(inputs[name], _DRAWS) for name in spread}))
    near = pd.concat(tables).sample(count // 4, random_state=rng)
    return pd.concat([filling, near], ignore_index=True)


def _varied(priors: Mapping[str, float | Prior]) -> int:
    return sum(isinstance(value, Prior) for value in priors.values())
