import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import thermal_pymc as tp
from tests.campaigns import POPULATIONS, WALL, campaign, experiments, fine_wall, population
from tests.quadrature import rise_per_flux
from tests.studies import normal
from thermal_pymc.networks.binned.parts import Parts
from thermal_pymc.networks.binned.trace import Trace
from thermal_pymc.study.errors import ErrorStatement
from thermal_pymc.study.measurement import MeasurementError, Size

TIMES = np.linspace(100, 1000, 10)


def mixed(kernel, times, prior, scores):
    """The documented blend of fixed correlation times, at quantiles of the time's prior."""
    place = np.clip(
        np.log(prior[0]) + prior[1] * scores, np.log(times[0]) - 2, np.log(times[-1]) + 2
    )
    shares = special.softmax(-2 * (np.log(times) - place[:, None]) ** 2, axis=1)
    lags = abs(np.subtract.outer(TIMES, TIMES)) / 1000
    return np.tensordot(shares, [kernel(lags / time) for time in times], 1)


def test_a_linear_model_has_the_closed_forms_factor():
    """The rise is linear in the flux, so given the error terms the evidence is a normal density."""
    rng = np.random.default_rng(0)
    shape = np.array([rise_per_flux(0.06, 4e5, 0.02, 0, time) for time in TIMES])
    rises = (
        rng.normal(1000, 40, (3, 1)) * shape + rng.normal(0, 1, (3, 10)) + 2 * np.sin(TIMES / 200)
    )
    entries = [
        {
            "data": pd.DataFrame({"time": TIMES, "face": 25 + rise}),
            "sensors": {"face": {"depth": 0}},
        }
        | {"error": {"sigma": 1.0, "bias": 0.6}}
        for rise in rises
    ]
    flux = normal(normal(1000, 50), 40) | {"per_experiment": True}
    study = campaign(entries, {"k": 0.06, "rho_c": 4e5, "thickness": 0.02, "q": flux})
    joint = tp.joint_factor(study, 3.0, random_seed=0)

    uniform = stats.qmc.Sobol(3, rng=0).random(1024)
    share, (noise_time, time) = uniform[:, :1, None], stats.norm.ppf(uniform[:, 1:].T)
    slow = mixed(lambda r: np.exp(-r), [0.004, 0.016, 0.06, 0.25], (0.02, 1.5), noise_time)
    smooth = mixed(
        lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
        [0.05, 0.12, 0.3, 0.75, 1.9], (0.5, 0.8), time,
    )  # fmt: skip
    plain = (1 - share) * np.eye(10) + share * slow + 0.12 + 40**2 * np.outer(shape, shape)
    common, misses = np.tile(50 * shape, 3), (rises - 1000 * shape).ravel()

    def log_evidence(size):
        matrices = (
            np.kron(np.eye(3), m) + np.outer(common, common) for m in plain + size**2 * smooth
        )
        return special.logsumexp(
            [stats.multivariate_normal(cov=m).logpdf(misses) for m in matrices]
        )

    expected = [(log_evidence(0) - log_evidence(size)) / np.log(10) for size in (1, 3, 9)]
    assert joint.sizes.log10_bayes_factor.tolist() == pytest.approx(expected, abs=0.1)


def test_no_error_is_detected_in_the_slabs_own_data_and_one_is_under_k_of_temperature():
    rng, wall = np.random.default_rng(0), fine_wall()
    own = tp.joint_factor(campaign(experiments(rng)), random_seed=0)
    assert own.verdict == "supported" and own.detected is False
    dense = experiments(rng, specimens=4, readings=100, noise_time=100)
    assert tp.joint_factor(campaign(dense), random_seed=0).detected is False
    rival = {"name": "k(T)", "model": WALL, "inputs": {"slope": normal(0, 3e-5)}}
    study = campaign(experiments(rng, wall=wall), rivals=[rival])
    assert tp.joint_factor(study, random_seed=0).detected
    assert tp.compare_models(study, random_seed=0).log10_bayes_factor[0] > 10


def test_one_bad_experiment_is_singled_out():
    entries = experiments(np.random.default_rng(1), specimens=4)
    entries[2]["data"]["face"] *= 1 + 0.03 * np.sin(TIMES / 150)
    study = campaign(entries)
    each = tp.joint_factor(study, random_seed=0).experiments.query("factor == 1")
    assert (each.log10_bayes_factor < 0).tolist() == [False, False, True, False]


def test_the_nested_sampler_agrees_with_iisga_on_the_pymc_model():
    entries = experiments(np.random.default_rng(2), specimens=2)
    for entry in entries:
        spread = {"dist": "Gamma", "mu": 30, "sigma": 8}
        entry["inputs"] |= {"q": normal(1000, spread) | {"per_experiment": True}}
        entry["measured"] = {"q": {"value": 1020, "sigma": 15}}
    tests = pd.DataFrame({"temperature": 20, "k": np.random.default_rng(0).normal(0.06, 0.01, 12)})
    inputs = {"k": POPULATIONS["k"], "rho_c": normal(4e5, 3e4)}
    keys = {
        "materials": [{"data": tests, "columns": {"k": "k"}}],
        "calibrate": {"likelihood": "bias"},
    }
    study = campaign(entries, inputs, **keys)
    nested = tp.calibrate(study, random_seed=0)
    whole = tp.sample(nested.model, "iisga", draws=1500, random_seed=0)
    names = {"k", "k_mu", "k_sigma", "q", "q_sigma", "rho_c", "error_offset"}
    assert names == set(whole.posterior.data_vars)
    assert tp.compare_runs(nested.idata, whole, plot=False).agree.all()
    evidences = [result.posterior.attrs["log_evidence"] for result in (nested.idata, whole)]
    assert evidences[0] == pytest.approx(evidences[1], abs=0.15)


def test_binned_noise_has_the_covariance_of_averaged_readings():
    times = np.sort(np.random.default_rng(0).uniform(1, 100, 300))
    terms = Parts(ErrorStatement([], "latent", "binned").for_verdict(False))
    error = MeasurementError(Size(0.01, True))
    trace = Trace(terms, error, times, times, 0.01 * times, lambda t: t)
    averaging = np.array(
        [Trace(terms, error, times, unit, trace.noise, None).observed for unit in np.eye(300)]
    )
    dense = (
        1e-4 * np.outer(times, times) * np.exp(-abs(times - times[:, None]) / (0.06 * times[-1]))
    )
    assert trace.parts[4] == pytest.approx(averaging.T @ dense @ averaging)


def test_metrics_match_values_worked_by_hand():
    assert tp.area_metric([0, 1, 2, 3], [1, 5]) == pytest.approx(0.25 + 0 + 0.25 + 1)
    assert tp.u_pooling([0.5]) == 0.25 and tp.u_pooling([1, 1]) == 0.5


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_u_pooling_is_the_area_by_quadrature(u):
    grid = np.linspace(0, 1, 20_001)
    gap = abs(np.mean(np.array(u)[:, None] <= grid, axis=0) - grid)
    assert tp.u_pooling(u) == pytest.approx(integrate.trapezoid(gap, grid), abs=1e-4)


def test_left_out_experiments_are_predicted_honestly_and_regimes_kept_apart():
    entries = experiments(np.random.default_rng(3), specimens=24, readings=4)
    entries[-1] |= {"regime": "application", "data": entries[-1]["data"] * [1, 1.6]}
    inputs = POPULATIONS | {"k": population(0.06, 0.01, 0.005)}
    metrics = tp.validation_metrics(campaign(entries, inputs), random_seed=0)
    usual, odd = metrics.regimes.itertuples()
    assert usual.u_pooling < 0.15 and odd.u_pooling > 0.49 and odd.area > 3 * usual.area
    assert metrics.experiments.coverage_90[:-1].mean() > 0.75
    assert metrics.experiments.least_tail.iloc[-1] < 0.01
