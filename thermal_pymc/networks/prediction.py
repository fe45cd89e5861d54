"""The model's prediction of a reading, and whether the reading can be scored against it."""

from collections.abc import Sequence

import numpy as np

from thermal_pymc.physics.description import SCALES
from thermal_pymc.study.experiment import Experiment, Reading
from thermal_pymc.study.study import Study

# The standard deviation of rounding to 0.1 K. No thermocouple record is better than this.
_FINEST_ERROR = 0.1 / np.sqrt(12)


def predictions(study: Study, experiment: Experiment, readings: Sequence[Reading]) -> np.ndarray:
    """The model at the measured inputs and the prior means of the others."""
    depths = [reading.sensor.depth for reading in readings]
    return study.model.evaluate(experiment.nominal, depths, [r.time for r in readings])[0]


def finest_error(study: Study) -> float:
    return _FINEST_ERROR * SCALES[study.keys.temperature_unit].degrees_per_kelvin


def why_unscorable(
    study: Study, experiment: Experiment, reading: Reading, predicted: float
) -> str | None:
    error = reading.sensor.error
    if not experiment.priors:
        return "no input has a prior, so the prediction has no uncertainty; give one a prior"
    if reading.time <= 0:
        return "before heating starts the rise is zero whatever the inputs"
    if error.sigma.relative and not error.floor and error.sd(predicted) < finest_error(study):
        return (
            "the predicted rise is so small that a share of it is finer than a thermocouple "
            "reads; add a `floor` to the error"
        )
    return None
