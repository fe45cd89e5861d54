import numpy as np
import pytest
import xarray as xr
from scipy import signal, stats

import thermal_pymc as tp
from thermal_pymc.inference.results.stack import from_groups


def result(posterior, prior):
    groups = {"posterior": posterior, "prior": prior}
    return from_groups({k: xr.Dataset({"x": (("chain", "draw"), v)}) for k, v in groups.items()})


def correlated_gamma(rng, draws=5000):
    chains = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(4, draws + 50)))[:, 50:]
    return stats.gamma(4).ppf(stats.norm.cdf(chains))


def test_errors_cover_the_truth_on_skewed_correlated_draws():
    rng = np.random.default_rng(0)
    after, before = stats.gamma(4), stats.norm(3, 6)
    odds = [(p := d.cdf(2.5) - d.cdf(0.5)) / (1 - p) for d in (after, before)]
    truths = {None: after.pdf(1.5) / before.pdf(1.5), 1.0: odds[0] / odds[1]}
    scores = []
    for _ in range(40):
        draws = result(correlated_gamma(rng), before.rvs((1, 20_000), rng))
        for tolerance, truth in truths.items():
            factor = tp.bayes_factor(draws, "x", at=1.5, tolerance=tolerance)
            scores.append((factor.log10 - np.log10(truth)) / factor.log10_mcse)
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.35


@pytest.mark.parametrize("at", [4.0, 5.0, 9.0])
def test_where_the_draws_do_not_reach_the_bound_is_true(at):
    rng = np.random.default_rng(1)
    narrow, wide = rng.normal(size=(4, 2000)), rng.normal(0, 8, (4, 2000))
    truth = (stats.norm.logpdf(at) - stats.norm.logpdf(at, 0, 8)) / np.log(10)
    upper = tp.bayes_factor(result(narrow, wide), "x", at=at)
    assert upper.bound == "upper" and truth < upper.log10 < 0
    lower = tp.bayes_factor(result(wide, narrow), "x", at=at)
    assert lower.bound == "lower" and 0 < lower.log10 < -truth
    with pytest.raises(tp.InputError, match="neither"):
        tp.bayes_factor(result(narrow, narrow), "x", at=at)


def test_unconverged_draws_say_so():
    rng = np.random.default_rng(2)
    apart = rng.normal(size=(2, 1000)) + np.array([[0], [1]])
    factor = tp.bayes_factor(result(apart, rng.normal(0, 3, (1, 5000))), "x", at=0.5)
    assert not factor.converged and "NOT CONVERGED" in repr(factor)
