"""Compliance in one call: the probabilities, the checks on them, and the reasons for doubt."""

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtr, softmax

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.inference.retries import study_seed
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.questions import adequacy
from thermal_pymc.questions.calibration.calibrate import calibration_of
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.compliance import output_check, readings, solver_check, surrogate_check
from thermal_pymc.questions.compliance.pairing import require_same_basis
from thermal_pymc.questions.compliance.peaks import band_of, failure_modes, peak_of
from thermal_pymc.questions.compliance.result import SURE, Compliance, ComplianceAnswer
from thermal_pymc.questions.compliance.sampling import Sampled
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
    """The chance that a specimen passes one of the study's limits, and how sure that is.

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
        With `verdict`, `probability`, `interval` and `confidence`, and in degrees `peak` and
        `margin`. `flags` says why a verdict is withheld, and `notes` what else qualifies it.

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
        prepared = calibration.campaign.prepared
    else:
        require_same_basis(keys, calibration.study)
        prepared = _with_runs_to_spare(study)
    return _assessed(Inquiry(prepared, seed), prepared, calibration)


def answer(inquiry: Inquiry) -> ComplianceAnswer:
    study = inquiry.study
    inquiry.prepared.require_covered(study.conditions[-1])
    if not (study.experiments or study.materials):
        return ComplianceAnswer(_assessed(inquiry, inquiry.prepared, None))
    calibration = inquiry.once(calibration_of)
    return ComplianceAnswer(_assessed(inquiry, calibration.campaign.prepared, calibration))


def _with_runs_to_spare(study: Study | PreparedStudy) -> PreparedStudy:
    """A surrogate's first design leaves runs for the likeliest failures."""
    return study if isinstance(study, PreparedStudy) else prepare_for(study, True, None, True)


def _assessed(
    inquiry: Inquiry, prepared: PreparedStudy, calibration: Calibration | None
) -> Compliance:
    """`prepared` has the models that the calibration ended with, if it was of this very study."""
    with one_blas_thread():
        states = States(prepared, calibration, inquiry.seed)
        found = output_check.with_interpolation_checked(_checked(states))
        survey, requirement, conditions = found.survey, states.requirement, states.conditions
        # What was fitted is the calibration's to say, and another study may hold out other tests.
        tests, model = calibration.study if calibration else prepared.study, survey.grid.model
        reached = temperatures_reached(tests, model, conditions, states.typical)
        solver_error = model.discretisation_error(conditions.case(states.typical))
        extreme, modes, band = peak_of(survey), failure_modes(survey), band_of(survey)
    reasons = list(found.reasons)
    if calibration and not calibration.converged:
        reasons.append("it rests on a calibration that has not converged")
    is_asked = requirement.probability is not None
    converged = not (found.reasons and is_asked) and (calibration is None or calibration.converged)
    verdict = found.verdict if converged else None
    flags = [f"There is no verdict on compliance, since {reason}." for reason in reasons]
    notes = [*_why_undecided(found) * converged, *found.notes, *_restated(states)]

    objections = readings.objections(calibration, requirement) if calibration else []
    # Judging the model takes a sampler's run, so it waits until nothing else stands in the way.
    if verdict == "meets" and tests.experiments and not objections:
        objections = list(filter(None, [adequacy.objection_to_model(inquiry)]))
    if verdict == "meets" and objections:
        verdict = "undecided"
        flags += [f"Compliance is undecided, since {objection}." for objection in objections]
    else:
        notes += [f"Note that {objection}." for objection in objections]
    notes += _if_the_error_is_larger(found) if verdict == "meets" else []
    confidence, confidence_mcse = found.confidence if is_asked else (None, None)
    return Compliance(
        verdict=verdict,
        converged=converged,
        limit=requirement.limit,
        lower_limit=requirement.lower_limit,
        window=requirement.window,
        requirement=requirement.probability,
        probability=found.probability,
        probability_mcse=found.probability_mcse,
        draws=found.draws,
        confidence=confidence,
        confidence_mcse=confidence_mcse,
        extreme=extreme,
        modes=modes,
        band=band,
        drivers=_drivers(found),
        extrapolation=extrapolation(tests, conditions, reached),
        discretisation_error=solver_error,
        temperature_unit=prepared.study.temperature_unit,
        time_unit=prepared.study.time_unit,
        flags=flags,
        notes=notes,
    )


def _checked(states: States) -> Sampled:
    """The probabilities, from a model that has been tried where they decide the verdict."""
    prepared, conditions = states.prepared, states.conditions
    prepared.require_covered(conditions)
    # A surrogate knows only the depths that it was fitted at.
    has_more_depths = states.requirement.is_anywhere or states.requirement.joints
    is_served = conditions.load in prepared.surrogates and not has_more_depths
    if is_served and (found := solver_check.with_original_checked(surrogate_check.refined(states))):
        return found
    if isinstance(prepared.study.model, Conduction):
        return solver_check.refined(states)
    return output_check.called_directly(states)


def _why_undecided(found: Sampled) -> list[str]:
    """If the confidence alone would seem to give a verdict."""
    allowed, (confidence, _) = found.states.requirement.probability, found.confidence
    if allowed is None or found.verdict != "undecided" or 1 - SURE < confidence < SURE:
        return []
    if confidence >= SURE and found.probability >= allowed:
        return [
            "The mean probability is over the requirement all the same, since what is not known "
            "leaves a small chance of a much worse design."
        ]
    return ["The answer is within its own numerical error of the requirement."]


def _if_the_error_is_larger(found: Sampled) -> list[str]:
    """What the far tail of an assumed prior on the error's size would do, which is left out.

    If the error has the share a of a mode at the score β, and is s times its RMS, that mode has

        P = Φ(−β / √(1 − a² + a² s²))
    """
    states, (directions, distances) = found.states, found.survey.modes
    if np.ptp(states.specimens.error_sizes):
        return []
    sizes = states.drawn_sizes(states.learnt, states.count)[:, None]
    shares = (directions[:, states.is_error] ** 2).sum(1)
    stretches = np.sqrt(np.maximum(1 - shares + shares * sizes**2, 1e-12))
    chance = ndtr(-distances / stretches).mean(0).max()
    if not np.ptp(sizes) or chance < (states.requirement.probability or 1):
        return []
    return [
        "This takes the model's error as normal, at the RMS size that was learnt. With the whole "
        f"of the prior that was assumed for that size, the chance would be about {chance:.1g}; "
        "state `discrepancy` under [errors] to have your own prior carried in full."
    ]


def _restated(states: States) -> list[str]:
    return [
        f"[compliance] restates {name}, so what the calibration learnt of it is not used."
        for name in states.restated
    ]


def _drivers(found: Sampled) -> pd.DataFrame:
    """Shares of the directions of failure, and of the variance of the probability's rank."""
    states, modes, rows = found.states, found.survey.modes, []
    likelihoods = softmax(log_ndtr(-modes.distances))
    squares = {n: likelihoods @ s**2 for n, s in states.own_scores(modes.directions).items()}
    if total := sum(squares.values()):
        rows += [(name, "variability", square / total) for name, square in squares.items()]
    if np.ptp(found.draws):
        errors = states.specimens.error_scores * found.survey.margins.error_sd(
            states.specimens
        ).max(1)
        knowledge = pd.DataFrame(states.values | {"the model's own error": errors})
        ranks = knowledge.iloc[found.which].reset_index(drop=True).rank()
        shares = ranks.loc[:, ranks.std() > 0].corrwith(pd.Series(found.draws).rank()) ** 2
        rows += [(name, "knowledge", share) for name, share in (shares / shares.sum()).items()]
    table = pd.DataFrame(rows, columns=["name", "kind", "share"])
    return table.sort_values(["kind", "share"], ascending=False, ignore_index=True)
