import numpy as np
import pymc as pm
import pytest
from scipy import stats

import thermal_pymc as tp
from tests.quadrature import rise_per_flux
from tests.studies import slab_study


def test_density_is_the_reports_product_of_terms():
    model = tp.network(slab_study(), experiment=0, sensor="face", time=100)
    q, k, rho_c, bias_q, bias_t = 970.0, 0.062, 4.1e5, -3.0, -0.5
    rise = q * rise_per_flux(k, rho_c, 0.0254, 0, 100)
    expected = stats.norm.logpdf(
        [q, k, rho_c, 958.2, 93],
        [1000, 0.0639, 4.2e5, q + bias_q, 25 + rise + bias_t],
        [30, 0.0087, 0.172e5, 15, 0.005 * rise],
    ).sum() - np.log(30 * 3.4)
    point = {
        "q": q,
        "k_interval__": np.log(k),
        "rho_c_interval__": np.log(rho_c),
        "bias_q_interval__": np.log(12 / 18),
        "bias_T_interval__": np.log(1.2 / 2.2),
    }
    logp = model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    assert logp(point) == pytest.approx(expected, rel=1e-6)


def test_chains_start_near_the_priors_and_model_transformations_work():
    model = tp.network(slab_study())
    assert np.exp(model.initial_point()["rho_c_interval__"]) == pytest.approx(4.2e5)
    assert "k" not in [rv.name for rv in pm.do(model, {"k": 0.05}).free_RVs]


@pytest.mark.parametrize(
    ("study", "where", "message"),
    [
        ({"time": 0.0, "reading": 25.0}, {"time": 0}, "rise is zero"),
        ({"depth": 0.0254, "reading": 25.0, "bias": 0}, {}, "add a `floor`"),
        ({}, {"time": 90}, "nearest is at 100 s"),
        ({}, {"sensor": "fac"}, "did you mean 'face'"),
        ({}, {"experiment": 3}, "no experiment 3"),
    ],
)
def test_a_reading_with_no_network_says_why(study, where, message):
    with pytest.raises(tp.InputError, match=message):
        tp.network(slab_study(**study), **where)
