"""A model's prior and likelihood, for a whole population at once."""

from collections.abc import Sequence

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


class Density:
    """Evaluates points given as dimensions × members. It holds no model, so workers can take it.

    `block` is the number of members to move together. It depends on the graph alone, never on the
    workers, so that a seed gives one result.
    """

    # Without a compiler, rewrites fold their constants in Python, and do not spend seconds on C.
    @pytensor.config.change_flags(cxx="")
    def __init__(self, target: Target) -> None:
        model = target.model
        self.dimensions = target.initial.size
        self._layout = [(target.columns[name], target.shapes[name]) for name in target.names]
        terms = transformed_conditional_logp(
            model.basic_RVs, rvs_to_values=model.rvs_to_values, rvs_to_transforms=target.transforms
        )
        prior = [
            term for rv, term in zip(model.basic_RVs, terms, strict=True) if rv in model.free_RVs
        ]
        likelihood = [term for term in terms if term not in prior] + target.in_values(
            model.potentials
        )
        sums = [
            pt.add(np.float64(0), *(term.sum() for term in part)) for part in (prior, likelihood)
        ]
        logs = rewrite_graph(frozen(sums), include=_SAFE_BEFORE_GRADIENT)
        try:
            slopes = [
                g for log in logs for g in pt.grad(log, model.value_vars, **_CONSTANTS_ALLOWED)
            ]
            batches, outputs = self._batched(model.value_vars, logs + slopes)
        except (NotImplementedError, NullTypeGradError):
            batches, outputs = self._batched(model.value_vars, logs)
        self._plain = NumpyFunction(batches, outputs[:2])
        self._with_gradients = NumpyFunction(batches, outputs) if outputs[2:] else None
        [usual] = NumpyFunction(batches, outputs[:1])(*self._inputs(target.initial[:, None]))
        self._hopeless = np.nan_to_num(usual[0]) - self.dimensions - _HOPELESS_FALL
        widest = self._plain.widest(*self._inputs(np.zeros((self.dimensions, 2)))) // 2
        # In a long graph the overhead of each step matters more than the cache does.
        room = _BLOCK_ELEMENTS * (4 if self._plain.step_count > 150 else 1)
        block = 64 if self._plain.has_opaque_steps else room // max(widest, 1)
        self.block = 2 ** int(np.log2(np.clip(block, 32, 1024)))

    @property
    def has_gradients(self) -> bool:
        return self._with_gradients is not None

    def __call__(self, points: np.ndarray, gradients: bool = False) -> tuple[Members, int]:
        """The members at `points`, and how many had a NaN likelihood, which counts as zero."""
        function = self._with_gradients if gradients and self._with_gradients else self._plain
        log_prior, log_likelihood, *slopes = function(*self._inputs(points))
        size, count = points.shape
        table = np.empty((2 + size * (3 if slopes else 1), count))
        table[0], table[1], table[2 : 2 + size] = log_prior, log_likelihood, points
        for index, slope in enumerate(slopes):
            rows, _ = self._layout[index % len(self._layout)]
            table[2 + size * (1 + index // len(self._layout)) :][rows] = slope.reshape(
                len(slope), -1
            ).T
        failures = 0
        if not np.isfinite(table.sum()):
            # A runaway trajectory overflows far outside the prior. That is no fault of the model's.
            priors = np.where(np.isfinite(table[0]), table[0], self._hopeless)
            least = max(np.median(priors) - 30, self._hopeless)
            failures = int(((priors > least) & ~(table[1] < np.inf)).sum())
            table[:2, ~np.isfinite(table[: 2 + size]).all(0)] = -np.inf
            np.nan_to_num(table[2:], copy=False, nan=0.0, posinf=0.0, neginf=0.0)
        return Members(table, size), failures

    def _inputs(self, points: np.ndarray) -> list[np.ndarray]:
        return [points[rows].T.reshape(-1, *shape) for rows, shape in self._layout]

    def _batched(self, values: Sequence[Variable], outputs: list[Variable]) -> tuple[list, list]:
        batches = [pt.tensor(dtype="float64", shape=(None, *shape)) for _, shape in self._layout]
        cast = {value: pt.cast(b, value.dtype) for value, b in zip(values, batches, strict=True)}
        batched = vectorized(outputs, cast)
        rewrites = (*_SAFE_BEFORE_GRADIENT, "specialize")
        return batches, rewrite_graph(batched, include=rewrites, exclude=_UNWANTED)


# The matrix rewrites would copy the batch, which `graphs` multiplies where it lies.
_SAFE_BEFORE_GRADIENT = (
    "local_check_parameter_to_ninf_switch",
    "ShapeOpt",
    "canonicalize",
    "stabilize",
)
_UNWANTED = (
    "local_merge_alloc",  # asserts, on PyTensor 2, that nothing broadcasts along the batch
    "local_batched_matmul_to_core_matmul",
    "local_batched_matmul_to_core_matmul_with_reshape",
    "local_blockwise_dot_to_mul",
)
_CONSTANTS_ALLOWED = {"disconnected_inputs": "ignore"}


def on_probit_scale(target: Target) -> Target:
    return target.with_transforms(probit_transforms(target.model))
