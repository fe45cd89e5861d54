"""A surrogate, tried at the specimens that decide the verdict and refitted there if it errs.

A design of runs follows the bulk of the priors, while failures lie in their tails. Without a
simulator to run, or runs left in the budget, the runs already made must cover those specimens.
Before a design may meet its requirement, the runs that are left look for failures in every
other direction.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from thermal_pymc.data.outputs import stack
from thermal_pymc.errors import InputError
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.questions.compliance.exploration import exploring_points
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
# Among many exploring runs some are 2 sd off by chance, so one must be off by this many.
_SURPRISE = 3.0
_BATCHES = 4


class _Departure(NamedTuple):
    """The `points` at which exploring runs were worse than the surrogate said, and how."""

    points: np.ndarray
    words: str
    passes_a_limit: bool


def refined(states: States) -> Sampled:
    prepared, rng = states.prepared, np.random.default_rng([states.seed, 7])
    model, training = prepared.model_of(states.conditions), _training(states)
    assert isinstance(model, Emulated)
    surprise = None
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
        is_worth_runs = bool(reasons or unchecked or _own_error_matters(found))
        about = found.survey.deciding_within(rarest_score(states)).points
        reserve = len(trials) + _FEWEST_NEW_RUNS if refits < _MOST_REFITS else np.inf
        if not reasons and found.verdict == "meets":
            # A refit that only sharpens the answer must not take the runs that could overturn it.
            half = training.spare // 2
            kept = half if is_worth_runs and half >= reserve else 0
            training, departure = _explored(found, training, training.spare - kept, rng)
            if departure:
                reasons, about, is_worth_runs = [departure.words], departure.points, True
                surprise = departure.words if departure.passes_a_limit else surprise
        if not is_worth_runs or training.spare < reserve:
            break
        count = min(usual, training.spare - len(trials))
        training = training.extended(_design(states, about, count, rng))
        try:
            model = training.surrogate(prepared.bounds)
        except InputError:  # too many of the new runs failed
            break
    # A refitted surrogate may draw the failure that it was shown far smaller than it is.
    if surprise and not reasons and found.verdict == "meets":
        reasons = [surprise]
    if not reasons and found.verdict == "meets":
        found = found.noting(
            f"This rests on a surrogate, and on {len(training.runs.inputs)} runs of the simulator. "
            "A feature that no run came near, such as a cliff or a narrow peak, cannot be seen."
        )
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


def _explored(
    found: Sampled, training: Training, count: int, rng: np.random.Generator
) -> tuple[Training, _Departure | None]:
    """Spends up to `count` runs, a batch at a time, until the simulator departs."""
    states = found.states
    # An earlier round may have run the same corners.
    points, made = exploring_points(states, 2 * count, count // 2, rng), training.design
    every = pd.concat([made, states.at(points).table[made.columns]])
    points = points[~every.duplicated().to_numpy()[len(made) :]][:count]
    for batch in filter(len, np.array_split(points, _BATCHES)):
        training = training.extended(trials := states.at(batch).table)
        excesses, errors, claimed = _compared(found, training, trials)
        is_off = (errors > _SURPRISE * claimed) & _matters(found, errors, excesses)
        where = "within the requirement's reach the simulator"
        if is_off.any():
            worst = np.where(is_off, errors, 0).argmax()
            varied = trials.iloc[worst][list(states.conditions.priors)]
            listed = ", ".join(f"{name} = {value:.4g}" for name, value in varied.items())
            words = f"{where} departs from its surrogate by {errors[worst]:.3g}, at {listed}"
            passes = bool(np.any(is_off & (excesses + errors > 0)))
            return training, _Departure(batch[is_off], words, passes)
        if (is_failed := np.isnan(errors) & np.isfinite(excesses)).any():
            words = f"{where} fails in {is_failed.sum()} runs"
            return training, _Departure(batch[is_failed], words, False)
    return training, None


def _compared(
    found: Sampled, training: Training, trials: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each trial, the surrogate's excess, what the simulator adds to it, and the sd claimed."""
    excesses, blank = _excesses(found, found.survey.grid.model, trials), np.zeros(len(trials))
    claimed = found.survey.margins.surrogate_sd(Specimens(dict(trials), blank, blank)).max(1)
    return excesses, _excesses(found, training.recorded(), trials) - excesses, claimed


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
    excesses, errors, claimed = _compared(found, training, trials)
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


def _design(
    states: States, about: np.ndarray, count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Half lie `about` those points, and the rest across the ordinary ones between them.

    Runs in one tail can make a surrogate less sure of the other, so both sides get some.
    """
    shares = np.r_[np.linspace(-1, 1, count // 2, endpoint=False), np.ones(count - count // 2)]
    scatter = 0.4 * rng.standard_normal((count, states.size))
    points = shares[:, None] * np.resize(about, scatter.shape) + scatter
    return states.at(points).table.drop_duplicates(ignore_index=True)


def _with_its_reach(found: Sampled) -> Sampled:
    """A probability that is far under the requirement is a guess."""
    [likeliest] = found.states.at(found.survey.modes.points[:1]).table.to_dict("records")
    if found.probability > 0.5 or not found.survey.grid.model.outside_domain(likeliest):
        return found
    return found.noting(
        "The likeliest failure lies outside the surrogate's runs, so the probability is an "
        "extrapolation. It leaves out any way to fail that the runs did not show."
    )
