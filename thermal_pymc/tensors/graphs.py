"""PyTensor graphs evaluated by NumPy.

On a batch of a thousand points NumPy is as fast as compiled code, and it needs no compiling.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce, singledispatch
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, Op, Variable, clone_replace, vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar.math import Log1mexp, Softplus
from pytensor.tensor.basic import Alloc, Join, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.sharedvar import TensorSharedVariable

from thermal_pymc.tensors import batched

_BATCHED: dict[type, Callable[..., Any]] = {
    Join: batched.join,
    Alloc: batched.alloc,
    Shape_i: batched.length,
}


def frozen(outputs: Sequence[Variable]) -> list[Variable]:
    """`outputs` with their shared data replaced by its present values."""
    shared = [v for v in ancestors(outputs) if isinstance(v, TensorSharedVariable)]
    constants = {v: pt.constant(v.get_value(), dtype=v.dtype) for v in shared}
    return clone_replace(list(outputs), constants, rebuild_strict=False)


def vectorized(outputs: Sequence[Variable], batches: Mapping[Variable, Variable]) -> list[Variable]:
    """`outputs` with a leading batch axis, of length one if they do not depend on `batches`."""
    pairs = zip(outputs, vectorize_graph(outputs, batches), strict=True)
    return [many if many.ndim > one.ndim else many[None] for one, many in pairs]


class NumpyFunction:
    """Evaluates `outputs` from `inputs`. Shared variables keep the values they have now."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        slots = {variable: slot for slot, variable in enumerate(inputs)}
        self._values: list[Any] = [None] * len(inputs)
        varying = set(slots.values())

        def slot_of(variable: Variable) -> int:
            if variable not in slots:
                slots[variable] = len(self._values)
                known = variable.data if isinstance(variable, Constant) else variable.get_value()
                self._values.append(known)
            return slots[variable]

        # Whether any step runs code from outside PyTensor, or loops over the batch.
        self.has_opaque_steps = False
        steps = []
        seen: dict[tuple, range] = {}
        for node in toposort(outputs, blockers=inputs):
            sources = [slot_of(variable) for variable in node.inputs]
            if (key := (node.op, *sources)) not in seen:
                seen[key] = range(len(self._values), len(self._values) + len(node.outputs))
                function = numpy_op(node.op, node)
                if varying.intersection(sources):
                    varying.update(seen[key])
                    self.has_opaque_steps |= _is_opaque(node.op)
                    self._values += [None] * len(node.outputs)
                    steps.append((function, sources, seen[key]))
                else:
                    with np.errstate(all="ignore"):
                        result = function(*(self._values[slot] for slot in sources))
                    self._values += result if len(node.outputs) > 1 else [result]
            for variable, slot in zip(node.outputs, seen[key], strict=True):
                slots.setdefault(variable, slot)
        self._outputs = [slot_of(variable) for variable in outputs]
        # Freeing each array after its last use lets the next one reuse memory that is in cache.
        needed = set(self._outputs)
        self._steps = []
        for function, sources, targets in reversed(steps):
            spent = list(set(sources) - needed)
            needed.update(sources)
            where = slice(targets.start, targets.stop) if len(targets) > 1 else targets.start
            self._steps.append((function, sources, where, spent))
        self._steps.reverse()
        self.step_count = len(steps)

    def __call__(self, *arguments: Any) -> list[Any]:
        values = self._values.copy()
        values[: len(arguments)] = arguments
        with np.errstate(all="ignore"):
            for function, sources, where, spent in self._steps:
                values[where] = function(*[values[slot] for slot in sources])
                for slot in spent:
                    values[slot] = None
        return [values[slot] for slot in self._outputs]

    def widest(self, *arguments: Any) -> int:
        """The size of the largest array made on the way to the outputs."""
        values = [*arguments, *self._values[len(arguments) :]]
        with np.errstate(all="ignore"):
            for function, sources, where, _ in self._steps:
                values[where] = function(*[values[slot] for slot in sources])
        made = [new for new, old in zip(values, self._values, strict=True) if old is None]
        return max(np.size(value) for value in made)


def _is_opaque(op: Op) -> bool:
    if getattr(op, "is_quick", False):
        return False
    if isinstance(op, Blockwise):
        return (
            not isinstance(op.core_op, (Dot, OpFromGraph, *_BATCHED))
            and type(op.core_op).__name__ != "SolveTriangular"
        )
    return not type(op).__module__.startswith(
        ("pytensor.tensor", "pytensor.compile", "pytensor.raise_op", "pymc")
    )


@singledispatch
def numpy_op(op: Op, node: Apply) -> Callable[..., Any]:
    """A function of the node's inputs that returns its output, or a list if it has several."""
    # A copy with no history, so that pickling this function does not pickle the whole graph.
    node = Apply(op, [v.type() for v in node.inputs], [v.type() for v in node.outputs])

    def perform(*inputs: Any) -> Any:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        op.perform(
            node, [np.asarray(i) if isinstance(i, np.generic) else i for i in inputs], storage
        )
        return [cell[0] for cell in storage] if len(storage) > 1 else storage[0][0]

    return perform


@numpy_op.register
def _(op: OpFromGraph, node: Apply) -> Callable[..., Any]:
    return _as_op(NumpyFunction(op.inner_inputs, op.inner_outputs), node)


def _as_op(inner: NumpyFunction, node: Apply) -> Callable[..., Any]:
    return inner if len(node.outputs) > 1 else lambda *inputs: inner(*inputs)[0]


@numpy_op.register
def _(op: DimShuffle, node: Apply) -> Callable[..., Any]:
    kept = [axis for axis in op.new_order if axis != "x"]
    order = [*kept, *op.drop]
    index = (*(None if axis == "x" else slice(None) for axis in op.new_order), *[0] * len(op.drop))
    return lambda x: np.transpose(x, order)[index]


@numpy_op.register
def _(op: CAReduce, node: Apply) -> Callable[..., Any]:
    ufunc = getattr(np, op.scalar_op.nfunc_spec[0])
    return partial(ufunc.reduce, axis=op.axis, dtype=node.outputs[0].dtype)


@numpy_op.register
def _(op: Blockwise, node: Apply) -> Callable[..., Any]:
    core = op.core_op
    if isinstance(core, OpFromGraph):
        batches = [variable.type() for variable in node.inputs]
        inner = vectorize_graph(
            core.inner_outputs, dict(zip(core.inner_inputs, batches, strict=True))
        )
        return _as_op(NumpyFunction(batches, inner), node)
    if isinstance(core, Dot):
        return batched.matmul
    # Matched by name, since its module differs between PyTensor 2 and 3.
    if type(core).__name__ == "SolveTriangular" and all(node.inputs[0].type.broadcastable[:-2]):
        return partial(batched.solve_triangular, core)
    batch_ndim = op.batch_ndim(node)
    if type(core) in _BATCHED:
        return partial(_BATCHED[type(core)], core, batch_ndim)
    is_fixed = all(all(v.type.broadcastable[:batch_ndim]) for v in node.inputs[1:])
    if isinstance(core, Split) and is_fixed and len(node.outputs) > 1:
        return partial(batched.split, core, batch_ndim)
    inputs, outputs = (
        [pt.tensor(dtype=v.dtype, shape=v.type.shape[batch_ndim:]) for v in variables]
        for variables in (node.inputs, node.outputs)
    )
    return partial(
        batched.one_by_one, numpy_op(core, Apply(core, inputs, outputs)), batch_ndim, len(outputs)
    )


# The scalar operations that name no NumPy function of their own.
_UFUNCS: dict[type, Callable[..., Any]] = {
    ps.Second: lambda shape_of, value: np.broadcast_arrays(shape_of, value)[1],
    ps.Identity: lambda x: x,
    ps.Clip: np.clip,
    ps.Reciprocal: lambda x: 1 / x,
    Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


def _unfused(op: ps.Composite, node: Apply) -> NumpyFunction:
    """Rewrites fuse powers such as x³ into one scalar operation, which only a compiler can run."""
    inputs = [variable.type() for variable in node.inputs]
    tensors = dict(zip(op.fgraph.inputs, inputs, strict=True))
    for step in op.fgraph.toposort():
        operands = [v.data if isinstance(v, Constant) else tensors[v] for v in step.inputs]
        tensors |= zip(step.outputs, Elemwise(step.op)(*operands, return_list=True), strict=True)
    return NumpyFunction(inputs, [tensors[output] for output in op.fgraph.outputs])


@numpy_op.register
def _(op: Elemwise, node: Apply) -> Callable[..., Any]:
    if isinstance(op.scalar_op, ps.Composite):
        return _as_op(_unfused(op.scalar_op, node), node)
    dtype = node.outputs[0].dtype
    spec = getattr(op.scalar_op, "nfunc_spec", None)
    if isinstance(op.scalar_op, ps.Cast):
        return lambda x: np.asarray(x, dtype)
    if (ufunc := _UFUNCS.get(type(op.scalar_op))) is None:
        if spec is None:
            dtypes = [output.dtype for output in node.outputs]
            # Made afresh in each call, since it cannot be pickled once it has been used.
            return lambda *inputs: np.vectorize(op.scalar_op.impl, dtypes)(*inputs)
        ufunc = resolve_name(spec[0] if "." in spec[0] else f"numpy.{spec[0]}")
    variadic = spec is not None and len(node.inputs) != spec[1]
    function = (lambda *terms: reduce(ufunc, terms)) if variadic else ufunc
    operands = node.inputs[1:] if isinstance(op.scalar_op, ps.Switch) else node.inputs
    if dtype == "bool" or all(operand.dtype == dtype for operand in operands):
        return function
    # NumPy would take the logarithm of a small integer in half precision.
    return lambda *inputs: function(*[np.asarray(value, dtype) for value in inputs])
