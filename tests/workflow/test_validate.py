import numpy as np
import pytest

import thermal_pymc as tp
from tests.quadrature import rise_per_flux, slab_factors
from tests.studies import slab_study
from thermal_pymc.report.sections.validation import validation_findings

CASE_1 = {"reading": 106.43, "thickness": 0.0127, "flux": 1023.5, "bias": 2.04}
BURIED = {"thickness": 0.019, "depth": 0.0095, "floor": 0.1}
FACTORS = ["log10_bayes_factor", "log10_interval_odds", "log10_interval_bayes_factor"]


def scored(**case):
    return tp.validate(slab_study(**case), random_seed=0).iloc[0]


@pytest.mark.parametrize(
    ("case", "predicted", "log10", "odds", "interval"),
    [
        (CASE_1, 95.5, -138.61, 0, 0),
        ({}, 91, -0.069, 1.156, 3.11),
        ({"spread": 1.5}, 91, 0.039, 1.106, 4.17),
    ],
)
def test_the_reports_three_cases(case, predicted, log10, odds, interval):
    row = scored(**case)
    assert row.predicted == pytest.approx(predicted, abs=0.01)
    assert row.log10_bayes_factor == pytest.approx(log10, abs=0.01)
    assert (row.interval_odds, row.interval_bayes_factor) == pytest.approx(
        (odds, interval), rel=0.02
    )
    assert row.vague == ("spread" in case)


@pytest.mark.parametrize(
    "case",
    [
        {"reading": 124.0},
        {"reading": 63.0, "flux": None},
        {"reading": 90.0, "bias": 0.0, "flux": 850.0},
        BURIED | {"reading": 27.0, "time": 100.0, "bias": 0.0},
        BURIED | {"reading": 100.0, "time": 1000.0},
        BURIED | {"reading": 50.0, "time": 1000.0, "depth": 0.019},
    ],
)
def test_agrees_with_quadrature_far_out_and_below_the_face(case):
    row, expected = scored(**case), slab_factors(**case)
    assert row.converged
    np.testing.assert_allclose(
        list(row[FACTORS]), [expected[f] for f in FACTORS], atol=0.02, rtol=0
    )


def test_sensitivities_agree_with_quadrature():
    study = slab_study()
    curve = tp.sensitivity(study, bias=[1.0, 2.5], random_seed=0).log10_bayes_factor
    np.testing.assert_allclose(10**curve, [0.0096, 3.0], rtol=0.03)
    row = scored()
    assert row.log10_bayes_factor_bias_doubled == pytest.approx(
        slab_factors(bias=3.4)["log10_bayes_factor"], abs=0.02
    )
    narrow = slab_factors(flux=None, spread=0.5, flux_spread=15)["log10_bayes_factor"]
    assert scored(flux=None).log10_bayes_factor_priors_halved == pytest.approx(narrow, abs=0.02)
    curve = tp.sensitivity(slab_study(flux=None), prior_width=[0.5], random_seed=0)
    assert curve.log10_bayes_factor[0.5] == pytest.approx(narrow, abs=0.02)


def simulated_readings(rng, count, times):
    k, rho_c = rng.normal(0.0639, 0.0087, (count, 1)), rng.normal(4.2e5, 0.172e5, (count, 1))
    rise = rng.normal(1000, 30, (count, 1)) * rise_per_flux(k, rho_c, 0.0254, 0, np.array(times))
    return 25 + rng.normal(rise, 0.005 * rise) + rng.uniform(-1.7, 1.7, (count, 1))


def test_checks_beside_the_factor_match_simulation():
    readings = simulated_readings(np.random.default_rng(0), 100_000, [100.0]).ravel()
    grid = np.linspace(88, 100, 13)
    rows = [scored(reading=value, flux=None, tolerance=None) for value in grid]
    scores = np.interp(readings, grid, [row.log10_bayes_factor for row in rows], -1e9, -1e9)
    row = rows[1]
    assert (row.predictive_lower, row.predictive_upper) == pytest.approx(
        np.quantile(readings, [0.025, 0.975]), abs=0.15
    )
    assert row.tail_probability == pytest.approx(2 * np.mean(readings < 89), rel=0.03)
    assert row.chance_as_low == pytest.approx(np.mean(scores <= row.log10_bayes_factor), abs=0.02)


def test_a_correct_model_with_scatter_is_not_blamed_and_a_wrong_one_is():
    times = [100.0, 500.0, 1000.0]
    specimens = simulated_readings(np.random.default_rng(1), 20, times)
    tables = [
        tp.validate(slab_study(list(values), time=times, flux=None), random_seed=0)
        for values in [*specimens, 25 + 0.6 * (specimens[0] - 25)]
    ]
    blamed = ["cannot explain" in validation_findings(table)[0] for table in tables]
    assert np.mean([table.log10_bayes_factor < -2 for table in tables[:-1]]) > 0.4
    assert sum(blamed[:-1]) <= 1 and blamed[-1]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ({"time": 0.0}, "rise is zero"),
        ({"depth": 0.0254, "bias": 0.0}, "floor"),
        ({"depth": 0.0254, "time": 5.0, "floor": 0.1}, "does not depend"),
    ],
)
def test_unscorable_readings_get_no_factor_and_a_reason(case, reason):
    row = scored(reading=25.0, **case)
    assert np.isnan(row.log10_bayes_factor) and reason in row.reason


def test_a_reading_beyond_the_priors_reach_gives_a_bound():
    row = scored(reading=25.0)
    assert row.upper_bound and row.log10_bayes_factor < -100
