"""The belief network of McFarland and Swiler (SAND2005-5980, Figure 2) for one reading."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from thermal_pymc.errors import InputError
from thermal_pymc.networks.nodes import prior_node
from thermal_pymc.networks.prediction import predictions, why_unscorable
from thermal_pymc.study.measurement import MeasurementError
from thermal_pymc.study.prepared import prepared, require_comparable
from thermal_pymc.study.study import Study


def network(
    study: Study, experiment: int | str = 0, sensor: str | None = None, time: float | None = None
) -> pm.Model:
    """The network for the reading of `sensor` at `time` (s) in `experiment`.

    It has a node for each input with a prior, the true temperature `T`, and for each measured
    quantity `x` the observed node `D_x` and, if it has a bias, `bias_x`.
    """
    require_comparable(study := prepared(study))
    chosen = study.experiment(experiment)
    reading = chosen.reading(sensor, time)
    if reason := why_unscorable(study, chosen, reading, predictions(study, chosen, [reading])[0]):
        raise InputError(f"{chosen.name!r}, {reading.sensor.name!r}, {reading.time:g} s: {reason}")
    if "T" in chosen.priors:
        raise InputError("the network calls the true temperature T; give that input another name")
    with pm.Model() as model:
        nodes = {name: prior_node(name, prior) for name, prior in chosen.priors.items()}
        inputs = {**chosen.inputs, **nodes}
        place = pt.as_tensor(reading.sensor.place(inputs)).astype("float64")[None]
        true = study.model.temperature(inputs, place, np.array([reading.time]))
        true = pm.Deterministic("T", true.sum())
        for name, measurement in chosen.measured.items():
            _observe(name, nodes[name], measurement.value, measurement.error)
        _observe("T", true, reading.value, reading.sensor.error)
    return model


def _observe(name: str, true: TensorVariable, value: float, error: MeasurementError) -> None:
    width = error.bias.amount
    if not width:
        bias = 0.0
    elif error.bias.relative:
        share = pm.Uniform(f"bias_{name}_share", -width, width)
        bias = pm.Deterministic(f"bias_{name}", share * (true - error.origin))
    else:
        bias = pm.Uniform(f"bias_{name}", -width, width)
    pm.Normal(f"D_{name}", true + bias, error.noise(true), observed=value)
