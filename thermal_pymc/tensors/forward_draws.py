"""Prior, predictive and deterministic draws for a whole sample at once."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from thermal_pymc.tensors.graphs import NumpyFunction, vectorized

_BATCH = 4096


class ForwardDraws:
    """Draws of `outputs`, given draws of the variables in `given`."""

    def __init__(self, outputs: Sequence[Variable], given: Sequence[Variable] = ()) -> None:
        self._names = [output.name for output in outputs]
        self._given = [variable.name for variable in given]
        graph = list(ancestors(outputs, blockers=given))
        random = [v for v in graph if v not in given and _is_random(v)]
        roots = [
            v
            for v in random
            if not any(a in given or _is_random(a) for a in ancestors(v.owner.inputs))
        ]
        count = pt.lscalar()
        batches = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in given}
        inputs, self._batched = list(given), False
        # Composite distributions, and some multivariate ones, cannot take batches of parameters.
        if all(v in roots or isinstance(v.owner.op, RandomVariable) for v in random):
            resized = {v: change_dist_size(v, count, expand=True) for v in roots}
            with suppress(ValueError):
                outputs = vectorized(outputs, batches | resized)
                inputs, self._batched = list(batches.values()), True
        generators = [
            v for v in ancestors(outputs, inputs) if isinstance(v.type, RandomType) and not v.owner
        ]
        self._generators = len(generators)
        self._function = NumpyFunction([count, *inputs, *generators], outputs)

    def __call__(
        self, count: int, rng: np.random.Generator, given: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, np.ndarray]:
        """`count` draws of each output. Arrays in `given` have `count` rows."""
        results: dict[str, np.ndarray] = {}
        step = _BATCH if self._batched else 1
        for start in range(0, count, step):
            rows = slice(start, min(start + step, count))
            inputs = [(given or {})[name][rows if self._batched else start] for name in self._given]
            size = np.asarray(rows.stop - start)
            values = self._function(size, *inputs, *rng.spawn(self._generators))
            for name, value in zip(self._names, values, strict=True):
                if name not in results:
                    shape = np.shape(value)[self._batched :]
                    results[name] = np.empty((count, *shape), np.asarray(value).dtype)
                results[name][rows] = value
        return results


def _is_random(variable: Variable) -> bool:
    is_draw = variable.owner and not isinstance(variable.type, RandomType)
    return bool(is_draw) and isinstance(variable.owner.op, RandomVariable | SymbolicRandomVariable)
