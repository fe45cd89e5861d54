"""A solver's mesh and steps, tried at the specimens that decide the verdict."""

import numpy as np

from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.questions.compliance.sampling import Sampled, sampled
from thermal_pymc.questions.compliance.states import States
from thermal_pymc.questions.simulation import meshed_for

_MOST_HALVINGS = 2


def refined(states: States) -> Sampled:
    """On a mesh for the calibrated inputs, which is refined for as long as its error matters."""
    study, conditions = states.prepared.study, states.conditions
    model = meshed_for(study, conditions, [states.typical])
    assert isinstance(model, Conduction)
    found = sampled(states, model)
    if not _error_that_matters(found, model):
        return found
    deciding = found.deciding.drop_duplicates()
    solved = deciding[np.isfinite(states.peaks(model, deciding))]
    model = meshed_for(study, conditions, [states.typical, *solved.to_dict("records")])
    assert isinstance(model, Conduction)
    for _ in range(_MOST_HALVINGS):
        if _error_that_matters(found, model):
            model = model.on_finer_mesh().with_finer_steps()
    found = sampled(states, model)
    if not (error := _error_that_matters(found, model)):
        return found
    return found.withheld(
        f"the solver errs by {error:.2g} at the likeliest failures, which could change the answer; "
        "lower the model's `tolerance`"
    )


def misleads_surrogate(found: Sampled) -> bool:
    """Whether the runs behind a surrogate were solved on too coarse a mesh for these specimens."""
    solver = getattr(found.model, "original", None)
    return isinstance(solver, Conduction) and bool(_error_that_matters(found, solver))


def _error_that_matters(found: Sampled, solver: Conduction) -> float:
    """The largest such error in the deciding specimens' peaks, or zero."""
    states, deciding = found.states, found.deciding
    peaks = states.peaks(solver, deciding)
    finer = states.peaks(solver.on_finer_mesh().with_finer_steps(), deciding)
    errors = 4 / 3 * (finer - peaks)  # Richardson's estimate, for a solver of second order
    # Failed solves are judged where the probabilities are found.
    is_solved = np.isfinite(errors)
    return float(abs(errors[is_solved & found.matters(errors, peaks)]).max(initial=0))
