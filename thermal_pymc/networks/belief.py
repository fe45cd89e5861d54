"""The belief network of McFarland and Swiler (SAND2005-5980, Figure 2) for one reading."""

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from thermal_pymc.errors import InputError
from thermal_pymc.networks.copula import Copula
from thermal_pymc.networks.nodes import CorrelatedNodes, Marginal
from thermal_pymc.networks.prediction import predictions, ready_to_score, why_unscorable
from thermal_pymc.study.correlations import before_learning
from thermal_pymc.study.measurement import MeasurementError
from thermal_pymc.study.preparation import prepare
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.sensor import shown
from thermal_pymc.study.study import Study


def network(
    study: Study | PreparedStudy,
    experiment: int | str = 0,
    sensor: str | None = None,
    time: float | None = None,
) -> pm.Model:
    """The belief network of one reading.

    Parameters
    ----------
    study : Study
    experiment : int or str
        Its position from zero, or its name.
    sensor : str, optional
    time : float, optional
        Which reading. Either may be left out where there is no choice.

    Returns
    -------
    pymc.Model
        It has a node for each input with a prior, the true temperature `T`, and for each measured
        quantity `x` the observed node `D_x` and, if it has a bias, `bias_x`. A sensor's lag and
        gain are part of `T`.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-2005", "my-study"))
    >>> [node.name for node in tp.network(study, 1).observed_RVs]
    ['D_q', 'D_T']
    """
    prepared = prepare(study)
    chosen = ready_to_score(prepared, experiment)
    reading, forward = chosen.reading(sensor, time), prepared.model_of(chosen)
    [predicted] = predictions(prepared, chosen, [reading])
    if reason := why_unscorable(prepared.study, chosen, reading, predicted):
        raise InputError(f"{chosen.name!r}, {reading.sensor.name!r}, {reading.time:g} s: {reason}")
    if "T" in chosen.priors:
        raise InputError("the network calls the true temperature T; give that input another name")
    correlations = before_learning(prepared.study.correlations, chosen.priors)
    correlated = CorrelatedNodes(Copula(chosen.priors, correlations))
    with pm.Model() as model:
        nodes = {
            name: correlated.add(name, Marginal.of_one(name, prior))
            for name, prior in chosen.priors.items()
        }
        inputs = {**chosen.inputs, **nodes}
        true = shown(forward, inputs, [reading.sensor.probe(forward, inputs, reading.time)], pt)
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
