"""The default likelihoods of both algorithms against dense normals, with their gradients."""

import numpy as np
import pytensor.tensor as pt
import pytest

import thermal_pymc as tp
from tests.contract import dense
from tests.contract.problem import (
    DEPTH,
    KINDS,
    SENSOR,
    SLAB,
    SURROGATES,
    assert_has_the_dense_likelihood,
    evaluated,
    uniform,
)
from tests.studies import normal

SEVERAL = (20.0, 35.0, 35.0, 70.0)
ROUGH = {"initials": SEVERAL, "model": {"components": 2}}
SPECTRAL = {"algorithm": "spectral", "initials": SEVERAL}
INSTRUMENT = {
    "error": {"gain": "3%", "bias": 0.5},
    "lag": uniform(0.5, 3),
    "start": normal(-1.5, 0.2),
}
CASES = {
    "binned, as many as are not binned": ("slab", {"count": 40}),
    "binned, the fewest that are": ("slab", {"count": 41}),
    "binned, long": ("slab", {"count": 400, "error": {"sigma": "2%", "floor": 0.2, "bias": "3%"}}),
    "binned, long, with a column": ("slab", {"count": 300, "error": {"sigma": {"column": "u"}}}),
    "binned, long, with unknown noise": ("pytensor", {"count": 500, "error": None}),
    "binned, several experiments": ("pytensor", {"count": 100, "initials": SEVERAL}),
    "binned, a surrogate": ("runs", {"count": 100} | ROUGH),
    "spectral, one experiment": ("pytensor", {"algorithm": "spectral"}),
    "spectral, every band": ("pytensor", SPECTRAL | {"count": 120}),
    "spectral, a bias": ("python", SPECTRAL | {"error": {"sigma": 0.3, "bias": 0.7}}),
    "spectral, a surrogate": ("runs", SPECTRAL | ROUGH | {"count": 110}),
}


def assert_has_its_own_gradient(posed):
    """Against central differences, which err by the step squared and by rounding over the step.

    A Gaussian process is ill-conditioned, and rounds the density at 1e-7. Its input takes a longer
    step for that.
    """
    model, values = posed.network, posed.point()
    slopes = evaluated(model, pt.grad(model.potentials[0], model.free_RVs))(values)
    density = evaluated(model)
    for rv, slope in zip(model.free_RVs, slopes, strict=True):
        value = values[rv.name]
        is_emulated = posed.kind in SURROGATES and rv.name == posed.unknown
        step, rounding = (3e-4, 1e-7) if is_emulated else (1e-5, 1e-10)
        [above], [below] = (density(values | {rv.name: value * f}) for f in (1 + step, 1 - step))
        change = (above - below) / (2 * step)
        # A surrogate of a single experiment is exact, and its error has no size to scale.
        assert abs(change) > 1e-4 or (rv.name, len(posed.initials)) == ("error_surrogate", 1)
        assert slope * value == pytest.approx(change, rel=1e-4, abs=rounding / step), rv.name


@pytest.mark.parametrize("case", CASES)
def test_the_default_likelihood_and_its_gradient(problem, case):
    kind, keys = CASES[case]
    posed = problem(kind, **keys)
    assert_has_the_dense_likelihood(posed)
    assert_has_its_own_gradient(posed)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_passes_through_lag_start_gain_and_an_unknown_noise(problem, kind):
    posed = problem(kind, count=250, **INSTRUMENT)
    assert {"start_time", f"lag_{SENSOR}", f"gain_{SENSOR}"} < set(posed.point())
    assert_has_the_dense_likelihood(posed)
    assert_has_its_own_gradient(posed)


@pytest.mark.parametrize("kind", ["pytensor", "runs"])
def test_the_spectral_gradient_passes_through_an_unknown_noise(problem, kind):
    keys = ROUGH if kind == "runs" else {}
    posed = problem(kind, error={"sigma": uniform(0.1, 1)}, **SPECTRAL | keys)
    assert_has_the_dense_likelihood(posed)
    assert_has_its_own_gradient(posed)


@pytest.mark.parametrize(("count", "algorithm"), [(7, "binned"), (8, "spectral")])
def test_sensors_are_independent_and_their_number_chooses_the_algorithm(problem, count, algorithm):
    alone = {
        f"tc{i}": problem(
            "slab",
            seed=i,
            error={"sigma": 0.3 + i / 20},
            algorithm=algorithm,
            initials=(20.0, 70.0),
        )
        for i in range(count)
    }
    sensors = {name: {"depth": DEPTH, "error": each.error} for name, each in alone.items()}
    experiments = []
    for index, initial in enumerate((first := alone["tc0"]).initials):
        readings = {name: each.tables[index][SENSOR] for name, each in alone.items()}
        data = first.tables[index][["time"]].assign(**readings)
        experiments.append({"data": data, "sensors": sensors, "inputs": {"initial": initial}})
    inputs = SLAB | {"q": normal(first.prior_mean, first.prior_sd)}
    model = tp.joint_network(
        tp.Study(model={"kind": "slab"}, inputs=inputs, experiments=experiments)
    )
    values = first.point()
    assert {rv.name for rv in model.free_RVs} == set(values)
    exact = [each.normal(values) for each in alone.values()]
    miss = evaluated(model)(values)[0] - sum(each.log_density for each in exact)
    assert abs(miss) < sum(each.slack(first.accuracy) for each in exact)


def test_bins_lose_almost_nothing_that_a_long_trace_says(problem):
    """Against the covariance of all 400 readings, which no binning has touched."""
    posed = problem("slab", count=400).fixed()
    (times, readings, _), terms = posed.trace(0), posed.errors
    slope = posed.exact(times)
    rise = slope * np.linalg.norm(readings - 20) / np.linalg.norm(slope)
    covariance = dense.noise(times, 0.3 + 0 * times, terms)
    covariance += dense.model_error(times, times[-1], rise, terms)
    shift, sd, _ = dense.regression(readings - 20 - 1000 * slope, slope, covariance, 50)
    density = evaluated(tp.joint_network(posed.prepared))
    fluxes = np.array([950.0, 1000, 1050])
    logs = [density({"q": q})[0] - 0.5 * ((q - 1000) / 50) ** 2 for q in fluxes]
    bend, tilt, _ = np.polyfit(fluxes - 1000, logs, 2)
    # The estimate from a summary differs from the full one with the variance that it has lost.
    lost = -0.5 / bend - sd**2
    assert 0 < lost < 0.05 * sd**2
    assert abs(-0.5 * tilt / bend - shift) < 4 * lost**0.5
