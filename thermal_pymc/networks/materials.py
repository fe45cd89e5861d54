"""Material tests, each of which is one more specimen from the population."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from thermal_pymc.errors import InputError
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.materials import MaterialTests

Population = Callable[[str], tuple[Any, Any]]


def material_log_likelihood(
    model: ForwardModel,
    tests: MaterialTests,
    typical: Experiment,
    shared: Mapping[str, Any],
    population: Population,
) -> Any:
    """Normal about the typical specimen's property, or log-normal if its scatter is.

    That is exact for a property that is linear, or a product, in the inputs that scatter.
    """

    def measured(inputs: Mapping[str, Any]) -> Any:
        return model.material(tests.name, tests.layer, inputs, tests.temperatures)

    symbols = {name: pt.dscalar() for name in model.inputs}
    used = set(ancestors([measured(symbols)]))
    varying = [n for n in typical.priors if symbols.get(n) in used and n not in shared]
    if not varying and not tests.sigma.all():
        raise InputError(
            f"materials: nothing explains the scatter in {tests.name}; give it a prior with "
            "per_experiment = true, or the tests a `sigma`"
        )
    is_logged = any(typical.priors[name].dist == "LogNormal" for name in varying)
    warp = pt.log if is_logged else pt.as_tensor

    def at(shifted: str, steps: float) -> Any:
        inputs = {name: shared.get(name, value) for name, value in typical.nominal.items()}
        for name in varying:
            centre, spread = population(name)
            value = centre + steps * spread if name == shifted else centre
            inputs[name] = pt.exp(value) if typical.priors[name].dist == "LogNormal" else value
        return warp(measured(inputs))

    variance = (tests.sigma / (tests.values if is_logged else 1)) ** 2
    variance = variance + sum((at(name, 0.5) - at(name, -0.5)) ** 2 for name in varying)
    squares = (warp(tests.values) - at("", 0)) ** 2 / variance
    jacobian = np.log(tests.values).sum() if is_logged else 0.0
    return -0.5 * (squares + pt.log(2 * np.pi * variance)).sum() - jacobian
