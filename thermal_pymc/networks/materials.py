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

# From an input's name to its mean and sd over specimens, or those of its log if it is log-normal.
Population = Callable[[str], tuple[Any, Any]]


def material_log_likelihood(
    model: ForwardModel,
    tests: MaterialTests,
    typical: Experiment,
    shared: Mapping[str, Any],
    population: Population,
) -> Any:
    """The log likelihood of `tests`, with each tested specimen's own inputs integrated out.

    A test is normal about the typical specimen's property f, or log-normal if an input that
    scatters is. With μᵢ and sᵢ the mean and sd of each input that scatters, and σ the test's noise,

        mean     = f(μ)
        variance = σ² + Σᵢ (f(μᵢ + sᵢ/2) − f(μᵢ − sᵢ/2))²

    That is exact for a property that is linear, or a product, in the inputs that scatter. `shared`
    has the variables that all specimens have in common, and `typical` gives the known inputs.
    """

    def measured(inputs: Mapping[str, Any]) -> Any:
        return model.material(tests.name, tests.layer, inputs, tests.temperatures)

    # Only the inputs that appear in the property's graph can explain its scatter.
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

    def property_with(shifted: str | None = None, sds: float = 0.0) -> Any:
        """f, or its log, for each test. The input `shifted` is `sds` away from its mean."""
        inputs = {name: shared.get(name, value) for name, value in typical.nominal.items()}
        for name in varying:
            centre, spread = population(name)
            value = centre + sds * spread if name == shifted else centre
            inputs[name] = pt.exp(value) if typical.priors[name].dist == "LogNormal" else value
        return warp(measured(inputs))

    # To first order, the noise in log y is σ / y.
    noise = tests.sigma / tests.values if is_logged else tests.sigma
    effects = [property_with(name, 0.5) - property_with(name, -0.5) for name in varying]
    variance = noise**2 + sum(effect**2 for effect in effects)
    squares = (warp(tests.values) - property_with()) ** 2 / variance
    # Dividing by y turns a density of log y into one of y, so that evidences stay comparable.
    jacobian = np.log(tests.values).sum() if is_logged else 0.0
    return -0.5 * (squares + pt.log(2 * np.pi * variance)).sum() - jacobian
