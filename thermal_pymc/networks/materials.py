"""Material tests, each row of which is one more specimen from the population."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from thermal_pymc.errors import InputError
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.networks.copula import Copula
from thermal_pymc.networks.unknowns import Unknowns
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.materials import MaterialTests

_Correlations = Mapping[tuple[str, str], Any]


@dataclass(frozen=True)
class _Scatter:
    """One property's tests about the typical specimen's. Each array or graph is over the tests.

    Attributes
    ----------
    misses, noise
        The test less the typical property, and the test's own sd. They are of its logarithm if
        `is_logged`.
    effects
        For each input that scatters, what one sd of it does to the property.
    """

    tests: MaterialTests
    misses: Any
    noise: np.ndarray
    effects: dict[str, Any]
    is_logged: bool

    def variance(self, correlations: _Correlations) -> Any:
        return self.noise**2 + _covariance(self.effects, self.effects, correlations)


def materials_log_likelihood(
    unknowns: Unknowns, model: ForwardModel, shared: Mapping[str, Any]
) -> Any:
    """The log likelihood of a study's material tests, with each specimen's inputs integrated out.

    A test is normal about the typical specimen's property f, or log-normal if an input that
    scatters is. With μᵢ and sᵢ the mean and sd of each input that scatters, Cᵢⱼ their correlations
    and σ the test's noise,

        mean     = f(μ)
        variance = σ² + Σᵢⱼ eᵢ Cᵢⱼ eⱼ,    eᵢ = f(μᵢ + sᵢ/2) − f(μᵢ − sᵢ/2)

    That is exact for a property that is linear in normal inputs, or a product of log-normal ones.
    Two properties on one row, with the effects e and e′, have the covariance Σᵢⱼ eᵢ Cᵢⱼ e′ⱼ if
    their inputs are correlated. `shared` has the variables that all specimens have in common.
    """
    study, total = unknowns.study, pt.constant(0.0, dtype="float64")
    typical = study.conditions[0]
    correlations = unknowns.correlations(typical.priors, shared, pt)
    for _, table in groupby(study.materials, lambda tests: id(tests.entry)):
        scatters = [_scatter(unknowns, model, tests, typical, shared) for tests in table]
        for each in scatters:
            variance = each.variance(correlations)
            total -= 0.5 * (each.misses**2 / variance + pt.log(2 * np.pi * variance)).sum()
            # Dividing by y turns a density of log y into one of y, so evidences stay comparable.
            total -= np.log(each.tests.values).sum() if each.is_logged else 0.0
        if len(joined := _joined(scatters, correlations)) > 1:
            total += _log_copula(joined, correlations).sum()
    return total


def _scatter(
    unknowns: Unknowns,
    model: ForwardModel,
    tests: MaterialTests,
    typical: Experiment,
    shared: Mapping[str, Any],
) -> _Scatter:
    """`typical` gives the known inputs, and the populations."""

    def measured(inputs: Mapping[str, Any]) -> Any:
        return model.material(tests.name, tests.layer, inputs, tests.temperatures)

    # Only the inputs that appear in the property's graph can explain its scatter.
    symbols = {name: pt.dscalar() for name in model.inputs}
    used = set(ancestors([measured(symbols)]))
    varying = {n: prior for n, prior in unknowns.own(typical).items() if symbols.get(n) in used}
    if not varying and not tests.sigma.all():
        raise InputError(
            f"materials: nothing explains the scatter in {tests.name}; give it a prior with "
            "per_experiment = true, or the tests a `sigma`"
        )
    is_logged = any(prior.dist == "LogNormal" for prior in varying.values())
    warp = pt.log if is_logged else pt.as_tensor

    def property_with(shifted: str | None = None, sds: float = 0.0) -> Any:
        """f, or its log, for each test. The input `shifted` is `sds` away from its mean."""
        inputs = {name: shared.get(name, value) for name, value in typical.nominal.items()}
        for name, prior in varying.items():
            # These are of the input's logarithm, if it is log-normal.
            centre, spread = prior.mean, prior.sd
            if prior.hyper or prior.dist == "LogNormal":
                centre, spread = unknowns.parameters(name, prior, shared).values()
            value = centre + sds * spread if name == shifted else centre
            inputs[name] = pt.exp(value) if prior.dist == "LogNormal" else value
        return warp(measured(inputs))

    # To first order, the noise in log y is σ / y.
    noise = tests.sigma / tests.values if is_logged else tests.sigma
    effects = {name: property_with(name, 0.5) - property_with(name, -0.5) for name in varying}
    return _Scatter(tests, warp(tests.values) - property_with(), noise, effects, is_logged)


def _covariance(
    first: Mapping[str, Any], second: Mapping[str, Any], correlations: _Correlations
) -> Any:
    """Σᵢⱼ eᵢ Cᵢⱼ e′ⱼ, from two properties' effects."""
    total = sum(first[name] * second[name] for name in first if name in second)
    for pair, correlation in correlations.items():
        for one, other in (pair, pair[::-1]):
            if one in first and other in second:
                total = total + first[one] * correlation * second[other]
    return total


def _joined(scatters: Sequence[_Scatter], correlations: _Correlations) -> list[_Scatter]:
    """The properties that depend on a correlated input."""
    correlated = {name for pair in correlations for name in pair}
    return [each for each in scatters if correlated & each.effects.keys()]


def _log_copula(scatters: Sequence[_Scatter], correlations: _Correlations) -> Any:
    """For each row of one table, the joint density of its tests over the product of their own.

    A property that a row lacks gets no miss and no effects there, and so drops out.
    """
    rows = np.unique(np.concatenate([each.tests.rows for each in scatters]))
    scores, effects = {}, {}
    for each in scatters:
        name, sd = each.tests.name, pt.sqrt(each.variance(correlations))
        # Each row of the table takes its test from here, or the first test times zero.
        is_tested = np.isin(rows, each.tests.rows)
        places = np.where(is_tested, is_tested.cumsum() - 1, 0)
        scores[name] = (each.misses / sd)[places] * is_tested
        effects[name] = {key: (e / sd)[places] * is_tested for key, e in each.effects.items()}
    between = {
        (first, second): _covariance(effects[first], effects[second], correlations)
        for first, second in combinations(scores, 2)
    }
    return Copula(scores, between, pt).log_density(scores)
