import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import thermal_pymc as tp
from tests.simulator import DESIGN, PRIORS, TIMES, campaign, pulse, table_of_runs
from thermal_pymc.tensors.graphs import NumpyFunction


@pytest.fixture(scope="module")
def surrogate():
    return tp.fit_surrogate(*table_of_runs(140), components=6)


@pytest.fixture(scope="module")
def exact():
    return tp.graph_model(
        lambda **x: pulse(**x, library=pt), DESIGN, time=TIMES, sensors=["near", "far"]
    )


def log_likelihood(model, **values):
    function = NumpyFunction(model.free_RVs, model.potentials)
    return function(*(np.asarray(values[rv.name], float) for rv in model.free_RVs))[0]


@pytest.mark.parametrize("likelihood", ["independent", "bias", "full"])
def test_the_slides_three_cases_are_dense_normal_densities(exact, likelihood):
    truth, observed = campaign(np.random.default_rng(0), [10.0], discrepancy=1)
    spreads = np.repeat(list(exact.spreads.values()), 40)
    covariance, options = 0.09 * np.eye(80), {"noise": 0.3}
    if likelihood == "bias":
        covariance = covariance + np.kron(np.eye(2), np.ones((40, 40))) * (0.02 * spreads) ** 2
    if likelihood == "full":
        covariance = 0.8 ** abs(np.subtract.outer(range(80), range(80)))
        options = {"covariance": covariance / 4}
    model = tp.calibration_model(
        exact, observed, settings={"start": 10}, likelihood=likelihood, **options
    )
    expected = stats.multivariate_normal(pulse(**truth, start=10).ravel(), covariance)
    ours = log_likelihood(model, **truth, error_discrepancy=0.02, error_scale=2)
    assert ours == pytest.approx(expected.logpdf(observed.values.ravel()), rel=1e-5)


def test_replicates_are_each_compared_with_their_own_setting(exact):
    truth, observed = campaign(np.random.default_rng(0), starts := [30, 10, 30, 30, 10])
    options = {"settings": {"start": starts}, "likelihood": "independent", "noise": 0.3}
    expected = stats.norm.logpdf(observed, [pulse(**truth, start=s) for s in starts], 0.3).sum()
    ours = log_likelihood(tp.calibration_model(exact, observed, **options), **truth)
    assert ours == pytest.approx(expected, rel=1e-5)


def test_the_surrogates_error_is_integrated_exactly(surrogate):
    """With all truncation set aside, the covariance is noise plus the latent errors."""
    examples = 0 * surrogate.arrays["truncation_examples"]
    plain = type(surrogate)(
        **{k: getattr(surrogate, k) for k in surrogate.__dataclass_fields__}
        | {"arrays": surrogate.arrays | {"truncation_examples": examples}}
    )
    truth, observed = campaign(np.random.default_rng(1), [10.0])
    point = plain.points(truth | {"start": 10})
    sd = 30 * np.sqrt(plain.latent_values(point)[1][0])
    latent = plain.arrays["error_correlation"] * np.outer(sd, sd)
    covariance = 0.09 * np.eye(80) + plain.basis.T @ latent @ plain.basis
    expected = stats.multivariate_normal(plain.stacked(point)[0], covariance)
    options = {"settings": {"start": 10}, "likelihood": "independent", "noise": 0.3}
    ours = log_likelihood(
        tp.calibration_model(plain, observed, **options),
        **truth,
        error_surrogate=30,
        error_truncation=1,
    )
    assert ours == pytest.approx(expected.logpdf(observed.values.ravel()), rel=1e-5)


def test_calibration_finds_the_truth_predicts_a_new_setting_and_agrees_with_nuts(surrogate):
    truth, observed = campaign(np.random.default_rng(2), [0, 40, 20], discrepancy=2)
    arguments = {"settings": {"start": [0, 40]}, "priors": PRIORS}
    result = tp.calibrate(surrogate, observed[:2], **arguments, chains=2, cores=1, random_seed=0)
    table = result.parameters
    assert result.converged and isinstance(result.model, pm.Model)
    assert table.informed.to_dict() == {name: name != "spare" for name in PRIORS}
    assert (abs(table["mean"] - list(truth.values())) < 3.5 * table.sd).all()
    new = result.predict({"start": 20})
    assert ((new.lower[0] < observed[2]) & (observed[2] < new.upper[0])).mean() > 0.8
    assert abs(new["mean"][0] - observed[2]).mean() < abs(new.simulator[0] - observed[2]).mean()
    nuts = tp.sample(
        result.model,
        "nuts",
        draws=800,
        tune=300,
        chains=2,
        target_accept=0.8,
        random_seed=0,
        progressbar=False,
    )
    gaps = tp.compare_runs(result.idata, nuts, list(PRIORS), plot=False)
    assert gaps[["mean_z", "sd_z"]].abs().max(axis=None) < 4
    assert tp.plot_pairs(result)[4, 0].get_xlim() == pytest.approx((60, 140), abs=0.2)
    assert len(tp.plot_marginals(result)) == 5 and tp.plot_bands(result).collections


@pytest.mark.filterwarnings("ignore::thermal_pymc.ConvergenceWarning")
def test_data_and_priors_beyond_the_runs_are_flagged(surrogate):
    _, observed = campaign(np.random.default_rng(0), [0])
    options = {"settings": {"start": 0}, "draws": 50, "chains": 1, "population": 64}
    flags = tp.calibrate(surrogate, observed + 273.15, priors={"heat": (0, 300)}, **options).flags
    assert len(flags) == 6 and "outside what any run" in flags[1] and "prior of heat" in flags[2]
    assert "next_runs" in flags[3] and "conflict with" in flags[4] and "the units" in flags[5]


def test_mismatched_observations_are_named(surrogate):
    _, observed = campaign(np.random.default_rng(0), [0])
    with pytest.raises(tp.InputError, match="check the unit of time"):
        tp.calibration_model(surrogate, observed.assign_coords(time=1000 * TIMES))
    with pytest.raises(tp.InputError, match="did you mean 'start'"):
        tp.calibration_model(surrogate, observed, settings={"strat": 0})
