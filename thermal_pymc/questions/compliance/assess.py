"""Compliance in one call: the probabilities, the checks on them, and the reasons for doubt."""

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.inference.retries import study_seed
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.questions.calibration.calibrate import calibration_of
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.compliance import readings, solver_check, surrogate_check
from thermal_pymc.questions.compliance.pairing import require_same_basis
from thermal_pymc.questions.compliance.result import Compliance, ComplianceAnswer
from thermal_pymc.questions.compliance.sampling import Sampled, sampled
from thermal_pymc.questions.compliance.states import States
from thermal_pymc.questions.extrapolation import extrapolation, temperatures_reached
from thermal_pymc.questions.inquiry import Inquiry, plain_study
from thermal_pymc.study.preparation import prepare_for
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study
from thermal_pymc.tensors.threads import one_blas_thread


def compliance(
    study: Study | PreparedStudy,
    calibration: Calibration | None = None,
    *,
    random_seed: Seed = None,
) -> Compliance:
    """The chance that a specimen exceeds the study's limit, and how sure that is.

    Parameters
    ----------
    study : Study
        It needs `[compliance]`.
    calibration : Calibration, optional
        Of this study, or of one with the same model, inputs and data. Without one, the study is
        calibrated first if it has any data.
    random_seed : int, optional
        By default the study's, or a fresh one.

    Returns
    -------
    Compliance
        With `verdict`, `probability`, `interval`, `confidence`, `drivers` and `extrapolation`.
        `flags` says why a verdict is withheld, and `notes` what else qualifies the answer.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-challenge", "my-study"))
    >>> tp.compliance(study).verdict
    'fails'
    """
    if (keys := plain_study(study)).requirement is None:
        raise InputError("the study states no limit; add [compliance]")
    seed = study_seed(keys, random_seed)
    if calibration is None:
        return answer(Inquiry(_with_runs_to_spare(study), seed)).result
    if calibration.study is keys:
        return _assessed(calibration.campaign.prepared, calibration, seed)
    require_same_basis(keys, calibration.study)
    return _assessed(_with_runs_to_spare(study), calibration, seed)


def answer(inquiry: Inquiry) -> ComplianceAnswer:
    study = inquiry.study
    inquiry.prepared.require_covered(study.conditions[-1])
    if not (study.experiments or study.materials):
        return ComplianceAnswer(_assessed(inquiry.prepared, None, inquiry.seed))
    calibration = inquiry.once(calibration_of)
    return ComplianceAnswer(_assessed(calibration.campaign.prepared, calibration, inquiry.seed))


def _with_runs_to_spare(study: Study | PreparedStudy) -> PreparedStudy:
    """A surrogate's first design leaves runs for the likeliest failures."""
    return study if isinstance(study, PreparedStudy) else prepare_for(study, True, None, True)


def _assessed(prepared: PreparedStudy, calibration: Calibration | None, seed: int) -> Compliance:
    with one_blas_thread():
        states = States(prepared, calibration, seed)
        found = solver_check.with_interpolation_checked(_checked(states))
        requirement, conditions = states.requirement, states.conditions
        reasons, notes = list(found.reasons), [*found.notes, *_restated(states)]
        if calibration:
            objections = readings.objections(calibration, requirement)
            if found.verdict == "meets":
                reasons += objections
            else:
                notes += [f"Note that {objection}." for objection in objections]
        # What was fitted is the calibration's to say, and another study may hold out other tests.
        tests = calibration.study if calibration else prepared.study
        reached = temperatures_reached(tests, found.model, conditions, states.typical)
        solver_error = found.model.discretisation_error(conditions.case(states.typical))
    is_withheld = bool(reasons and requirement.probability)
    return Compliance(
        requirement.limit,
        requirement.probability,
        found.probability,
        found.probability_mcse,
        found.draws,
        _drivers(found),
        extrapolation(tests, conditions, reached),
        solver_error,
        (calibration is None or calibration.converged) and not is_withheld,
        [f"There is no verdict on compliance, since {reason}." for reason in reasons],
        notes,
    )


def _checked(states: States) -> Sampled:
    """The probabilities, from a model that has been tried where they decide the verdict."""
    prepared, conditions = states.prepared, states.conditions
    prepared.require_covered(conditions)
    if conditions.load in prepared.surrogates:
        found = surrogate_check.refined(states)
        # No number of runs mends a surrogate of a solver whose own mesh is too coarse.
        if not solver_check.misleads_surrogate(found):
            return found
    if isinstance(prepared.study.model, Conduction):
        return solver_check.refined(states)
    return sampled(states, prepared.model_of(conditions))


def _restated(states: States) -> list[str]:
    return [
        f"[compliance] restates {name}, so what the calibration learnt of it is not used."
        for name in states.restated
    ]


def _drivers(found: Sampled) -> pd.DataFrame:
    """Shares of the direction of failure, and of the variance of the probability's rank."""
    variability = zip(found.states.varying, found.direction**2, strict=True)
    rows = [(name, "variability", share) for name, share in variability]
    if np.ptp(found.draws):
        ranks = pd.DataFrame(found.knowledge).rank()
        shares = ranks.loc[:, ranks.std() > 0].corrwith(pd.Series(found.draws).rank()) ** 2
        rows += [(name, "knowledge", share) for name, share in (shares / shares.sum()).items()]
    table = pd.DataFrame(rows, columns=["name", "kind", "share"])
    return table.sort_values(["kind", "share"], ascending=False, ignore_index=True)
