"""The model's prediction of a reading, and whether the reading can be scored against it."""

from collections.abc import Sequence

import numpy as np

from thermal_pymc.physics.description import SCALES
from thermal_pymc.study.correlations import linked
from thermal_pymc.study.experiment import Experiment, Reading
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study

# The standard deviation of rounding to 0.1 K. No thermocouple record is better than this.
_FINEST_ERROR = 0.1 / np.sqrt(12)


def predictions(
    prepared: PreparedStudy, experiment: Experiment, readings: Sequence[Reading]
) -> np.ndarray:
    """The model at the measured inputs and the prior means of the others."""
    names, times = np.array([r.sensor.name for r in readings]), np.array([r.time for r in readings])
    predicted = np.empty(len(readings))
    for name in dict.fromkeys(names.tolist()):
        predicted[names == name] = prepared.nominal(experiment, name, times[names == name])
    return predicted


def ready_to_score(prepared: PreparedStudy, which: int | str) -> Experiment:
    """An experiment whose readings can each get a factor, with any surrogate's error as noise."""
    prepared.study.require_noise_for(["validation"])
    prepared.require_covered(experiment := prepared.study.experiment(which))
    return prepared.with_model_error(experiment)


def finest_error(study: Study) -> float:
    return _FINEST_ERROR * SCALES[study.keys.temperature_unit].degrees_per_kelvin


def why_unscorable(
    study: Study, experiment: Experiment, reading: Reading, predicted: float
) -> str | None:
    error = reading.sensor.error
    if not experiment.priors:
        return "no input has a prior, so the prediction has no uncertainty; give one a prior"
    if reading.time <= 0 and study.axis == "time":
        return "before heating starts the rise is zero whatever the inputs"
    if error.sigma.relative and not error.floor and error.sd(predicted) < finest_error(study):
        return (
            "the predicted rise is so small that a share of it is finer than a thermocouple "
            "reads; add a `floor` to the error"
        )
    for group in linked([each for each in study.correlations if each.acts_on(experiment.priors)]):
        measured = [name for name in experiment.measured if any(name in c.inputs for c in group)]
        if len(measured) > 1:
            return (
                f"{' and '.join(measured)} are correlated and each is measured, which a reading's "
                "own factor cannot allow for; ask for `joint`, which does"
            )
    return None
