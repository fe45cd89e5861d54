"""The model's prediction of a reading, and whether the reading can be scored against it."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from thermal_pymc.data.units import DEGREES_PER_KELVIN
from thermal_pymc.forward import ForwardModel
from thermal_pymc.graphs import NumpyFunction
from thermal_pymc.study.experiment import Experiment, Reading
from thermal_pymc.study.study import Study

# The standard deviation of rounding to 0.1 K. No thermocouple record is better than this.
_FINEST_ERROR = 0.1 / np.sqrt(12)


@lru_cache(maxsize=8)
def evaluator(model: ForwardModel) -> Callable[..., np.ndarray]:
    """`model.temperature` on arrays: `evaluate(inputs, depth, time)`."""
    names = list(model.inputs)
    *inputs, depth, time = arguments = [pt.dvector() for _ in range(len(names) + 2)]
    temperature = model.temperature(dict(zip(names, inputs, strict=True)), depth, time)
    function = NumpyFunction(arguments, [temperature])

    def evaluate(inputs: Mapping[str, ArrayLike], depth: ArrayLike, time: ArrayLike) -> np.ndarray:
        values = (*(inputs[name] for name in names), depth, time)
        return function(*(np.atleast_1d(np.asarray(value, float)) for value in values))[0]

    return evaluate


def predictions(study: Study, experiment: Experiment, readings: Sequence[Reading]) -> np.ndarray:
    """The model at the measured inputs and the prior means of the others."""
    depths = [reading.sensor.depth for reading in readings]
    return evaluator(study.model)(experiment.nominal, depths, [r.time for r in readings])


def why_unscorable(
    study: Study, experiment: Experiment, reading: Reading, predicted: float
) -> str | None:
    error = reading.sensor.error
    if not experiment.priors:
        return "no input has a prior, so the prediction has no uncertainty; give one a prior"
    if reading.time <= 0:
        return "before heating starts the rise is zero whatever the inputs"
    finest = _FINEST_ERROR * DEGREES_PER_KELVIN[study.temperature_unit]
    if error.sigma.relative and not error.floor and error.sd(predicted) < finest:
        return (
            "the predicted rise is so small that a share of it is finer than a thermocouple "
            "reads; add a `floor` to the error"
        )
    return None
