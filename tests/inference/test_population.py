import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import stats

import thermal_pymc as tp
from tests import problems


def run(model, method="iisga", **options):
    return tp.sample(
        model, method, **{"random_seed": 0, "cores": 1, "progressbar": False} | options
    )


def assert_right(problem, result):
    assert result.posterior.attrs["converged"]
    assert max(problem.errors(problem.draws(result))) < 0.1
    attrs = result.posterior.attrs
    assert attrs["log_evidence"] == pytest.approx(
        problem.log_evidence, abs=min(0.2, 4 * attrs["log_evidence_se"] + 0.005)
    )


@pytest.mark.parametrize("gradients", [True, False])
@pytest.mark.parametrize("build", problems.PROBLEMS)
def test_moments_and_evidence(build, gradients):
    problem = build()
    result = run(problem.model, gradients=gradients)
    assert_right(problem, result)
    assert (result.posterior.attrs["gradient_calls"] > 0) == gradients
    if build is problems.two_modes:
        assert (result.posterior["x"][..., 0] < 0).mean() == pytest.approx(0.2, abs=0.03)


def test_the_check_fails_for_a_slightly_different_posterior():
    wrong = problems.against_bounds()
    with wrong.model:
        pm.Potential("tilt", 2 * wrong.model["x"][0])
    with pytest.raises(AssertionError):
        assert_right(wrong, run(wrong.model))


def test_a_funnel():
    problem = problems.hierarchical(centred=True)
    assert_right(problem, run(problem.model))


def test_a_narrow_mode_that_inflation_hides_is_found():
    problem = problems.two_modes(dimensions=7)
    assert_right(problem, run(problem.model))


def test_a_ridge_agrees_with_nuts():
    problem = problems.ridge(parameters=8, runs=100, outputs=3)
    assert max(problem.errors(problem.draws(run(problem.model)))) < 0.1


def test_ess_matches_the_spread_between_seeds():
    problem = problems.hierarchical()
    runs = [
        problem.draws(
            run(problem.model, random_seed=s, draws=1500, compute_convergence_checks=False)
        )
        for s in range(30)
    ]
    implied = problem.sd**2 / np.var([draws.mean((0, 1)) for draws in runs], axis=0, ddof=1)
    reported = [az.ess(runs[0][..., i]) for i in range(len(implied))]
    assert 0.5 < stats.gmean(implied / reported) < 2


@pytest.mark.parametrize("method", ["iisga", "isa", "smc", "slice"])
def test_every_method_gives_a_native_result(method):
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3)
        pm.Deterministic("double", 2 * x)
        pm.Normal("y", x, 4, observed=5.0)
    result = run(model, method, draws=1500)
    assert float(az.summary(result)["mean"]["double"]) == pytest.approx(3.6, abs=0.35)
    az.plot_trace(result)
    if method != "slice":
        exact = stats.norm.logpdf(5, 0, 5)
        assert result.posterior.attrs["log_evidence"] == pytest.approx(exact, abs=0.05)
    if method in {"iisga", "isa"}:
        assert len(tp.plot_generations(result)[0].lines) == 4
        assert (result.sample_stats["inflation"].min("generation") == 1).all()


@pytest.mark.parametrize("nu", [None, 10])
def test_isa_is_right_on_a_normal_posterior(nu):
    problem = problems.gaussian()
    assert_right(problem, run(problem.model, "isa", nu=nu))


def test_the_histogram_works_in_two_dimensions_and_says_when_it_does_not():
    problem = problems.banana()
    assert_right(problem, run(problem.model, weighting="histogram"))
    with pytest.warns(tp.ConvergenceWarning, match="histogram"):
        result = run(problems.hierarchical().model, weighting="histogram", population=2000)
    assert not result.posterior.attrs["converged"]


@pytest.mark.parametrize("outside", [-np.inf, np.nan])
def test_a_likelihood_that_fails_over_most_of_the_prior(outside, recwarn):
    with pm.Model() as model:
        x = pm.Normal("x", shape=3)
        pm.Potential("cut", pt.switch(x[0] > 1.5, -0.5 * x[1] ** 2, outside))
    cut = stats.truncnorm(1.5, np.inf)
    log_evidence = stats.norm.logsf(1.5) - 0.5 * np.log(2)
    problem = problems.Problem(model, [cut.mean(), 0, 0], [cut.std(), 0.5**0.5, 1], log_evidence)
    result = run(model)
    assert_right(problem, result)
    is_reported = any("NaN at" in str(warning.message) for warning in recwarn)
    assert is_reported == (result.posterior.attrs["nan_calls"] > 0) == np.isnan(outside)


def test_nans_are_counted_however_low_the_priors_density():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1e12, shape=40)
        pm.Potential("cut", pt.switch(x[0] > 0, 0.0, np.nan))
    with pytest.warns(RuntimeWarning, match="NaN at"):
        assert run(model, draws=512).posterior["x"][..., 0].min() > 0


def test_a_python_function_without_gradients():
    @wrap_py([pt.dscalar], [pt.dscalar])
    def simulator(x):
        return np.asarray(2 * x)

    with pm.Model() as model:
        pm.Normal("y", simulator(pm.Normal("x", 0, 1.5)), 4, observed=5.0)
    problem = problems.Problem(model, 0.9, 1.2, stats.norm.logpdf(5, 0, 5))
    assert_right(problem, run(model, draws=1000, population=256))


def test_constrained_variables():
    counts = np.array([3, 10, 7])
    with pm.Model() as model:
        pm.Multinomial("y", 20, pm.Dirichlet("p", np.ones(3)), observed=counts)
    exact = stats.dirichlet(counts + 1)
    assert_right(
        problems.Problem(model, exact.mean(), exact.var() ** 0.5, -np.log(231)), run(model)
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Poisson("n", 3), "n: discrete"),
        (lambda: pm.Flat("x"), "improper prior"),
        (lambda: pm.Potential("p", pt.log(pm.Uniform("x") > 2)), "only 0 of"),
    ],
)
def test_unsuitable_models_are_refused(build, message):
    with pm.Model() as model:
        build()
    with pytest.raises(tp.InputError, match=message):
        run(model)
