import numpy as np
import pymc as pm
import pytest

from thermal_pymc.tensors.forward_draws import ForwardDraws


@pytest.mark.parametrize("composite", [False, True])
def test_a_hierarchy_has_the_right_moments(composite):
    with pm.Model() as model:
        centre = pm.Normal("centre", 1, 2)
        if composite:
            pm.Censored("unit", pm.Normal.dist(centre, 1), -50, 50, shape=3)
        else:
            pm.Normal("unit", centre, 1, shape=3)
        pm.Truncated("cut", pm.Exponential.dist(1), lower=2)
    draws = ForwardDraws(model.free_RVs)(5000, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(draws["unit"].T), 4 + np.eye(3), rtol=0.08)
    assert np.mean(draws["unit"] - draws["centre"][:, None]) == pytest.approx(0, abs=0.04)
    assert draws["cut"].mean() == pytest.approx(3, abs=0.06)
