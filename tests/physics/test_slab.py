import mpmath as mp
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

import thermal_pymc as tp
from thermal_pymc.tensors.graphs import NumpyFunction

NAMES = ["q", "k", "rho_c", "thickness", "time", "depth"]
INPUTS = {name: pt.dscalar(name) for name in NAMES}
RISE = tp.slab_temperature(**INPUTS, initial=0)
rise_and_gradient = NumpyFunction([*INPUTS.values()], [RISE, *pt.grad(RISE, [*INPUTS.values()])])


def by_laplace_inversion(fourier, position):
    def transform(s):
        return mp.cosh(mp.sqrt(s) * (1 - position)) / (s * mp.sqrt(s) * mp.sinh(mp.sqrt(s)))

    with mp.workdps(30):
        return float(mp.invertlaplace(transform, fourier))


def test_agrees_with_laplace_inversion_at_every_fourier_number():
    fourier = np.append(np.geomspace(1e-8, 100, 21), [0.0799, 0.08, 0.0801])[:, None]
    position = np.array([0, 1e-4, 0.1, 0.5, 0.9, 1])
    graph = tp.slab_temperature(
        q=1, k=1, rho_c=1, thickness=1, time=fourier, depth=position, initial=0
    )
    expected = np.vectorize(by_laplace_inversion)(fourier, position)
    assert np.max(np.abs(graph.eval() - expected) / expected[:, :1]) < 1e-12


def test_gives_the_challenge_problems_published_values():
    graph = tp.slab_temperature(q=3000, k=0.05, rho_c=4e5, thickness=0.0127, time=[0, 100, 1000])
    np.testing.assert_allclose(graph.eval(), [25, 264.365410, 869.477597], atol=1e-6, rtol=0)


@given(st.floats(-3, 4), st.floats(0.01, 0.99))
def test_obeys_the_heat_equation_and_its_gradients_match_differences(log_time, position):
    point = np.array([1000, 0.06, 4e5, 0.02, 10**log_time, 0.02 * position])
    _, *gradient = rise_and_gradient(*point)
    face = rise_and_gradient(*point[:5], 0.0)[0]
    for step, slope in zip(np.diag(1e-6 * point), gradient, strict=True):
        above, below = rise_and_gradient(*point + step), rise_and_gradient(*point - step)
        assert (above[0] - below[0]) / 2 == pytest.approx(slope * step.sum(), abs=1e-11 * face)
    curvature = (above[-1] - below[-1]) / (2 * step.sum())
    assert 0.06 * curvature == pytest.approx(4e5 * gradient[4], rel=1e-4, abs=1e-2)


def test_compiled_gradient_is_zero_before_heating():
    gradient = pytensor.function([*INPUTS.values()], pt.grad(RISE, INPUTS["k"]), mode="NUMBA")
    assert [gradient(1e3, 0.06, 4e5, 0.02, time, 0.0) for time in (0.0, -5.0)] == [0, 0]


@pytest.mark.parametrize("change", [{"thickness": -0.02}, {"depth": 0.03}, {"k": [0.06, 0]}])
def test_impossible_values_are_named(change):
    arguments = {"q": 1e3, "k": 0.06, "rho_c": 4e5, "thickness": 0.02, "time": 100} | change
    with pytest.raises(tp.InputError, match=next(iter(change))):
        tp.slab_temperature(**arguments)
