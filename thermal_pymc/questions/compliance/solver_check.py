"""A mesh, or the interpolation of a simulator's outputs, tried at the deciding specimens."""

from dataclasses import replace

import numpy as np

from thermal_pymc.models.builtin.conduction import RICHARDSON, Conduction
from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.interface import Case, ForwardModel
from thermal_pymc.models.simulators.called import Called
from thermal_pymc.questions.compliance.grid import Grid
from thermal_pymc.questions.compliance.margins import Margins
from thermal_pymc.questions.compliance.sampling import Sampled, sampled
from thermal_pymc.questions.compliance.states import States
from thermal_pymc.questions.compliance.survey import Survey, surveyed
from thermal_pymc.questions.simulation import meshed_for
from thermal_pymc.study.preparation import direct_model
from thermal_pymc.study.requirement import values_of

_MOST_SURVEYS = 3
# The most `_work` that halving may lead to. Without a polynomial every sample is a solve, so then
# the lesser limits hold, each for as long as it gives a verdict.
_MOST_WORK, _MOST_DIRECT_WORK = 600_000, (30_000, 200_000)
_REMEDY = "lower the model's `tolerance`"
_AROUND_A_PEAK = np.linspace(0, 1, 41)


def refined(states: States) -> Sampled:
    """On a mesh for the calibrated inputs, which is refined for as long as its error matters."""
    conditions, study = states.conditions, states.prepared.study
    model = states.prepared.model_of(conditions)
    if study.experiments or states.calibration or not isinstance(model, Conduction):
        model = meshed_for(study.model.under(conditions.load), conditions, [states.typical])
    survey = surveyed(states, Grid.of(states.requirement, model))
    found = None
    for most_work in _MOST_DIRECT_WORK:
        survey, errors = _on_a_finer_mesh(survey, most_work)
        if found and found.survey is survey:
            break
        found = sampled(survey).with_error(errors, "the solver errs", _REMEDY)
        if not found.reasons:
            break
    assert found
    return found


def with_original_checked(found: Sampled) -> Sampled | None:
    """The runs behind a surrogate of a solver may have had too coarse a mesh, or too few times.

    No number of runs mends that, so it gives None if the solver itself must answer.
    """
    survey = found.survey
    solver = getattr(survey.grid.model, "original", None)
    if not isinstance(solver, Conduction):
        return found
    outputs = survey.grid.outputs
    assert outputs is not None
    as_run = replace(survey.grid, model=solver, times=outputs.clip(*survey.grid.times[[0, -1]]))
    missed = _worst(survey, Grid.of(survey.states.requirement, solver)) - _worst(survey, as_run)
    errors = _mesh_errors(survey, solver).sum(0) + abs(np.nan_to_num(missed))
    checked = found.with_error(errors, "the solver errs", _REMEDY)
    # A wall is quick enough to be asked for a better probability, and not only for a verdict.
    is_rough = isinstance(solver, Wall) and np.any(errors > survey.deciding.allowed)
    return None if is_rough or checked.reasons != found.reasons else checked


def called_directly(states: States) -> Sampled:
    """A formula, or a user's function. One that takes its times is given more about each peak."""
    conditions = states.conditions
    model = states.prepared.model_of(conditions)
    if states.requirement.is_anywhere:
        model = states.prepared.study.model  # a slab, in place of any surrogate of it
    survey = surveyed(states, Grid.of(states.requirement, model))
    if isinstance(model, Called) and np.any(abs(_chord_errors(survey)) > survey.deciding.allowed):
        outputs = survey.grid.outputs
        assert outputs is not None
        after = np.searchsorted(outputs, survey.margins.limit_states.time)
        ends = outputs[np.clip([after - 1, after + 1], 0, len(outputs) - 1)]  # (2, limit states)
        around = ends[0] + np.multiply.outer(_AROUND_A_PEAK, ends[1] - ends[0])
        closer = conditions.at(np.union1d(around, conditions.table.time))
        model = direct_model(states.prepared.study.model.under(conditions.load), [closer])
        survey = surveyed(states, Grid.of(states.requirement, model))
    return sampled(survey)


def with_interpolation_checked(found: Sampled) -> Sampled:
    """Only the user can give a simulator's outputs more closely, so the verdict may be withheld."""
    if isinstance(found.states.prepared.study.model, Conduction):
        return found  # a solver has been read between its surrogate's outputs
    errors = _chord_errors(found.survey)
    # An error that only strengthens the verdict cannot change it.
    errors = {"meets": errors.clip(0), "fails": errors.clip(max=0)}.get(found.verdict or "", errors)
    remedy = "give them more closely"
    found = found.with_error(errors, "interpolating the model's outputs errs", remedy)
    if found.verdict != "fails" and (skipped := _skipped_pulse(found.survey)):
        return found.withheld(f"{skipped}, so the peak cannot be seen; {remedy}")
    return found


def _on_a_finer_mesh(survey: Survey, most_direct_work: int) -> tuple[Survey, np.ndarray]:
    """With the errors that are left. A finer mesh moves the failures, so it is tried again."""
    for surveys in range(1, _MOST_SURVEYS + 1):
        solver = survey.grid.model
        assert isinstance(solver, Conduction)
        errors = _mesh_errors(survey, solver)
        is_cheap = survey.margins.polynomial or not survey.states.conditions.priors
        most_work = _MOST_WORK if is_cheap else most_direct_work
        if surveys == _MOST_SURVEYS or _work(solver) >= most_work:
            break
        if (finer := _fine_enough(survey, solver, errors, most_work)) is solver:
            break
        survey = surveyed(survey.states, survey.grid.on(finer))
    return survey, errors.sum(0)


def _worst(survey: Survey, grid: Grid) -> np.ndarray:
    """Each deciding specimen's margin on `grid`."""
    return Margins(survey.states, grid, grid.states).at(survey.deciding.points)


def _mesh_errors(survey: Survey, solver: Conduction) -> np.ndarray:
    """Richardson's estimates for the mesh and for the steps, shape (2, deciding points).

    They are taken apart, to be added, since on a coarse mesh the two can cancel by chance.
    Whatever more the model's reference shows, such as a feature that both step over, is shared.
    """
    models = solver, solver.on_finer_mesh(), solver.with_finer_steps(), solver.reference
    own, *finer = (_worst(survey, survey.grid.on(model)) for model in models)
    # Failed solves are judged where the probabilities are found.
    *apart, whole = RICHARDSON * np.nan_to_num(abs(np.array(finer) - own))
    return np.array(apart) + np.maximum(whole - sum(apart), 0) / 2


def _fine_enough(
    survey: Survey, solver: Conduction, errors: np.ndarray, most_work: int
) -> Conduction:
    """Halves the mesh or the steps, whichever errs more, until their error is harmless."""
    allowed = survey.deciding.allowed
    if np.all(errors.sum(0) <= allowed):
        return solver
    solver, errors = _suited(survey, solver, errors)
    # A little is left to spare, so that the failures can move without needing more.
    while np.any(errors.sum(0) > 0.8 * allowed):
        shares = (errors / allowed).max(1)
        options = zip(shares, (solver.on_finer_mesh(), solver.with_finer_steps()), strict=True)
        # If the greater error cannot be afforded, the lesser is halved only while it counts.
        useful = [(share, each) for share, each in options if share > 0.25 * shares.sum()]
        if not (affordable := [option for option in useful if _work(option[1]) <= most_work]):
            break
        _, solver = max(affordable, key=lambda option: option[0])
        errors = _mesh_errors(survey, solver)
    return solver


def _work(solver: Conduction) -> float:
    """Nodes × steps. In two dimensions, each node also costs more the more of them there are."""
    per_node = 1 if isinstance(solver, Wall) else max(solver.nodes / 100, 1)
    return solver.nodes * len(solver.steps) * per_node


def _suited(
    survey: Survey, solver: Conduction, errors: np.ndarray
) -> tuple[Conduction, np.ndarray]:
    """Meshed anew if it is far outside its own tolerance here, where halving would be wasteful."""
    states, kept = survey.states, survey.margins.limit_states
    specimens = states.at(survey.deciding.points[:3]).table.to_dict("records")
    cases = [Case(each, survey.grid.places(each, kept.spot)[0], kept.time) for each in specimens]
    rises = [abs(solver.evaluate(c.inputs, c.place, c.time) - c.inputs["initial"]) for c in cases]
    if not errors.sum(0).max() > 4 * solver.tolerance * np.max(rises):
        return solver, errors
    unmeshed = states.prepared.study.model.under(states.conditions.load)
    suited = unmeshed.resolved([states.conditions.case(states.typical), *cases])
    assert isinstance(suited, Conduction)
    return suited, _mesh_errors(survey, suited)


def _chord_errors(survey: Survey) -> np.ndarray:
    """What a smooth curve through a simulator's outputs would add to each deciding margin."""
    states, grid, points = survey.states, survey.grid.finer().finer(), survey.deciding.points
    model, places = grid.model, grid.places(states.typical, grid.spots)[0]
    errors = np.zeros(len(points))
    if grid.outputs is None:
        return errors
    for row, inputs in enumerate(states.at(points).table.to_dict("records")):
        [chords] = grid.excesses(inputs, grid.states)
        bends = np.hstack([_bends(model, inputs, each, grid.times) for each in places])
        smooth = chords + grid.states.side * np.resize(bends, len(chords))
        errors[row] = np.nan_to_num(smooth.max() - chords.max())
    return errors


def _bends(model: ForwardModel, inputs: dict, place: float, times: np.ndarray) -> np.ndarray:
    """A spline less the chords, held to twice what the gentler end of each gap would give.

    A spline rings about a corner, where a load stops, although the outputs there are exact.

        |bend| ≤ 2 · min |second divided difference at either end| · (t − start) (end − t)
    """
    bends, outputs = model.interpolation_errors(inputs, place, times), model.output_times(place)
    if outputs is None or len(outputs := np.unique(outputs)) < 3:
        return bends
    slopes = np.diff(model.evaluate(inputs, place, outputs)[0]) / np.diff(outputs)
    at_outputs = np.r_[np.nan, abs(np.diff(slopes)) / (outputs[2:] - outputs[:-2]), np.nan]
    gap = np.searchsorted(outputs, times).clip(1, len(outputs) - 1)
    gentler = np.fmin(at_outputs[gap - 1], at_outputs[gap])
    most = 2 * gentler * abs((times - outputs[gap - 1]) * (outputs[gap] - times))
    return np.sign(bends) * np.fmin(abs(bends), most)


def _skipped_pulse(survey: Survey) -> str | None:
    """A lone pulse that comes and goes between two outputs leaves no bend in them to judge by."""
    states, grid = survey.states, survey.grid
    outputs = grid.outputs
    if outputs is None or len(outputs) < 2 or len(grid.times) < 2:
        return None
    for name, history in states.conditions.load.histories:
        times, values = np.array(history.times), values_of(history, states.typical)
        gap = np.searchsorted(outputs, times).clip(1, len(outputs) - 1)
        ends = np.interp(outputs[[gap - 1, gap]], times, values)  # (2, corners)
        is_within = (times > grid.times[0]) & (times < grid.times[-1]) & ~np.isin(times, outputs)
        beyond = np.maximum(values - ends.max(0), ends.min(0) - values) * is_within
        skipping = np.unique(gap[beyond > 0.5 * np.ptp(values)])
        # Where most gaps are alike, the load is a ripple, which the outputs sample at every phase.
        if 0 < len(skipping) <= max(0.25 * len(outputs), 1):
            first, last = outputs[skipping[0] - 1], outputs[skipping[0]]
            return f"a pulse of {name} falls between the model's outputs at {first:g} and {last:g}"
    return None
