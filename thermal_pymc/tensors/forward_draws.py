"""Prior, predictive and deterministic draws for a whole sample at once."""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from thermal_pymc.tensors.graphs import NumpyFunction, vectorized

# Draws are made this many at a time, which bounds the memory that the graph's steps take.
_BATCH = 4096


class ForwardDraws:
    """Draws of `outputs`, given draws of the variables in `given`.

    The graph makes many draws in one call where it can, and otherwise one at a time.
    """

    def __init__(self, outputs: Sequence[Variable], given: Sequence[Variable] = ()) -> None:
        self._names = [output.name for output in outputs]
        self._given = [variable.name for variable in given]
        count = pt.lscalar()
        batches = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in given}
        batched_outputs = _in_batches(outputs, batches, count)
        self._is_batched = batched_outputs is not None
        if batched_outputs is None:
            inputs = list(given)
        else:
            inputs, outputs = list(batches.values()), batched_outputs
        # The random generators become inputs too, so that the caller's seed decides the draws.
        generators = [
            v for v in ancestors(outputs, inputs) if isinstance(v.type, RandomType) and not v.owner
        ]
        self._generator_count = len(generators)
        self._function = NumpyFunction([count, *inputs, *generators], outputs)

    def __call__(
        self, count: int, rng: np.random.Generator, given: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, np.ndarray]:
        """`count` draws of each output, by name. Arrays in `given` have `count` rows."""
        given = given or {}
        results: dict[str, np.ndarray] = {}
        step = _BATCH if self._is_batched else 1
        for start in range(0, count, step):
            stop = min(start + step, count)
            rows = slice(start, stop) if self._is_batched else start
            inputs = [given[name][rows] for name in self._given]
            generators = rng.spawn(self._generator_count)
            values = self._function(np.asarray(stop - start), *inputs, *generators)
            for name, value in zip(self._names, values, strict=True):
                if name not in results:
                    shape = np.shape(value)[1:] if self._is_batched else np.shape(value)
                    results[name] = np.empty((count, *shape), np.asarray(value).dtype)
                results[name][start:stop] = value
        return results


def _in_batches(
    outputs: Sequence[Variable], batches: Mapping[Variable, Variable], count: Variable
) -> list[Variable] | None:
    """`outputs` with a first axis of `count` independent draws, or None if that cannot be built.

    `batches` maps each given variable to a batch of it. A random variable that depends on one of
    those, or on another random variable, gets the axis from its parameters. The others are the
    roots, and must be resized, or the whole batch would share one draw of them.
    """
    given = list(batches)
    random = [v for v in ancestors(outputs, blockers=given) if v not in given and _is_random(v)]

    def is_root(variable: Variable) -> bool:
        return not any(v in given or _is_random(v) for v in ancestors(variable.owner.inputs))

    roots = [v for v in random if is_root(v)]
    # A composite distribution cannot take a batch of parameters.
    if not all(v in roots or isinstance(v.owner.op, RandomVariable) for v in random):
        return None
    resized = {v: change_dist_size(v, count, expand=True) for v in roots}
    try:
        return vectorized(outputs, {**batches, **resized})
    except ValueError:  # Some multivariate distributions cannot take one either.
        return None


def _is_random(variable: Variable) -> bool:
    """Whether it is a distribution's draw. The generator that is returned beside one is not."""
    if variable.owner is None or isinstance(variable.type, RandomType):
        return False
    return isinstance(variable.owner.op, RandomVariable | SymbolicRandomVariable)
