"""Every kind of model against every key that describes an error.

A key changes the likelihood as a dense normal says that it should, or it is refused.
"""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import thermal_pymc as tp
from tests.contract.problem import (
    BINNED,
    KINDS,
    OF_SURROGATE,
    SENSOR,
    SPECTRAL,
    SURROGATES,
    assert_has_the_dense_likelihood,
    evaluated,
    uniform,
)
from tests.studies import normal
from thermal_pymc.study.errors import TERMS

EXACT = [kind for kind in KINDS if kind not in SURROGATES]
NOISE = {"dist": "HalfNormal", "sigma": 0.5}
# Keys that act on different parts of the likelihood share a study, which saves preparing a model.
CASES = {
    "sigma in degrees, floor, bias in degrees": {
        "error": {"sigma": 0.3, "floor": 0.2, "bias": 0.8}
    },
    "sigma and bias as shares, end": {"error": {"sigma": "2%", "bias": "4%"}, "end": 75},
    "sigma as a prior, gain, known lag": {"error": {"sigma": NOISE, "gain": "3%"}, "lag": 1.5},
    "sigma left out, unknown lag, uncertain start": {
        "error": None,
        "lag": uniform(0.5, 3),
        "start": normal(0.5, 0.4),
    },
    "sigma from a column, known start, independent": {
        "error": {"sigma": {"column": "u"}, "floor": 0.1},
        "start": 0.7,
        "likelihood": "independent",
    },
    "bias likelihood": {"error": None, "likelihood": "bias"},
    "spectral, floor alone, bias, end": {
        "algorithm": "spectral",
        "error": {"floor": 0.4, "bias": 0.8},
        "end": 75,
    },
    "spectral, sigma as a prior, independent": {
        "algorithm": "spectral",
        "error": {"sigma": NOISE},
        "likelihood": "independent",
    },
    "spectral, bias likelihood": {"algorithm": "spectral", "error": None, "likelihood": "bias"},
}
SEVERAL = {"initials": (20.0, 35.0, 70.0)}


def rough(kind):
    """Too few components for three experiments, so that the surrogate's error matters."""
    return SEVERAL | {"model": {"components": 2} if kind in SURROGATES else {}}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_linear_and_solves_the_problem(problem, kind):
    """The oracle takes a solver's and a surrogate's temperatures on trust, so they are checked."""
    posed, times = problem(kind), np.linspace(8, 96, 12)
    low, high = (posed.rise(f * posed.prior_mean, times) / f for f in (0.97, 1.07))
    np.testing.assert_allclose(low, high, atol=1e-3 * high.max())
    if kind != "battery":  # which has no closed form
        exact = posed.prior_mean * posed.exact(times)
        np.testing.assert_allclose(high, exact, atol=1e-3 * exact.max())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_keys_of_a_sensor_and_of_calibrate_give_the_dense_likelihood(problem, kind, case):
    assert_has_the_dense_likelihood(problem(kind, **CASES[case]))


@pytest.mark.parametrize("algorithm", ["binned", "spectral"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_stated_error_term_has_its_effect(problem, kind, algorithm):
    posed = problem(kind, algorithm=algorithm, **rough(kind)).fixed()
    assert_has_the_dense_likelihood(posed)
    # Had any one term been a fifth larger, that check would have failed.
    expected = posed.normal(values := posed.point())
    for key, term in posed.errors.items():
        other = posed.normal(values, posed.errors | {key: 1.2 * term})
        assert abs(other.log_density - expected.log_density) > 2 * expected.slack(posed.accuracy)


def test_no_error_term_goes_untested():
    """`joint_time` is tested with the joint factor, and `latent` and `scale` below."""
    assert set(TERMS) == {*BINNED, *SPECTRAL, *OF_SURROGATE, "joint_time", "latent", "scale"}


@pytest.mark.parametrize("kind", KINDS)
def test_stated_priors_are_the_priors_of_the_network(problem, kind):
    posed = problem(
        kind,
        error={"sigma": NOISE, "gain": "3%"},
        lag=uniform(0.5, 3),
        start=normal(0.5, 0.4),
        likelihood="independent",
    )
    values, model = posed.point(), posed.network
    expected = {
        posed.unknown: stats.norm(posed.prior_mean, posed.prior_sd),
        f"error_sigma_{SENSOR}": stats.halfnorm(0, 0.5),
        f"gain_{SENSOR}": stats.norm(1, 0.03 / 3**0.5),
        f"lag_{SENSOR}": stats.uniform(0.5, 2.5),
        "start_time": stats.norm(0.5, 0.4),
    }
    assert_priors(model, values, expected)


@pytest.mark.parametrize("algorithm", ["binned", "spectral"])
def test_every_error_term_takes_a_prior(problem, algorithm):
    posed = problem("runs", algorithm=algorithm, **rough("runs"))
    ends = {key: (0.5 * term, 1.5 * term) for key, term in posed.usual_terms.items()}
    posed = posed.but(errors={key: uniform(*pair) for key, pair in ends.items()})
    assert_has_the_dense_likelihood(posed)
    expected = {f"error_{key}": stats.uniform(a, b - a) for key, (a, b) in ends.items()}
    assert_priors(posed.network, posed.point(), expected)


def assert_priors(model, values, expected):
    logs = [pm.logp(model[name], values[name]) for name in expected]
    exact = [prior.logpdf(values[name]) for name, prior in expected.items()]
    np.testing.assert_allclose(evaluated(model, logs)(values), exact, atol=1e-5)


@pytest.mark.parametrize("algorithm", ["binned", "spectral"])
def test_the_bias_likelihood_has_an_offset_or_is_refused(problem, algorithm):
    """Without one, `likelihood = "bias"` would be "independent" under another name."""
    posed = problem("slab", likelihood="bias", algorithm=algorithm)
    try:
        _ = posed.network
    except tp.InputError as refusal:
        assert "bias" in str(refusal)
    else:
        assert_has_the_dense_likelihood(posed)


@pytest.mark.parametrize("kind", SURROGATES)
def test_the_diagonal_likelihood_is_a_normal_along_the_one_component(problem, kind):
    keys = {"likelihood": "diagonal", "errors": {"latent": 0.07}, "model": {"components": 1}}
    posed = problem(kind, error=None, **keys)
    times, readings, _ = posed.trace(0)
    rise = posed.rise(1020.0, times)
    miss = (readings - 20 - rise) @ rise / np.linalg.norm(rise) / (readings - 20).max()
    assert [rv.name for rv in posed.network.free_RVs] == ["q"]
    [ours] = evaluated(posed.network)({"q": 1020.0})
    assert ours == pytest.approx(stats.norm.logpdf(miss, 0, 0.07), abs=1e-4)


@pytest.mark.parametrize(
    "error",
    [{"sigma": 0.3}, {"sigma": NOISE}, {"floor": 0.3}, {"bias": 0.5}],
    ids=["sigma", "sigma as a prior", "floor", "bias"],
)
def test_the_diagonal_likelihood_refuses_a_stated_error(problem, error):
    with pytest.raises(tp.InputError, match="diagonal"):
        _ = problem("runs", error=error, likelihood="diagonal").network


@pytest.mark.parametrize("kind", EXACT)
def test_the_diagonal_likelihood_is_refused_without_a_surrogate(problem, kind):
    with pytest.raises(tp.InputError, match="needs a surrogate"):
        _ = problem(kind, error=None, likelihood="diagonal").network


@pytest.mark.parametrize("kind", KINDS)
def test_a_term_that_the_likelihood_lacks_is_refused(problem, kind):
    settings = [
        {},
        {"error": {"sigma": 0.3, "bias": 0.5}},
        {"likelihood": "independent"},
        {"algorithm": "spectral"},
    ]
    for posed in (problem(kind, **keys) for keys in settings):
        for key in sorted(TERMS.keys() - posed.usual_terms.keys() - {"joint_time"}):
            changed = posed.but(errors={key: 0.5})
            vars(changed)["tables"] = posed.tables
            with pytest.raises(tp.InputError, match=f"errors.{key}: this likelihood has no such"):
                _ = changed.study


@pytest.mark.parametrize("kind", KINDS)
def test_what_an_algorithm_cannot_honour_is_refused(problem, kind):
    for keys in [
        {"error": {"sigma": "2%"}},
        {"error": {"sigma": {"column": "u"}}},
        {"error": {"sigma": 0.3, "bias": "2%"}},
        {"error": {"sigma": 0.3, "gain": "2%"}},
        {"lag": 1.5},
        {"start": normal(0.5, 0.4)},
    ]:
        with pytest.raises(tp.InputError, match="the spectral algorithm cannot serve"):
            _ = problem(kind, algorithm="spectral", **keys).study
    with pytest.raises(tp.InputError, match="the diagonal likelihood is spectral"):
        _ = problem(kind, algorithm="binned", likelihood="diagonal").study
    with pytest.raises(tp.InputError, match="takes no floor"):
        _ = problem(kind, error={"sigma": NOISE, "floor": 0.1}).study


def test_a_term_of_the_surrogate_gives_a_function_one(problem):
    """Left to itself, a function this quick is called directly, and the term would do nothing."""
    posed = problem("python-gp", errors={"surrogate": 2.0}, model={"surrogate": None})
    assert posed.prepared.surrogates
