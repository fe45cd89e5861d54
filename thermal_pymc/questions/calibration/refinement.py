"""A surrogate that answers for itself: checked at the posterior, and refitted there if it errs."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.stack import Result
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.design import make_design
from thermal_pymc.models.interface import ForwardModel, Load
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.campaign import Campaign, calibration_campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration import solver_check
from thermal_pymc.questions.calibration.influence import WORTH_A_FLAG, WORTH_REFINING
from thermal_pymc.questions.calibration.region import next_region
from thermal_pymc.questions.calibration.sampling import thinned_draws
from thermal_pymc.questions.calibration.surrogate_check import (
    SurrogateCheck,
    check_surrogates,
    runs_for_a_check,
)
from thermal_pymc.questions.simulation import new_inputs
from thermal_pymc.study.errors import uniform
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.training import Bounds, Training, design_priors

_MOST_REFITS, _DRAWS = 6, 400
_WORTH_REFITTING = 0.6  # with no new runs, a box must keep at most this share of those in use
_WORTH_NEW_RUNS = 2.0  # the solver's error, in tolerances
_USUAL_BATCH, _RUNS_PER_INPUT, _FOR_COMPLIANCE = 36, 12, 24


def refined(
    prepared: PreparedStudy,
    sample: Callable[[Campaign, int], Result],
    seed: int,
    campaign_of: Callable[[PreparedStudy], Campaign] = calibration_campaign,
) -> tuple[Campaign, Result, SurrogateCheck]:
    """`sample` is given each campaign in turn, with the number of refits so far."""
    rng = np.random.default_rng([seed, 4])
    for refits in range(_MOST_REFITS + 1):
        idata = sample(campaign := campaign_of(prepared), refits)
        # A surrogate that admits to an error that matters needs no runs to prove it.
        for runs_simulator in (False, True):
            check = checked(campaign, idata, rng, runs_simulator)
            better = None
            if refits < _MOST_REFITS and (check.influence > WORTH_REFINING or check.failure):
                better = _refitted(campaign, idata, check, refits + 1, rng)
            if better or not any(training.runner for training in check.trainings.values()):
                break
        if not better and refits < _MOST_REFITS:
            better = _solved_again(campaign, idata)
        if not better:
            break
        prepared = better
    return campaign, idata, replace(check, refits=refits)


def checked(
    campaign: Campaign, idata: Result, rng: np.random.Generator, runs_simulator: bool = True
) -> SurrogateCheck:
    """The check of one posterior, with the inputs to run next if it calls for them."""
    draws = thinned_draws(campaign, idata, _DRAWS)
    check = check_surrogates(campaign, draws, runs_simulator)
    region = next_region(campaign, idata, check.is_rough)
    check = replace(check, region=region)
    can_run = any(training.runner for training in check.trainings.values())
    if can_run or not (check.influence > WORTH_A_FLAG or check.failure):
        return check
    [(load, model)] = campaign.prepared.models.items()
    priors = design_priors(model, campaign.study.conditions)
    count = max(_USUAL_BATCH, _RUNS_PER_INPUT * _varied(priors))
    seed = int(rng.integers(1, 2**31))
    return replace(
        check, next_runs=_design(campaign, load, priors, region.bounds, draws, count, seed, rng)
    )


def _refitted(
    campaign: Campaign, idata: Result, check: SurrogateCheck, number: int, rng: np.random.Generator
) -> PreparedStudy | None:
    """With more runs about the posterior, and fitted there. None if that cannot be done."""
    prepared, (bounds, is_confined, pressed) = campaign.prepared, check.region
    if pressed or not check.trainings:
        return None
    draws, trainings = thinned_draws(campaign, idata, _DRAWS), {}
    for load, training in check.trainings.items():
        varied = _varied(training.priors)
        # Fewer runs than these would understate the surrogate's error.
        fewest = max(16, 4 * varied) if training.runner else max(32, 8 * varied)
        count = _batch(training, varied, _kept_back(campaign, load)) if training.runner else 0
        inside = training.is_within(bounds).sum()
        if inside + 0.75 * count < fewest or (training.runner and count < 4):
            return None
        if training.runner:
            design = _design(campaign, load, training.priors, bounds, draws, count, number, rng)
            training = training.extended(design)
        elif (
            not is_confined
            and inside > _WORTH_REFITTING * training.is_within(prepared.bounds).sum()
        ):
            return None
        trainings[load] = training
    models: Mapping[Load, ForwardModel]
    try:
        models = {load: each.surrogate(bounds) for load, each in trainings.items()}
    except InputError:  # too many of the new runs failed, or the input has no effect there
        models, bounds = dict(prepared.models), prepared.bounds
    first = prepared.outlines
    return replace(prepared, models=models, trainings=trainings, bounds=bounds, first_models=first)


def _solved_again(campaign: Campaign, idata: Result) -> PreparedStudy | None:
    """With the runs of a built-in model on a finer mesh, if theirs does not suit the posterior."""
    prepared, study = campaign.prepared, campaign.study
    if not isinstance(study.model, Conduction):
        return None
    check = solver_check.checked(campaign, thinned_draws(campaign, idata, solver_check.DRAWS))
    if not check.tolerances > _WORTH_NEW_RUNS:
        return None
    models, trainings = dict(prepared.models), dict(prepared.trainings)
    for load, finer in solver_check.finer_solvers(campaign, check).items():
        conditions = [each for each in study.conditions if each.load == load]
        trainings[load] = trainings[load].solved_again(finer, conditions)
        models[load] = trainings[load].surrogate(prepared.bounds)
    if trainings == prepared.trainings:
        return None
    return replace(prepared, models=models, trainings=trainings, first_models=prepared.outlines)


def _kept_back(campaign: Campaign, load: Load) -> int:
    """Runs that compliance will need at the likeliest failures."""
    requirement, budget = campaign.study.requirement, campaign.prepared.trainings[load].budget
    is_needed = requirement and requirement.conditions.load == load
    return min(_FOR_COMPLIANCE, budget // 4) if is_needed else 0


def _batch(training: Training, varied: int, kept_back: int) -> int:
    """How many runs to add, leaving enough to check them. A last few are not left over."""
    check = runs_for_a_check(training)
    usual, spare = max(_USUAL_BATCH, _RUNS_PER_INPUT * varied), training.spare - check - kept_back
    return usual if spare - usual >= 0.75 * usual else spare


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
