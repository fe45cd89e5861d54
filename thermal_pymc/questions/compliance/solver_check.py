"""A mesh, or the interpolation of a simulator's outputs, tried at the deciding specimens."""

import numpy as np

from thermal_pymc.models.builtin.conduction import RICHARDSON, Conduction
from thermal_pymc.questions.compliance.sampling import Peak, Sampled, sampled
from thermal_pymc.questions.compliance.states import States
from thermal_pymc.questions.simulation import meshed_for

_MOST_HALVINGS = 4
_MOST_WORK = 20_000  # nodes × steps, beyond which they are not halved again


def refined(states: States) -> Sampled:
    """On a mesh for the calibrated inputs, which is refined for as long as its error matters."""
    conditions = states.conditions
    unmeshed = states.prepared.study.model.under(conditions.load)
    model = meshed_for(unmeshed, conditions, [states.typical])
    assert isinstance(model, Conduction)
    found = sampled(states, model)
    if not _error_that_matters(found, model):
        return found
    deciding = found.deciding.drop_duplicates()
    solved = deciding[np.isfinite(states.peaks(model, deciding))]
    model = meshed_for(unmeshed, conditions, [states.typical, *solved.to_dict("records")])
    assert isinstance(model, Conduction)
    for _ in range(_MOST_HALVINGS):
        if model.nodes * len(model.steps) > _MOST_WORK or not _error_that_matters(found, model):
            break
        model = model.halved()
    found = sampled(states, model, _shifted(found, model))
    if not (error := _error_that_matters(found, model)):
        return found
    return found.withheld(
        f"the solver errs by {error:.2g} at the likeliest failures, which could change the answer; "
        "lower the model's `tolerance`"
    )


def with_interpolation_checked(found: Sampled) -> Sampled:
    """Only the user can give a simulator's outputs more closely, so the verdict is withheld."""
    states, deciding, model = found.states, found.deciding, found.model
    outputs = model.output_times(place := states.sensor.depth)
    if outputs is None:
        return found
    errors = np.zeros(len(deciding))
    for row, inputs in enumerate(deciding.to_dict("records")):
        [chords] = model.evaluate(inputs, place, states.times)
        smooth = chords + model.interpolation_errors(inputs, place, states.times)
        errors[row] = np.nan_to_num(smooth.max() - chords.max())
    peaks = states.peaks(model, deciding)
    if not (error := abs(errors[np.isfinite(peaks) & found.matters(errors, peaks)]).max(initial=0)):
        return found
    return found.withheld(
        f"interpolating the model's outputs errs by about {error:.2g} at the likeliest failures, "
        "which could change the answer; give them more closely"
    )


def misleads_surrogate(found: Sampled) -> bool:
    """Whether the runs behind a surrogate were solved on too coarse a mesh for these specimens."""
    solver = getattr(found.model, "original", None)
    return isinstance(solver, Conduction) and bool(_error_that_matters(found, solver))


def _shifted(coarse: Sampled, fine: Conduction) -> Peak | None:
    """The coarse peaks moved onto the fine ones, if one shift serves every deciding state.

    That saves thousands of fine solves. It is not tried if specimens vary, since their failures
    then lie elsewhere too.
    """
    states = coarse.states
    if states.varying:
        return None
    peaks = states.peaks(fine, coarse.deciding)
    gaps = peaks - states.peaks(coarse.model, coarse.deciding)
    if coarse.matters(gaps - (shift := gaps.mean()), peaks).any():
        return None
    return lambda inputs: states.peaks(coarse.model, inputs) + shift


def _error_that_matters(found: Sampled, solver: Conduction) -> float:
    """The largest such error in the deciding specimens' peaks, or zero."""
    states, deciding = found.states, found.deciding
    peaks = states.peaks(solver, deciding)
    # Richardson's estimates, for a solver of second order. They are taken apart and added, since
    # on a coarse mesh the two can cancel by chance.
    finer = solver.on_finer_mesh(), solver.with_finer_steps()
    size = RICHARDSON * sum(abs(states.peaks(each, deciding) - peaks) for each in finer)
    errors = np.copysign(size, states.requirement.limit - peaks)
    # Failed solves are judged where the probabilities are found.
    is_solved = np.isfinite(errors)
    return float(abs(errors[is_solved & found.matters(errors, peaks)]).max(initial=0))
