"""The nested sampler on ridges, modes and failing models, against quadrature."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thermal_pymc as tp
from tests.inference import nested_models as models
from thermal_pymc.inference.results.convergence import mean_error
from thermal_pymc.questions.calibration import sampling

TIMES, SIGMA = np.linspace(10, 200, 20), 0.3
NOISE = np.random.default_rng(0).normal(0, SIGMA, len(TIMES))
OPTIONS = {"cores": 1, "progressbar": False, "predictive": False}
SEEDS = [0, 1]


def uniform(lower, upper, **keys):
    return {"dist": "Uniform", "lower": lower, "upper": upper} | keys


def study_of(function, inputs, *traces):
    name = f"nested_models.py:{function.__name__}"
    sensor = {"sensors": {"T": {}}, "error": {"sigma": SIGMA}}
    return tp.Study(
        Path(__file__).parent,
        model={"kind": "python", "function": name, "times": list(TIMES), "sensors": ["T"]},
        inputs=inputs,
        experiments=[
            {"name": f"test {index}", "data": pd.DataFrame({"time": TIMES, "T": trace})} | sensor
            for index, trace in enumerate(traces)
        ],
        calibrate={"likelihood": "independent"},
    )


def log_likelihood(predicted, readings):
    return -0.5 * np.square((predicted - readings) / SIGMA).sum(-1)


def posterior_of(study, seed):
    posterior = tp.calibrate(study, random_seed=seed, **OPTIONS).posterior
    assert (posterior.attrs["method"], posterior.attrs["converged"]) == ("nested", 1)
    return posterior


def assert_matches(draws, grid, logs, *cuts):
    """The mean, the variance and the share above each cut, within four Monte Carlo errors."""
    weights = np.exp(logs - logs.max())
    mean = np.average(grid, weights=weights)
    for of in np.positive, lambda x: (x - mean) ** 2, *(lambda x, c=c: 1.0 * (x > c) for c in cuts):
        exact, values = np.average(of(grid), weights=weights), of(np.asarray(draws))
        assert abs(values.mean() - exact) < 4 * mean_error(values)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("function", "ranges", "truth", "far"),
    [
        (models.product, {"a": (1, 20), "b": (1, 20)}, (3, 4), (1.3, 9.5)),
        (models.effusive, {"c": (5e5, 5e6), "k": (0.1, 5)}, (2e6, 0.5), (6e5, 4.3e6)),
    ],
)
def test_a_curved_ridge_is_drawn_to_its_ends(function, ranges, truth, far, seed):
    readings = function(*truth, TIMES) + NOISE
    study = study_of(function, {name: uniform(*ends) for name, ends in ranges.items()}, readings)
    (name, ends), (_, (least, most)) = ranges.items()
    # The readings tell only of the product p = x y, and dx dy = dx dp / x.
    x, p = np.linspace(*ends, 4000), np.prod(truth) * np.linspace(0.9, 1.1, 1000)
    logs = log_likelihood(function(p[:, None], 1.0, TIMES), readings)
    is_allowed = (p > least * x[:, None]) & (p < most * x[:, None])
    density = is_allowed @ np.exp(logs - logs.max()) / x
    assert_matches(posterior_of(study, seed)[name], x, np.log(density + 1e-300), *far)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("function", "ends", "truth", "between"),
    [(models.wave, (0, 1), 0.1, 0.4), (models.lopsided, (-0.2, 10), 3.0, 0.0)],
)
def test_each_mode_has_its_true_share(function, ends, truth, between, seed):
    readings, grid = function(truth, TIMES) + NOISE, np.linspace(*ends, 200_001)
    posterior = posterior_of(study_of(function, {"a": uniform(*ends)}, readings), seed)
    logs = log_likelihood(function(grid[:, None], TIMES), readings)
    assert_matches(posterior["a"], grid, logs, between)


@pytest.mark.filterwarnings("ignore:the model failed on")
@pytest.mark.parametrize("upper", [11, 15, 30])  # the last has its centre where the model fails
def test_a_posterior_that_presses_on_where_the_model_fails(upper):
    readings, grid = models.line(10.1, TIMES) + NOISE, np.linspace(9, 10, 20_001)
    study = study_of(models.line_up_to_ten, {"a": uniform(1, upper)}, readings)
    logs = log_likelihood(models.line(grid[:, None], TIMES), readings)
    assert_matches(posterior_of(study, 0)["a"], grid, logs)


OWN = uniform(1, 20, per_experiment=True)


@pytest.mark.parametrize(
    ("function", "inputs", "truth", "reason"),
    [
        (models.square, {"a": uniform(-4, 6, per_experiment=True)}, (3,), "another mode"),
        (models.product, {"a": OWN, "b": OWN}, (3, 4), "ridge|weights"),
        (models.product, {"a": uniform(1, 20), "b": OWN}, (3, 4), "ridge|weights"),
    ],
)
def test_specimens_that_one_normal_cannot_describe_are_reported(function, inputs, truth, reason):
    exact = function(*truth, TIMES)
    study = study_of(function, inputs, exact + NOISE, exact - NOISE)
    with pytest.warns(tp.ConvergenceWarning, match=reason):
        assert not tp.calibrate(study, method="nested", random_seed=0, **OPTIONS).converged


def test_iisga_takes_over_from_specimens_with_two_modes(monkeypatch):
    def stop(model, method, **options):
        raise StopIteration(method)

    monkeypatch.setattr(sampling, "sample_until_converged", stop)
    exact, inputs = models.square(3, TIMES), {"a": uniform(-4, 6, per_experiment=True)}
    with pytest.raises(StopIteration, match="iisga"):
        posterior_of(study_of(models.square, inputs, exact + NOISE, exact - NOISE), 0)
