"""A solver's mesh and steps, tried at the deciding specimens."""

from dataclasses import replace

import numpy as np

from thermal_pymc.models.builtin.conduction import RICHARDSON, Conduction
from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.interface import Case
from thermal_pymc.questions.compliance.grid import Grid
from thermal_pymc.questions.compliance.margins import Margins
from thermal_pymc.questions.compliance.sampling import Sampled, sampled
from thermal_pymc.questions.compliance.states import States
from thermal_pymc.questions.compliance.survey import Survey, surveyed
from thermal_pymc.questions.simulation import meshed_for

_MOST_SURVEYS = 3
# The most `_work` that halving may lead to. Without a polynomial every sample is a solve, so then
# the lesser limits hold, each for as long as it gives a verdict.
_MOST_WORK, _MOST_DIRECT_WORK = 600_000, (30_000, 200_000)
_REMEDY = "lower the model's `tolerance`"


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
    # The deciding specimens are those that peak on an output, so others about them are solved too.
    states, about = survey.states, survey.about_deciding
    true, seen = (
        Margins(states, grid, grid.states).at(np.vstack(list(about))).reshape(about.shape[:2])
        for grid in (Grid.of(states.requirement, solver), as_run)
    )
    errors = _mesh_errors(survey, solver).sum(0) + abs(np.nan_to_num(true - seen)).max(1)
    checked = found.with_error(errors, "the solver errs", _REMEDY)
    # A wall is quick enough to be asked for a better probability, and not only for a verdict.
    is_rough = isinstance(solver, Wall) and np.any(errors > survey.deciding.allowed)
    return None if is_rough or checked.reasons != found.reasons else checked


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
