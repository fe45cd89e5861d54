from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import thermal_pymc as tp
from tests.campaigns import POPULATIONS, REGULATORY
from tests.quadrature import rise_per_flux
from tests.studies import normal
from tests.walls import wall_keys

MATERIALS = Path(__file__).parents[2] / "models/sandia-challenge/materials.csv"
TESTS = {"file": MATERIALS, "columns": {"k": "k", "rho_c": "rho_c"}}


def varying(mu, sigma):
    return normal(mu, sigma) | {"per_experiment": True}


def slab(inputs, compliance=REGULATORY, **keys):
    return tp.Study(
        model={"kind": "slab"}, inputs={"initial": 25} | inputs, compliance=compliance, **keys
    )


def test_the_challenges_line_and_failure_probability():
    trends = tp.material_trends(slab(POPULATIONS, materials=[TESTS])).set_index("property")
    assert (trends.intercept["k"], trends.slope["k"]) == pytest.approx((0.0503, 2.479e-5), rel=1e-3)
    assert trends.trend.tolist() == [True, False]
    inputs = {name: varying(row["mean"], row.sd) for name, row in trends.iterrows()}
    result = tp.compliance(slab(inputs, REGULATORY | {"requirement": 0.01}), random_seed=0)
    assert result.probability == pytest.approx(0.244, abs=0.003)
    assert result.verdict == "fails" and result.drivers.name[0] == "k"


@pytest.mark.parametrize("is_variability", [True, False])
def test_one_in_a_million_has_its_closed_form(is_variability):
    """In a thick slab the log of the rise is linear in the logs of q, k and ρC."""
    medians, sigmas = {"q": 3000, "k": 0.06, "rho_c": 4e5}, np.array([0.03, 0.15, 0.09])
    inputs = {
        name: {
            "dist": "LogNormal",
            "mu": np.log(median),
            "sigma": sigma,
            "per_experiment": is_variability,
        }
        for (name, median), sigma in zip(medians.items(), sigmas, strict=True)
    }
    rise = 2 * 3000 * np.sqrt(100 / (np.pi * 0.06 * 4e5))
    limit = 25 + rise * np.exp(stats.norm.isf(1e-6) * np.linalg.norm(sigmas * [1, 0.5, 0.5]))
    study = slab(inputs | {"thickness": 1}, {"limit": limit, "time": 100})
    assert tp.compliance(study, random_seed=0).probability == pytest.approx(1e-6, rel=0.02)


def test_a_curved_limit_matches_quadrature():
    study = slab(
        {"k": varying(0.06, 0.004), "rho_c": varying(4e5, 3e4)}, REGULATORY | {"limit": 1130}
    )
    rho_c, k = np.linspace(2e5, 6e5, 400)[:, None], np.linspace(0.02, 0.1, 4001)
    fails = 25 + 3500 * rise_per_flux(k, rho_c, 0.019, 0, 1000) > 1130
    expected = (stats.norm.pdf(k, 0.06, 0.004) * stats.norm.pdf(rho_c, 4e5, 3e4) * fails).sum()
    expected *= (k[1] - k[0]) * (rho_c[1, 0] - rho_c[0, 0])
    assert expected < 1e-5
    assert tp.compliance(study, random_seed=0).probability == pytest.approx(expected, rel=0.05)


def test_ignorance_widens_the_interval_and_variability_does_not():
    """Only the flux is unsure, and the rise is linear in it."""
    limit = 25 + 3600 * rise_per_flux(0.06, 4e5, 0.019, 0, 1000)
    flux = varying(normal(3400, 50), 100)
    asked = {"limit": limit, "time": 1000, "requirement": 0.05}
    result = tp.compliance(slab({"k": 0.06, "rho_c": 4e5, "thickness": 0.019, "q": flux}, asked))
    ends = stats.norm.sf(2 + 0.5 * stats.norm.ppf([0.95, 0.05]))
    assert result.interval == pytest.approx(ends, rel=0.03)
    assert result.confidence == pytest.approx(
        stats.norm.cdf(2 * (2 - stats.norm.isf(0.05))), abs=0.01
    )
    assert result.verdict == "undecided"


def test_the_peak_counts_even_when_the_end_is_cool():
    layer = {"thickness": 0.1, "k": 0.06, "rho_c": 4e5}
    model = {"layers": [layer], "front": {"flux": {"times": [100, 100], "values": ["q", 0]}}}
    limit = 25 + 1100 * rise_per_flux(0.06, 4e5, 0.1, 0, 100)
    keys = wall_keys(model, {"q": varying(1000, 100)}) | {"experiments": []}
    peak, end = (
        tp.compliance(tp.Study(**keys, compliance={"limit": limit, when: 370})).probability
        for when in ("peak_until", "time")
    )
    assert peak == pytest.approx(stats.norm.sf(1), abs=0.005) and end < 1e-12
