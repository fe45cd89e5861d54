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
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.questions.compliance.grid import Grid
from thermal_pymc.questions.compliance.margins import Failing
from thermal_pymc.questions.compliance.sampling import Sampled, sampled
from thermal_pymc.questions.compliance.states import Specimens, States
from thermal_pymc.questions.compliance.survey import rarest_score, surveyed
from thermal_pymc.study.training import Training

_MOST_REFITS = 4
_FEWEST_NEW_RUNS, _USUAL_NEW_RUNS, _RUNS_PER_INPUT = 4, 12, 6
# A failure that is this many scores rarer than the requirement allows is not worth a run.
_FURTHEST_OF_INTEREST = 1.5
# An error is harmless under the first share of the peak's spread, or under the second of the
# distance to the limit.
_OF_SPREAD, _OF_ROOM = 0.05, 0.25


def refined(states: States) -> Sampled:
    prepared, rng = states.prepared, np.random.default_rng([states.seed, 7])
    model, training = prepared.model_of(states.conditions), _training(states)
    assert isinstance(model, Emulated)
    for refits in range(_MOST_REFITS + 1):
        grid = Grid.of(states.requirement, model)
        found = sampled(surveyed(states, grid, _where_runs_failed(model, training)))
        reasons, unchecked = model.outside_domain(states.specimens.inputs), _beyond_the_runs(found)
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
            f"At the likeliest failures the surrogate errs by about {_claimed(found):.2g}. The "
            f"interval has been widened for it; {remedy}."
        )
    return _with_its_reach(found).withheld(*(f"{reason}; {remedy}" for reason in reasons))


def _training(states: States) -> Training:
    """Every run so far, with those that checked the calibration."""
    load, calibration = states.conditions.load, states.calibration
    if calibration and calibration.check and calibration.campaign.prepared is states.prepared:
        return calibration.check.trainings[load]
    return states.prepared.trainings[load]


def _where_runs_failed(model: Emulated, training: Training) -> Failing | None:
    """A surrogate glides over failed runs. The model fails wherever the nearest run did."""
    runs, emulator = training.runs, model.emulator
    is_finite = np.isfinite(stack(runs.outputs)[0])
    is_whole = is_finite[:, is_finite.any(0)].all(1)
    is_failed = np.r_[~is_whole, np.ones(len(runs.failed), bool)]
    if not is_failed.any():
        return None
    every = pd.concat([runs.inputs, runs.failed] if len(runs.failed) else [runs.inputs])
    tree = KDTree(emulator.scaled(every[emulator.input_names].to_numpy(float), np))

    def failing(inputs: Mapping[str, Any]) -> np.ndarray:
        columns = np.broadcast_arrays(*(np.atleast_1d(inputs[n]) for n in emulator.input_names))
        _, nearest = tree.query(np.nan_to_num(emulator.scaled(np.stack(columns, -1), np)))
        return is_failed[nearest]

    return failing


def _deciding(found: Sampled) -> np.ndarray:
    """The points on which the verdict turns. One mode is enough for a design to fail.

    A design that fails whatever the state is judged at its median specimen, and not further out.
    """
    points = found.survey.deciding_within(rarest_score(found.states)).points
    if found.verdict != "fails":
        return points
    return points[:1] * (found.survey.modes.distances[0] > 0)


def _beyond_the_runs(found: Sampled) -> list[str]:
    rows = found.states.at(_deciding(found)).table.to_dict("records")
    strays = [reason for row in rows for reason in found.survey.grid.model.outside_domain(row)]
    return [f"for the specimens that decide it, {reason}" for reason in strays[:1]]


def _trials(found: Sampled) -> pd.DataFrame:
    """Where to run the simulator, with the most telling places first.

    A surrogate cannot point to a failure that it has never seen, so each input with a prior is
    also taken to both ends of the range that the requirement covers.
    """
    states, modes, rarest = found.states, found.survey.modes, rarest_score(found.states)
    points = [_deciding(found), np.zeros(states.size)]
    if abs(modes.distances[0]) < rarest + _FURTHEST_OF_INTEREST:
        points.append(modes.points[0])
    if found.verdict != "fails":
        axes = rarest * np.eye(states.size)[states.is_input]
        points += [axes, -axes]
    return states.at(np.vstack(points)).table.drop_duplicates(ignore_index=True)


def _excesses(found: Sampled, model: ForwardModel, inputs: pd.DataFrame) -> np.ndarray:
    """How far beyond a limit `model` puts each specimen, at its worst place and time."""
    grid = found.survey.grid.on(model)
    return grid.excesses(inputs, grid.states).max(1)


def _claimed(found: Sampled) -> float:
    """The surrogate's own sd, at the likeliest failure."""
    margins, specimen = found.survey.margins, found.states.at(_deciding(found)[:1])
    return float(margins.surrogate_sd(specimen)[0, margins.each(specimen).argmax()])


def _matters(found: Sampled, errors: np.ndarray, excesses: np.ndarray) -> np.ndarray:
    """Whether the answer would change if these `excesses` were higher by `errors`."""
    margins, specimens = found.survey.margins, found.states.specimens
    ordinary = margins.each(specimens).max(1)
    spread = np.std(ordinary[np.isfinite(ordinary)]) if np.isfinite(ordinary).any() else 0.0
    error_sd = np.hypot(margins.discrepancy_sd.max(), _claimed(found))
    room = np.maximum(abs(excesses) - 2 * error_sd, 0)
    is_away_from_limit = (room > spread) & (errors * excesses > 0)
    is_small = abs(errors) <= np.maximum(_OF_SPREAD * spread, _OF_ROOM * room)
    return ~(is_small | is_away_from_limit)


def _errors_shown(found: Sampled, training: Training, trials: pd.DataFrame) -> list[str]:
    """What the simulator's runs at `trials` say against the surrogate."""
    excesses, margins = _excesses(found, found.survey.grid.model, trials), found.survey.margins
    blank = np.zeros(len(trials))
    claimed = margins.surrogate_sd(Specimens(dict(trials), blank, blank)).max(1)
    errors = _excesses(found, training.recorded(), trials) - excesses
    is_run = np.isfinite(errors)
    # A failed run can only add to the failures.
    if not is_run.all() and found.verdict != "fails":
        return [f"the simulator fails at {np.sum(~is_run)} of the specimens that decide it"]
    is_uncarried = is_run & (abs(errors) > 2 * claimed) & _matters(found, errors, excesses)
    if not is_uncarried.any():
        return []
    worst = np.where(is_uncarried, abs(errors), 0).argmax()
    return [
        f"at the likeliest failures the surrogate errs by {abs(errors[worst]):.2g}, where it "
        f"claims {claimed[worst]:.2g}"
    ]


def _own_error_matters(found: Sampled) -> bool:
    """It is carried, so it withholds nothing, but more runs would sharpen the answer."""
    excesses = _excesses(found, found.survey.grid.model, found.states.at(_deciding(found)).table)
    return bool(_matters(found, np.copysign(_claimed(found), -excesses), excesses).any())


def _design(found: Sampled, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Half lie about the deciding specimens, and the rest across the ordinary ones between them.

    Runs in one tail can make a surrogate less sure of the other, so both sides get some.
    """
    deciding = found.survey.deciding_within(rarest_score(found.states)).points
    shares = np.r_[np.linspace(-1, 1, count // 2, endpoint=False), np.ones(count - count // 2)]
    scatter = 0.4 * rng.standard_normal((count, found.states.size))
    points = shares[:, None] * np.resize(deciding, scatter.shape) + scatter
    return found.states.at(points).table.drop_duplicates(ignore_index=True)


def _with_its_reach(found: Sampled) -> Sampled:
    """A verdict can be sound while the probability, far under the requirement, is a guess."""
    [likeliest] = found.states.at(found.survey.modes.points[:1]).table.to_dict("records")
    if found.probability > 0.5 or not found.survey.grid.model.outside_domain(likeliest):
        return found
    return found.noting(
        "The likeliest failure lies outside the surrogate's runs, so the probability's size is "
        "unchecked."
    )
