"""A model's prior and likelihood, for a whole population at once."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable, rewrite_graph

from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.probit import probit_transforms
from thermal_pymc.inference.target import Target
from thermal_pymc.tensors.graphs import NumpyFunction, frozen, vectorized

_BLOCK_ELEMENTS = 2**16  # a block's largest array then stays in a core's cache
_HOPELESS_FALL = 1e3  # in the log prior, from a usual point
_SAFE_BEFORE_GRADIENT = (
    "local_check_parameter_to_ninf_switch",
    "ShapeOpt",
    "canonicalize",
    "stabilize",
)
_UNWANTED = (
    "local_merge_alloc",  # asserts, on PyTensor 2, that nothing broadcasts along the batch
    # The matrix rewrites would copy the batch, which `graphs` multiplies where it lies.
    "local_batched_matmul_to_core_matmul",
    "local_batched_matmul_to_core_matmul_with_reshape",
    "local_blockwise_dot_to_mul",
)


class Density:
    """Evaluates points given as dimensions × members. It holds no model, so workers can take it.

    `block` is the number of members to move together. It depends on the graph alone, never on the
    workers, so that a seed gives one result.
    """

    # Without a compiler, rewrites fold their constants in Python, and do not spend seconds on C.
    @pytensor.config.change_flags(cxx="")
    def __init__(self, target: Target) -> None:
        self.dimensions = target.initial.size
        # Each free variable's rows in an array of points, and its shape.
        self._layout = [(target.columns[name], target.shapes[name]) for name in target.names]
        values, logs = target.model.value_vars, _log_prior_and_likelihood(target)
        try:
            slopes = [g for log in logs for g in pt.grad(log, values, disconnected_inputs="ignore")]
            batches, outputs = self._batched(values, logs + slopes)
        except (NotImplementedError, NullTypeGradError):
            batches, outputs = self._batched(values, logs)
        log_prior, log_likelihood, *gradients = outputs
        self._plain = NumpyFunction(batches, [log_prior, log_likelihood])
        self._with_gradients = NumpyFunction(batches, outputs) if gradients else None
        [usual] = NumpyFunction(batches, [log_prior])(*self._inputs(target.initial[:, None]))
        self._hopeless = np.nan_to_num(usual[0]) - self.dimensions - _HOPELESS_FALL
        self.block = self._block_size()

    @property
    def has_gradients(self) -> bool:
        return self._with_gradients is not None

    def __call__(self, points: np.ndarray, gradients: bool = False) -> tuple[Members, int]:
        """The members at `points`, and how many had a NaN likelihood, which counts as zero."""
        function = self._with_gradients if gradients and self._with_gradients else self._plain
        log_prior, log_likelihood, *slopes = function(*self._inputs(points))
        members = Members.empty(self.dimensions, points.shape[1], gradients=bool(slopes))
        members.log_prior[:] = log_prior
        members.log_likelihood[:] = log_likelihood
        members.points[:] = points
        if slopes:
            # There is one slope for each variable: all of the prior's, and then the likelihood's.
            places = product((members.prior_gradient, members.likelihood_gradient), self._layout)
            for (gradient, (rows, _)), slope in zip(places, slopes, strict=True):
                gradient[rows] = slope.reshape(len(slope), -1).T
        if np.isfinite(members.table.sum()):
            return members, 0
        failures = self._count_failures(members)
        _make_impossible_where_not_finite(members)
        return members, failures

    def _count_failures(self, members: Members) -> int:
        """How many members that the prior allows have a log likelihood of NaN or +∞."""
        # A runaway trajectory overflows far outside the prior. That is no fault of the model's.
        log_prior = np.where(np.isfinite(members.log_prior), members.log_prior, self._hopeless)
        is_plausible = log_prior > max(np.median(log_prior) - 30, self._hopeless)
        has_failed = ~(members.log_likelihood < np.inf)
        return int((is_plausible & has_failed).sum())

    def _block_size(self) -> int:
        """A power of two, from 32 to 1024."""
        two_members = self._inputs(np.zeros((self.dimensions, 2)))
        elements_each = self._plain.widest(*two_members) // 2
        # In a long graph the overhead of each step matters more than the cache does.
        room = _BLOCK_ELEMENTS * (4 if self._plain.step_count > 150 else 1)
        block = 64 if self._plain.has_opaque_steps else room // max(elements_each, 1)
        return 2 ** int(np.log2(np.clip(block, 32, 1024)))

    def _inputs(self, points: np.ndarray) -> list[np.ndarray]:
        """Each free variable's values, shape (members, ...)."""
        return [points[rows].T.reshape(-1, *shape) for rows, shape in self._layout]

    def _batched(self, values: Sequence[Variable], outputs: list[Variable]) -> tuple[list, list]:
        """New inputs with a leading axis of members, and `outputs` as functions of those."""
        batches = [pt.tensor(dtype="float64", shape=(None, *shape)) for _, shape in self._layout]
        cast = {value: pt.cast(b, value.dtype) for value, b in zip(values, batches, strict=True)}
        batched = vectorized(outputs, cast)
        rewrites = (*_SAFE_BEFORE_GRADIENT, "specialize")
        return batches, rewrite_graph(batched, include=rewrites, exclude=_UNWANTED)


def _log_prior_and_likelihood(target: Target) -> list[Variable]:
    """The two as scalar graphs of the value variables. Potentials count as likelihood."""
    model = target.model
    terms = transformed_conditional_logp(
        model.basic_RVs, rvs_to_values=model.rvs_to_values, rvs_to_transforms=target.transforms
    )
    prior = [term for rv, term in zip(model.basic_RVs, terms, strict=True) if rv in model.free_RVs]
    likelihood = [term for term in terms if term not in prior] + target.in_values(model.potentials)
    sums = [pt.add(np.float64(0), *(term.sum() for term in part)) for part in (prior, likelihood)]
    return rewrite_graph(frozen(sums), include=_SAFE_BEFORE_GRADIENT)


def _make_impossible_where_not_finite(members: Members) -> None:
    """Give zero density to each member with a point or density that is not finite, in place."""
    is_finite = np.isfinite(members.log_prior) & np.isfinite(members.log_likelihood)
    is_finite &= np.isfinite(members.points).all(0)
    members.log_prior[~is_finite] = members.log_likelihood[~is_finite] = -np.inf
    for vectors in (members.points, members.prior_gradient, members.likelihood_gradient):
        vectors[~np.isfinite(vectors)] = 0.0


def on_probit_scale(target: Target) -> Target:
    return target.with_transforms(probit_transforms(target.model))
