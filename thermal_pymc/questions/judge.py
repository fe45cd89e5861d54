"""The verdict on a model, its rivals and metrics, and the compliance question."""

import warnings

import numpy as np
import pandas as pd

from thermal_pymc.errors import ConvergenceWarning, InputError
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.inference.retries import study_seed
from thermal_pymc.questions import verdict as joint
from thermal_pymc.questions.calibration.calibrate import calibrate
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.compliance import Compliance, assess_compliance
from thermal_pymc.questions.metrics import Metrics, leave_one_out, trend_table
from thermal_pymc.study.measurement import Size
from thermal_pymc.study.prepared import prepared, require_comparable
from thermal_pymc.study.study import Study
from thermal_pymc.tensors.threads import one_blas_thread


def joint_factor(
    study: Study, discrepancy: float | str | None = None, *, random_seed: Seed = None
) -> joint.JointFactor:
    """The model against itself plus a smooth `discrepancy`, over all experiments at once.

    `discrepancy` is the size that matters, in degrees or as a share such as "3%". It defaults to
    the study's.
    """
    size = study.joint if discrepancy is None else Size.parse(discrepancy, study.temperature_unit)
    if not size or not size.amount:
        raise InputError('state the size of error that matters, as in discrepancy="3%"')
    seed = study_seed(study, random_seed)
    result = joint.joint_factor(_as_it_stands(study, seed), size, np.random.default_rng([seed, 1]))
    if not result.converged:
        warnings.warn("the joint factor has not converged", ConvergenceWarning, stacklevel=2)
    return result


def compare_models(study: Study, *rivals: Study, random_seed: Seed = None) -> pd.DataFrame:
    """The Bayes factor of each rival over `study`, each as it stands. Positive favours the rival.

    `rivals` default to the study's own, and must hold the same readings and material tests.
    """
    seed, rows = study_seed(study, random_seed), []
    for rival in rivals or study.rivals.values():
        if not np.array_equal(_data(study), _data(rival)):
            raise InputError(f"{rival.title!r} has other data; a Bayes factor needs the same")
        theirs, ours = (_as_it_stands(each, seed) for each in (rival, study))
        status = {"converged": theirs.converged and ours.converged}
        rows.append(
            {"rival": rival.title} | joint.evidence_ratio(theirs.draws, ours.draws) | status
        )
    if not rows:
        raise InputError("there is nothing to compare with; pass a second study, or add [[rivals]]")
    return pd.DataFrame(rows)


def validation_metrics(study: Study, *, random_seed: Seed = None) -> Metrics:
    """Area, u-pooling and reliability metrics by regime, and leave-one-experiment-out checks."""
    seed = study_seed(study, random_seed)
    rng = np.random.default_rng([seed, 2])
    return leave_one_out(_as_it_stands(study, seed), study.tolerance or study.joint, rng)


def material_trends(study: Study) -> pd.DataFrame:
    """Each tested property's mean and sd, and its least-squares line against temperature."""
    return trend_table(study.materials)


def compliance(
    study: Study, calibration: Calibration | None = None, *, random_seed: Seed = None
) -> Compliance:
    """The chance of exceeding the study's limit. Without `calibration`, one is made first."""
    if study.requirement is None:
        raise InputError("the study states no limit; add [compliance]")
    seed, ready = study_seed(study, random_seed), prepared(study)
    require_comparable(ready, ready.conditions[-1:])
    if calibration is None and (study.experiments or study.materials):
        calibration = calibrate(study, random_seed=seed)
    with one_blas_thread():
        return assess_compliance(ready, calibration, np.random.default_rng([seed, 3]))


def _as_it_stands(study: Study, seed: int) -> joint.AsItStands:
    if not study.experiments:
        raise InputError("there is nothing to validate against; add `experiments`")
    if study.built.get("seed") != seed:
        plain = joint.as_it_stands(study, np.random.default_rng([seed, 0]))
        study.built |= {"seed": seed, "as it stands": plain}
    return study.built["as it stands"]


def _data(study: Study) -> np.ndarray:
    measured = [each.value for e in study.experiments for each in e.measured.values()]
    readings = [experiment.readings.values for experiment in study.experiments]
    return np.concatenate([*readings, measured, *(tests.values for tests in study.materials)])
