"""A surrogate, tried at the specimens that decide the verdict and refitted there if it errs.

A design of runs follows the bulk of the priors, while failures lie in their tails. Without a
simulator to run, or runs left in the budget, the runs already made must cover those specimens.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from thermal_pymc.data.outputs import stack
from thermal_pymc.errors import InputError
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.questions.compliance.result import SURE
from thermal_pymc.questions.compliance.sampling import Peak, Sampled, rarest_score, sampled
from thermal_pymc.questions.compliance.states import States
from thermal_pymc.study.training import Training

_MOST_REFITS = 4
_FEWEST_NEW_RUNS, _USUAL_NEW_RUNS, _RUNS_PER_INPUT = 4, 12, 6
# A failure that is this many scores rarer than the requirement allows is not worth a run.
_FURTHEST_OF_INTEREST = 1.5


def refined(states: States) -> Sampled:
    prepared, rng = states.prepared, np.random.default_rng([states.seed, 7])
    model, training = prepared.model_of(states.conditions), _training(states)
    assert isinstance(model, Emulated)
    for refits in range(_MOST_REFITS + 1):
        found = sampled(states, model, _unless_runs_failed(states, model, training))
        reasons, unchecked = model.outside_domain(states.specimens), _beyond_the_runs(found)
        if not (training.runner and training.spare > 0):
            reasons = reasons or unchecked
            break
        trials = _trials(found)
        is_run_in_full = len(trials) <= training.spare
        training = training.extended(trials := trials[: training.spare])
        reasons += _errors_shown(found, training, trials) or ([] if is_run_in_full else unchecked)
        # New runs must leave enough in the budget to try the next surrogate.
        usual = max(_USUAL_NEW_RUNS, _RUNS_PER_INPUT * len(model.emulator.input_names))
        count = min(usual, training.spare - len(trials))
        is_worth_runs = reasons or unchecked or _own_error_matters(found)
        if not is_worth_runs or count < _FEWEST_NEW_RUNS or refits == _MOST_REFITS:
            break
        training = training.extended(_design(found, count, rng))
        try:
            model = training.surrogate(prepared.bounds)
        except InputError:  # too many of the new runs failed
            break
    remedy = "raise `runs` under [model]" if training.runner else "add runs there"
    if not reasons and _own_error_matters(found):
        found = found.noting(
            f"At the likeliest failures the surrogate errs by about {found.surrogate_sd:.2g}. The "
            f"interval has been widened for it; {remedy}."
        )
    return _with_its_reach(found).withheld(*(f"{reason}; {remedy}" for reason in reasons))


def _training(states: States) -> Training:
    """Every run so far, with those that checked the calibration."""
    load, calibration = states.conditions.load, states.calibration
    if calibration and calibration.check and calibration.campaign.prepared is states.prepared:
        return calibration.check.trainings[load]
    return states.prepared.trainings[load]


def _unless_runs_failed(states: States, model: Emulated, training: Training) -> Peak | None:
    """A surrogate glides over failed runs. The model fails wherever the nearest run did."""
    runs, emulator = training.runs, model.emulator
    is_finite = np.isfinite(stack(runs.outputs)[0])
    is_whole = is_finite[:, is_finite.any(0)].all(1)
    is_failed = np.r_[~is_whole, np.ones(len(runs.failed), bool)]
    if not is_failed.any():
        return None
    every = pd.concat([runs.inputs, runs.failed] if len(runs.failed) else [runs.inputs])
    tree = KDTree(emulator.scaled(every[emulator.input_names].to_numpy(float), np))

    def peak(inputs: Mapping[str, Any]) -> np.ndarray:
        columns = np.broadcast_arrays(*(np.atleast_1d(inputs[n]) for n in emulator.input_names))
        _, nearest = tree.query(np.nan_to_num(emulator.scaled(np.stack(columns, -1), np)))
        return np.where(is_failed[nearest], np.nan, states.peaks(model, inputs))

    return peak


def _beyond_the_runs(found: Sampled) -> list[str]:
    """One state may stray in an input that has no effect, so most of its neighbours must too."""
    quantile = 1 - SURE if found.verdict == "fails" else SURE
    nearby = found.specimens_at(quantile + np.linspace(-0.01, 0.01, 9), found.deciding_scores)
    outside = [found.model.outside_domain(row) for row in nearby.to_dict("records")]
    strays = [reasons[0] for reasons in outside if reasons]
    is_beyond = len(strays) > len(nearby) / 2
    return [f"for the specimens that decide it, {strays[0]}"] if is_beyond else []


def _trials(found: Sampled) -> pd.DataFrame:
    """Where to run the simulator, with the most telling places first.

    A surrogate cannot point to a failure that it has never seen, so each varying input is also
    taken to both ends of the range that the requirement covers.
    """
    states, rarest = found.states, rarest_score(found.states)
    tables = [found.deciding]
    if states.varying:
        if abs(found.distance) < rarest + _FURTHEST_OF_INTEREST:
            tables.append(found.specimens_at([0.5], found.distance * found.direction))
        if found.verdict != "fails":
            axes = rarest * np.eye(len(states.varying))
            tables += [found.specimens_at([0.5], end) for end in (*axes, *-axes)]
    else:
        tables.append(found.specimens_at([0.99, 0.01], found.deciding_scores))
    return pd.concat(tables).drop_duplicates(ignore_index=True)


def _errors_shown(found: Sampled, training: Training, trials: pd.DataFrame) -> list[str]:
    """What the simulator's runs at `trials` say against the surrogate."""
    peaks = found.states.peaks(found.model, trials)
    errors = found.states.peaks(training.recorded(), trials) - peaks
    is_run = np.isfinite(errors)
    # A failed run can only add to the failures.
    if not is_run.all() and found.verdict != "fails":
        return [f"the simulator fails at {np.sum(~is_run)} of the specimens that decide it"]
    is_uncarried = is_run & (abs(errors) > 2 * found.surrogate_sd) & found.matters(errors, peaks)
    if not is_uncarried.any():
        return []
    return [
        f"at the likeliest failures the surrogate errs by {abs(errors[is_uncarried]).max():.2g}, "
        f"where it claims {found.surrogate_sd:.2g}"
    ]


def _own_error_matters(found: Sampled) -> bool:
    """It is carried, so it withholds nothing, but more runs would sharpen the answer."""
    peaks = found.states.peaks(found.model, found.deciding)
    towards_limit = np.copysign(found.surrogate_sd, found.states.requirement.limit - peaks)
    return bool(found.matters(towards_limit, peaks).any())


def _design(found: Sampled, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Two thirds lie about the deciding specimen, and the rest between it and ordinary ones."""
    states = found.states
    shares = np.r_[np.linspace(0, 1, count // 3, endpoint=False), np.ones(count - count // 3)]
    scatter = (1 - 0.5 * shares)[:, None] * rng.standard_normal((count, len(states.varying)))
    scores = shares[:, None] * found.deciding_scores + scatter
    quantiles = rng.permutation(np.linspace(0.002, 0.998, count))
    return found.specimens_at(quantiles, scores).drop_duplicates(ignore_index=True)


def _with_its_reach(found: Sampled) -> Sampled:
    """A verdict can be sound while the probability, far under the requirement, is a guess."""
    likeliest = found.specimens_at([0.5], found.distance * found.direction)
    if not found.states.varying or not found.model.outside_domain(likeliest.iloc[0].to_dict()):
        return found
    return found.noting(
        "The likeliest failure lies outside the surrogate's runs, so the probability's size is "
        "unchecked."
    )
