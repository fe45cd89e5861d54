"""The map from normal scores to a prior, against SciPy's distribution functions."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from thermal_pymc.inference.coordinates import coordinate_of
from thermal_pymc.inference.marginals import inputs_at_scores, look_up, quantile_table
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.models.priors import _FAMILIES, Prior, _ScipyTails, prior_from_keys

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


def random_priors(dist, rng):
    """Each way to state `dist`, with random shapes, whole and cut to a random range."""
    for family in _FAMILIES[dist]:
        for _ in range(4):
            lower, c, upper = np.sort(rng.normal(0, 10, 3))
            shapes = np.exp(rng.uniform(np.log(0.3), np.log(30), 4))
            keys = dict(zip(("alpha", "beta", "lam", "mu"), shapes, strict=True))
            keys |= {"lower": lower, "c": c, "upper": upper, "nu": 1 + shapes[0]}
            keys["sigma"] = rng.uniform(0.05, 1.5) * min(keys["mu"], 1.0)
            stated = {"dist": dist} | {name: float(keys[name]) for name in family.parameters}
            yield (whole := prior_from_keys(stated, InputSpec("", -np.inf)))
            cuts = whole.uncut.ppf([rng.uniform(0.01, 0.4), rng.uniform(0.6, 0.99)])
            yield Prior(whole.dist, whole.parameters, *cuts)


def assert_maps_scores_to(prior):
    table, scores = quantile_table(prior, prior.lower), SCORES + 0.003
    assert np.isfinite(table).all()
    assert (np.diff(table) >= 0).all()
    least, most = prior.uncut.cdf([prior.lower, prior.upper])
    for values in look_up(table, scores), prior.at_scores(scores):
        shares = (prior.uncut.cdf(values) - least) / (most - least)
        np.testing.assert_allclose(shares, stats.norm.cdf(scores), atol=1e-4)
    # However far out a score is, its value is no nearer the median than that of a lesser score.
    far = np.linspace(6, 37, 311)
    assert (prior.at_scores(-far) <= prior.at_scores(np.array(-5.0))).all()
    assert (prior.at_scores(far) >= prior.at_scores(np.array(5.0))).all()


@pytest.mark.parametrize("dist", _FAMILIES)
def test_every_distribution_keeps_its_mass_where_its_cdf_puts_it(dist):
    for prior in random_priors(dist, np.random.default_rng(0)):
        assert_maps_scores_to(prior)


@pytest.mark.parametrize(("alpha", "beta"), [(0.5, 2), (0.5, 3), (2, 0.5), (3, 0.5), (3, 5)])
def test_the_betas_whose_far_quantiles_scipy_gets_wrong(alpha, beta):
    assert_maps_scores_to(Prior("Beta", (("alpha", alpha), ("beta", beta)), 0.0, 1.0))


@pytest.mark.parametrize("wrong", [0.5, np.nan, np.inf, -np.inf])
def test_a_wrong_quantile_is_found_again_from_the_cdf(wrong):
    twin = SimpleNamespace(
        cdf=stats.norm.cdf,
        sf=stats.norm.sf,
        ppf=lambda p: np.where(p < 1e-3, wrong, stats.norm.ppf(p)),
        isf=lambda p: np.where(p < 1e-3, wrong, stats.norm.isf(p)),
    )
    scores = np.linspace(-37, 37, 75)
    values = _ScipyTails(twin).quantile(stats.norm.sf(np.abs(scores)), scores < 0)
    np.testing.assert_allclose(values, scores, atol=1e-9)
