"""The `log_likelihood` and `posterior_predictive` groups, and what ArviZ makes of them."""

from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import thermal_pymc as tp
from tests.contract import dense
from tests.contract.problem import uniform
from thermal_pymc.inference.results.stack import groups_of
from thermal_pymc.questions.calibration import sampling

IS_OLD = az.__version__.startswith("0.")
OPTIONS = {"method": "nested", "chains": 2, "draws": 300, "random_seed": 0, "progressbar": False}
SEVERAL = {"initials": (20.0, 35.0, 70.0)}
ROUGH = SEVERAL | {"model": {"components": 2}}
CASES = {
    "binned": ("pytensor", SEVERAL),
    "binned, long, with unknown noise": ("slab", {"count": 300, "error": {"bias": 0.5}}),
    "binned, a surrogate": ("runs", ROUGH),
    "spectral": ("pytensor", SEVERAL | {"algorithm": "spectral"}),
    "spectral, a surrogate": ("runs", ROUGH | {"algorithm": "spectral"}),
}
pytestmark = pytest.mark.filterwarnings("ignore::thermal_pymc.ConvergenceWarning")


def draw_of(result, chain, draw):
    return {rv.name: float(result.posterior[rv.name][chain, draw]) for rv in result.model.free_RVs}


def assert_is_each_given_the_others(posed, result):
    """At the first and the last draw that the group holds, found by their labels."""
    groups = groups_of(result.idata)
    logs = groups["log_likelihood"].reading
    for chain, draw in ((0, int(logs.draw[0])), (1, int(logs.draw[-1]))):
        exact = posed.normal(draw_of(result, chain, draw))
        # A dense trace's contrasts follow its bins, and are not in the groups.
        shown = slice(32 if posed.count > 40 else None)
        np.testing.assert_allclose(groups["observed_data"].reading, exact.observed[shown])
        expected = dense.left_out(exact.residuals, exact.covariance)[shown]
        np.testing.assert_allclose(logs.sel(chain=chain, draw=draw), expected, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_the_groups_are_those_of_the_dense_normal(problem, case):
    kind, keys = CASES[case]
    posed = problem(kind, **keys).fixed(discrepancy=uniform(0.005, 0.04))
    result = tp.calibrate(posed.prepared, **OPTIONS)
    # The oracle is to read the surrogate that was sampled, which may have been refitted.
    assert not (result.check and result.check.refits)
    assert_is_each_given_the_others(posed, result)
    # Whitened by its own draw's covariance, each replicate is standard normal.
    replicates, scores = groups_of(result.idata)["posterior_predictive"].reading, []
    for draw in replicates.draw.values[:30]:
        exact = posed.normal(draw_of(result, 0, draw))
        shown = slice(replicates.shape[-1])
        errors = replicates.sel(chain=0, draw=draw).values - exact.mean[shown]
        scores += [*np.linalg.solve(np.linalg.cholesky(exact.covariance[shown, shown]), errors)]
    assert abs(np.mean(scores)) < 4 / len(scores) ** 0.5
    assert abs(np.var(scores) - 1) < 4 * (2 / len(scores)) ** 0.5


@pytest.fixture(scope="module")
def calibrated(problem):
    @cache
    def of(algorithm, is_thinned, likelihood="latent"):
        posed = problem("pytensor", algorithm=algorithm, likelihood=likelihood, count=24).fixed()
        with pytest.MonkeyPatch.context() as patch:
            if is_thinned:
                patch.setattr(sampling, "_MOST_POINTWISE", 24 * 400)
            result = tp.calibrate(posed.prepared, **OPTIONS | {"draws": 600})
        kept = groups_of(result.idata)["log_likelihood"].sizes["draw"]
        assert (kept < result.posterior.sizes["draw"]) == is_thinned
        return posed, result

    return of


def exact_loo(posed):
    """Each reading's log density given the others, with the unknown integrated out."""
    at, slope = posed.normal({"q": posed.prior_mean}), posed.exact(posed.trace(0)[0])
    return dense.left_out(at.residuals, at.covariance + posed.prior_sd**2 * np.outer(slope, slope))


def loo_error(result):
    """Of the sum, were every reading's error to have the same sign and half the draws to count."""
    logs = groups_of(result.idata)["log_likelihood"].reading.values.reshape(-1, 24)
    return stats.variation(np.exp(-logs)).sum() / (len(logs) / 2) ** 0.5


every_group = pytest.mark.parametrize(
    ("algorithm", "is_thinned"), [("binned", False), ("binned", True), ("spectral", True)]
)


@every_group
def test_loo_is_that_of_refitting_without_each_reading(calibrated, algorithm, is_thinned):
    posed, result = calibrated(algorithm, is_thinned)
    assert_is_each_given_the_others(posed, result)
    loo = az.loo(result.idata, pointwise=True)
    elpd = loo.elpd_loo if IS_OLD else loo.elpd
    assert abs(elpd - exact_loo(posed).sum()) < 4 * loo_error(result) < 1


@every_group
def test_compare_ranks_two_likelihoods(calibrated, algorithm, is_thinned):
    both = {name: calibrated(algorithm, is_thinned, name) for name in ("latent", "independent")}
    table = az.compare({name: result.idata for name, (_, result) in both.items()})
    exact = {name: exact_loo(posed).sum() for name, (posed, _) in both.items()}
    assert list(table.index) == sorted(exact, key=exact.get, reverse=True)
    assert np.ptp(list(exact.values())) > 4 * sum(loo_error(each) for _, each in both.values())


@every_group
def test_the_posterior_predictive_plot_is_drawn(calibrated, algorithm, is_thinned):
    idata = calibrated(algorithm, is_thinned)[1].idata
    if IS_OLD:
        az.plot_ppc(idata, num_pp_samples=5, random_seed=0)
    else:
        az.plot_ppc_dist(idata, num_samples=5, backend="matplotlib")
    assert len(plt.gcf().axes[0].lines) > 5
