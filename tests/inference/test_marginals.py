"""The map from normal scores to a prior, against SciPy's truncated normal."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from thermal_pymc.inference.coordinates import coordinate_of
from thermal_pymc.inference.marginals import inputs_at_scores, look_up, quantile_table
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.models.priors import Prior

SCORES = np.linspace(-5, 5, 21)


def normal(mu, sigma, **cuts):
    return Prior("Normal", (("mu", mu), ("sigma", sigma)), **cuts)


def truncated(mu, sigma, lower, upper=np.inf):
    exact = stats.truncnorm((lower - mu) / sigma, (upper - mu) / sigma, mu, sigma)
    return exact.ppf(stats.norm.cdf(SCORES))


@pytest.mark.parametrize("width", [1.0, 2.0])
@pytest.mark.parametrize("lower", [-np.inf, -3.0, 0.0])
def test_an_input_that_is_not_the_models_is_bounded_by_its_own_prior(lower, width):
    prior = normal(0.5, 1.0, lower=lower)
    experiment = SimpleNamespace(priors={"offset": prior}, inputs={})
    model = SimpleNamespace(inputs={"k": InputSpec("W/(m K)", 0.0)})
    values = inputs_at_scores(model, experiment, {}, width)(SCORES[None])["offset"]
    stretched_mu = prior.mean + width * (0.5 - prior.mean)
    np.testing.assert_allclose(values, truncated(stretched_mu, width, lower), atol=1e-6)


@pytest.mark.parametrize("dist", ["Normal", "LogNormal"])
def test_a_populations_parameters_may_be_arrays_even_far_outside_its_cuts(dist):
    unlog = np.exp if dist == "LogNormal" else float
    prior = Prior(dist, (("mu", 2.0), ("sigma", 0.5)), lower=unlog(1.0), upper=unlog(4.0))
    mu = np.array([[-5.0], [2.0], [10.0]])
    values = prior.at_scores(SCORES, parameters={"mu": mu, "sigma": 0.5})
    expected = [truncated(each, 0.5, 1.0, 4.0) for each in mu.ravel()]
    np.testing.assert_allclose(np.log(values) if dist == "LogNormal" else values, expected)


@pytest.mark.parametrize("prior", [normal(10.0, 1.0, lower=0.0), normal(0.5, 1.0, lower=0.0)])
def test_every_coordinate_gives_the_priors_own_quantiles(prior):
    scores = SCORES + 0.003  # between the table's entries
    values = coordinate_of(prior).at_scores(scores, dict(prior.parameters))
    np.testing.assert_allclose(values, prior.at_scores(scores), atol=1e-5)


def test_a_table_is_level_beyond_its_ends_and_passes_on_nan():
    table = quantile_table(normal(0.0, 1.0), -np.inf)
    values = look_up(table, np.array([[-np.inf, 0.123], [99.0, np.nan]]))
    np.testing.assert_allclose(values, [[-37, 0.123], [37, np.nan]])
