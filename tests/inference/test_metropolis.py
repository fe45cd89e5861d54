import arviz as az
import numpy as np
import pymc as pm
import pytest

import thermal_pymc as tp
from tests.quadrature import slab_factors
from tests.studies import slab_study
from thermal_pymc.inference.results.stack import groups_of


@pytest.fixture(scope="module")
def model():
    return tp.network(slab_study())


@pytest.fixture(scope="module")
def runs(model):
    return {
        m: tp.sample(model, m, random_seed=1, progressbar=False) for m in ("metropolis", "nuts")
    }


@pytest.mark.parametrize("method", ["metropolis", "nuts"])
def test_posterior_and_factors_agree_with_quadrature(runs, method):
    expected, true = slab_factors(), runs[method].posterior["T"].values
    assert (true.mean(), true.std()) == pytest.approx((expected["mean"], expected["sd"]), abs=0.08)
    for tolerance, name in [(None, "log10_bayes_factor"), (2, "log10_interval_bayes_factor")]:
        factor = tp.bayes_factor(runs[method], "T", at=91.0, tolerance=tolerance)
        assert factor.converged and not factor.is_bound and factor.log10_mcse < 0.05
        assert factor.log10 == pytest.approx(expected[name], abs=3 * factor.log10_mcse)


@pytest.mark.parametrize("method", ["metropolis", "nuts"])
def test_results_are_complete_and_native(runs, method):
    result = runs[method]
    assert set(groups_of(result)) == {
        *("posterior", "posterior_predictive", "prior", "prior_predictive"),
        *("observed_data", "sample_stats"),
    }
    assert set(az.summary(result).index) == {"q", "k", "rho_c", "bias_q", "bias_T", "T"}
    az.plot_trace(result, var_names=["T"])
    assert result.posterior.attrs["random_seed"] == 1
    assert result.posterior.attrs["pymc_version"] == pm.__version__
    assert tp.diagnose(result).converged.all()
    assert result.prior_predictive["D_q"].std() == pytest.approx(np.sqrt(900 + 225 + 75), rel=0.03)


def test_case_one_is_a_true_upper_bound():
    study = slab_study(106.43, thickness=0.0127, flux=1023.5, bias=2.04)
    factor = tp.bayes_factor(tp.sample(tp.network(study), random_seed=1), "T", at=95.5)
    assert factor.bound == "upper" and -138.61 < factor.log10 < -1


def test_every_component_accepts_half_its_moves(runs):
    rates = runs["metropolis"].sample_stats["accepted"].mean("draw")
    assert rates.shape == (4, 5) and (abs(rates - 0.5) < 0.05).all()


def test_tuning_does_not_depend_on_units():
    scales = np.array([1e-9, 1.0, 1e9])
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1e3 * scales)
        pm.Normal("y", x, scales, observed=scales)
    result = tp.sample(model, draws=10_000, random_seed=0)
    assert (abs(result.sample_stats["accepted"].mean("draw") - 0.5) < 0.05).all()
    np.testing.assert_allclose(result.posterior["x"].std(("chain", "draw")), scales, rtol=0.04)


@pytest.mark.filterwarnings("ignore::thermal_pymc.ConvergenceWarning")
@pytest.mark.parametrize(("update_biases", "cores"), [(True, 2), (False, 1)])
def test_steps_for_pm_sample_run_the_same_schedule(update_biases, cores):
    """PyMC's processes give the same draws at a higher cost, so only one case uses them."""
    # Wide noise, so that PyMC's slow loop mixes within the time of a test.
    model = tp.network(slab_study(sigma=2.0, bias=6.0))
    steps = tp.metropolis_steps(model, update_biases=update_biases)
    assert sum(isinstance(step, pm.Metropolis) for step in steps) == (5 if update_biases else 3)
    stock = pm.sample(
        12_000, chains=2, cores=cores, step=steps, model=model, random_seed=0, quiet=True
    )
    ours, other = (
        tp.sample(model, update_biases=option, random_seed=0)
        for option in (update_biases, not update_biases)
    )
    assert tp.compare_runs(stock, ours).agree.all()
    assert not tp.compare_runs(stock, other, plot=False).agree.all()
    assert (abs(stock.sample_stats["accepted"].mean(("chain", "draw")) - 0.5) < 0.05).all()


def test_a_seed_fixes_the_result_whatever_the_cores(model):
    with pytest.warns(tp.ConvergenceWarning, match="take more draws"):
        one, two = (tp.sample(model, draws=200, cores=c, random_seed=5) for c in (1, 2))
    assert one.posterior.attrs["converged"] == 0
    for group in ("posterior", "posterior_predictive", "prior"):
        assert groups_of(one)[group].equals(groups_of(two)[group])
    assert tp.compare_runs(one, two, plot=False).agree.isna().all()


def test_new_data_are_never_served_from_an_earlier_compilation():
    def build():
        with pm.Model(coords={"place": ["a", "b"]}) as model:
            x = pm.Flat("x", dims="place")
            pm.Normal("y", x, 1, observed=pm.Data("seen", [0.0, 5.0]))
        return model

    def mean(model):
        return tp.sample(model, draws=4000, random_seed=0).posterior["x"].sel(place="b").mean()

    first = build()
    assert mean(first) == pytest.approx(5, abs=0.1)
    pm.set_data({"seen": [0.0, -5.0]}, first)
    assert mean(first) == pytest.approx(-5, abs=0.1)
    assert mean(build()) == pytest.approx(5, abs=0.1)


def test_geweke_finds_a_chain_that_starts_elsewhere(runs):
    result = runs["nuts"].copy(**({"deep": True} if pm.__version__ >= "6" else {}))
    result.posterior["T"].values[2, :500] += 1
    scores = tp.diagnose(result).geweke_z
    assert scores["T"] > 6 and scores.drop("T").abs().max() < 4


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "nut"}, "did you mean 'nuts'"), ({"draws": 0}, "draws"), ({"tun": 1}, "'tune'")],
)
def test_bad_options_are_named(model, options, message):
    with pytest.raises(tp.InputError, match=message):
        tp.sample(model, **options)
