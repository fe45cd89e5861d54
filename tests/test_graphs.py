import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from numba import literal_unroll
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape_i

from thermal_pymc.tensors.graphs import NumpyFunction, vectorized
from thermal_pymc.tensors.ops import SolverOp

X, A = pt.dmatrix("x"), ps.float64("a")
GRAPHS = {
    "variadic": pt.add(X, X.T, 2) * pt.mul(X, X, X),
    "small integers": pt.log(pt.cast(X > 0.5, "int8") + 2) + X,
    "stable forms": pt.softplus(900 * (X - 0.5)) + pt.log1mexp(-X) + pt.clip(X, 0.2, 0.7),
    "fused": Elemwise(ps.Composite([A], [ps.sqr(A) * A + 2]))(X),
    "no ufunc": pt.erfcx(X) + pt.ones_like(X),
    "reshaping": X[0, None].dimshuffle(1, "x").T + pt.cumsum(X[0]),
    "several outputs": pt.linalg.eigh(X @ X.T)[0],
    "a density": pm.logp(pm.TruncatedNormal.dist(X[0, 0], 2, lower=0.1), X),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_matches_pytensor(name):
    x = np.random.default_rng(0).uniform(size=(4, 4))
    expected = GRAPHS[name].eval({X: x}, mode="FAST_COMPILE")
    np.testing.assert_allclose(NumpyFunction([X], [GRAPHS[name]])(x)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_batch_is_joined_and_filled_as_its_members_are(axis):
    filled = pt.alloc(X[0], *(Shape_i(i)(X) for i in (0, 1)))
    graph = pt.concatenate([X, np.ones((3, 3)), filled], axis)
    batch, x = pt.dtensor3(), np.random.default_rng(0).uniform(size=(5, 3, 3))
    expected = [np.concatenate([m, np.ones((3, 3)), np.tile(m[0], (3, 1))], axis) for m in x]
    function = NumpyFunction([batch], vectorized([graph], {X: batch}))
    np.testing.assert_array_equal(function(x)[0], expected)
    assert not function.has_opaque_steps


@numba.njit
def total_of(constants):
    total = 1.0
    never_empty = (np.zeros(1), *constants)  # Numba cannot loop over an empty tuple.
    for constant in literal_unroll(never_empty):
        total += constant.sum()
    return total


@numba.njit
def scaled_squares(rows, *constants):
    """One output for each row, so that the outputs are not as wide as the inputs."""
    return total_of(constants) * (rows**2).sum(1).reshape(-1, 1)


@numba.njit
def scaled_squares_adjoint(rows, *constants):
    return 2 * total_of(constants) * rows[:, :-1] * rows[:, -1:]


CONSTANTS = {
    "none": (),
    "one": (np.array([2.0]),),
    "nine of mixed types": (np.array([2.0]), np.eye(2, dtype="uint32"), np.arange(6)[::2]) * 3,
}


@pytest.mark.parametrize("backend", ["NumPy", "NUMBA"])
@pytest.mark.parametrize("name", CONSTANTS)
def test_a_solver_and_its_gradient_take_any_number_of_constants(name, backend):
    rows, x = pt.dtensor3(), np.random.default_rng(0).normal(size=(2, 4, 3))
    solved = SolverOp(scaled_squares, scaled_squares_adjoint)(rows, *CONSTANTS[name])
    outputs = [solved, pt.grad(pt.sin(solved).sum(), rows)]
    if backend == "NumPy":
        function = NumpyFunction([rows], outputs)
    else:
        function = pytensor.function([rows], outputs, mode=backend)
    value, gradient = function(x)
    scale = 1 + sum(constant.sum() for constant in CONSTANTS[name])
    expected = scale * (x**2).sum(-1, keepdims=True)
    np.testing.assert_allclose(value, expected)
    np.testing.assert_allclose(gradient, np.cos(expected) * 2 * scale * x)
