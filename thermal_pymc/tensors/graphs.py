"""PyTensor graphs evaluated by NumPy.

On a batch of a thousand points NumPy is as fast as compiled code, and it needs no compiling.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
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

# The operations that PyTensor would loop over a batch, with functions that take it whole.
_BATCHED: dict[type, Callable[..., Any]] = {
    Join: batched.join,
    Alloc: batched.alloc,
    Shape_i: batched.length,
}
# Ops from these packages are known to be cheap. Any other might run a user's slow code.
_KNOWN_PACKAGES = ("pytensor.tensor", "pytensor.compile", "pytensor.raise_op", "pymc")


def frozen(outputs: Sequence[Variable]) -> list[Variable]:
    """`outputs` with their shared data replaced by its present values."""
    shared = [v for v in ancestors(outputs) if isinstance(v, TensorSharedVariable)]
    constants = {v: pt.constant(v.get_value(), dtype=v.dtype) for v in shared}
    return clone_replace(list(outputs), constants, rebuild_strict=False)


def vectorized(outputs: Sequence[Variable], batches: Mapping[Variable, Variable]) -> list[Variable]:
    """`outputs` with a leading batch axis, of length one if they do not depend on `batches`."""
    pairs = zip(outputs, vectorize_graph(outputs, batches), strict=True)
    return [many if many.ndim > one.ndim else many[None] for one, many in pairs]


@dataclass(slots=True)
class _Step:
    """One operation of a `NumpyFunction`, which reads and writes slots in a list of values."""

    function: Callable[..., Any]
    # The slots of its arguments.
    sources: list[int]
    # The slot of its result, or the slots of its results if it has several.
    target: int | slice
    # The slots that nothing needs after this step.
    spent: list[int] = field(default_factory=list)


class NumpyFunction:
    """Evaluates `outputs` from `inputs`. Shared variables keep the values they have now.

    The graph becomes a list of steps over a list of values, with a slot for each variable and the
    inputs first. Whatever does not depend on the inputs is computed once, here, and an operation
    that is repeated on the same arguments becomes one step.

    Attributes
    ----------
    has_opaque_steps : bool
        Whether any step runs code from outside PyTensor, or loops over the batch.
    step_count : int
        How many operations a call runs.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        # A slot that depends on the inputs holds None until a call fills it.
        self._values: list[Any] = [None] * len(inputs)
        self._steps: list[_Step] = []
        self.has_opaque_steps = False
        slots = {variable: slot for slot, variable in enumerate(inputs)}
        varying = set(slots.values())
        results_of: dict[tuple, range] = {}

        def slot_of(variable: Variable) -> int:
            if variable not in slots:
                slots[variable] = len(self._values)
                known = variable.data if isinstance(variable, Constant) else variable.get_value()
                self._values.append(known)
            return slots[variable]

        for node in toposort(outputs, blockers=inputs):
            sources = [slot_of(variable) for variable in node.inputs]
            operation = (node.op, *sources)
            if operation not in results_of:
                results = range(len(self._values), len(self._values) + len(node.outputs))
                results_of[operation] = results
                if varying.intersection(sources):
                    varying.update(results)
                    self._add_step(node, sources, results)
                else:
                    self._compute_now(node, sources)
            for variable, slot in zip(node.outputs, results_of[operation], strict=True):
                slots.setdefault(variable, slot)
        self._outputs = [slot_of(variable) for variable in outputs]
        self._mark_spent_slots()
        self.step_count = len(self._steps)

    def __call__(self, *arguments: Any) -> list[Any]:
        values = self._values.copy()
        values[: len(arguments)] = arguments
        with np.errstate(all="ignore"):
            for step in self._steps:
                values[step.target] = step.function(*[values[slot] for slot in step.sources])
                for slot in step.spent:
                    values[slot] = None
        return [values[slot] for slot in self._outputs]

    def widest(self, *arguments: Any) -> int:
        """The size of the largest array made on the way to the outputs."""
        values = [*arguments, *self._values[len(arguments) :]]
        with np.errstate(all="ignore"):
            for step in self._steps:
                values[step.target] = step.function(*[values[slot] for slot in step.sources])
        made = [new for new, old in zip(values, self._values, strict=True) if old is None]
        return max(np.size(value) for value in made)

    def _add_step(self, node: Apply, sources: list[int], results: range) -> None:
        target = slice(results.start, results.stop) if len(results) > 1 else results.start
        self._steps.append(_Step(numpy_op(node.op, node), sources, target))
        self._values += [None] * len(results)
        self.has_opaque_steps |= _is_opaque(node.op)

    def _compute_now(self, node: Apply, sources: list[int]) -> None:
        function = numpy_op(node.op, node)
        with np.errstate(all="ignore"):
            result = function(*(self._values[slot] for slot in sources))
        self._values += result if len(node.outputs) > 1 else [result]

    def _mark_spent_slots(self) -> None:
        """Freeing each array after its last use lets the next one reuse memory that is in cache."""
        needed_later = set(self._outputs)
        for step in reversed(self._steps):
            step.spent = list(set(step.sources) - needed_later)
            needed_later.update(step.sources)


def _is_opaque(op: Op) -> bool:
    """Whether the Op may take much longer on a batch than NumPy's own functions do."""
    if getattr(op, "is_quick", False):
        return False
    if isinstance(op, Blockwise):
        core = op.core_op
        takes_batch = isinstance(core, (Dot, OpFromGraph, *_BATCHED)) or _is_triangular_solve(core)
        return not takes_batch
    return not type(op).__module__.startswith(_KNOWN_PACKAGES)


def _is_triangular_solve(op: Op) -> bool:
    """The class is matched by name, since its module differs between PyTensor 2 and 3."""
    return type(op).__name__ == "SolveTriangular"


@singledispatch
def numpy_op(op: Op, node: Apply) -> Callable[..., Any]:
    """A function of the node's inputs that returns its output, or a list if it has several.

    By default it calls the Op's own `perform`. The kinds of Op registered below have a faster way.
    """
    # This copy has no history, so that pickling the function does not pickle the whole graph.
    node = Apply(op, [v.type() for v in node.inputs], [v.type() for v in node.outputs])

    def perform(*inputs: Any) -> Any:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        # NumPy returns scalars where PyTensor expects arrays with no axes.
        arrays = [np.asarray(value) if isinstance(value, np.generic) else value for value in inputs]
        op.perform(node, arrays, storage)
        return [cell[0] for cell in storage] if len(storage) > 1 else storage[0][0]

    return perform


@numpy_op.register
def _inner_graph(op: OpFromGraph, node: Apply) -> Callable[..., Any]:
    return _as_op(NumpyFunction(op.inner_inputs, op.inner_outputs), node)


def _as_op(inner: NumpyFunction, node: Apply) -> Callable[..., Any]:
    """`inner` as `numpy_op` must return it, with a lone output taken out of its list."""
    return inner if len(node.outputs) > 1 else lambda *inputs: inner(*inputs)[0]


@numpy_op.register
def _dim_shuffle(op: DimShuffle, node: Apply) -> Callable[..., Any]:
    # The transpose puts the dropped axes last. Indexing then removes them, and adds each new "x".
    kept = [axis for axis in op.new_order if axis != "x"]
    order = [*kept, *op.drop]
    kept_or_new = [None if axis == "x" else slice(None) for axis in op.new_order]
    index = (*kept_or_new, *[0] * len(op.drop))
    return lambda x: np.transpose(x, order)[index]


@numpy_op.register
def _reduction(op: CAReduce, node: Apply) -> Callable[..., Any]:
    ufunc = getattr(np, op.scalar_op.nfunc_spec[0])
    return partial(ufunc.reduce, axis=op.axis, dtype=node.outputs[0].dtype)


@numpy_op.register
def _blockwise(op: Blockwise, node: Apply) -> Callable[..., Any]:
    """An Op applied to each member of a batch. It loops only if there is no other way."""
    core = op.core_op
    if isinstance(core, OpFromGraph):
        batches = [variable.type() for variable in node.inputs]
        inner = vectorize_graph(
            core.inner_outputs, dict(zip(core.inner_inputs, batches, strict=True))
        )
        return _as_op(NumpyFunction(batches, inner), node)
    if isinstance(core, Dot):
        return batched.matmul
    if _is_triangular_solve(core) and _is_shared_by_batch(node.inputs[0], node.inputs[0].ndim - 2):
        return partial(batched.solve_triangular, core)
    batch_ndim = op.batch_ndim(node)
    if type(core) in _BATCHED:
        return partial(_BATCHED[type(core)], core, batch_ndim)
    splits_alike = all(_is_shared_by_batch(v, batch_ndim) for v in node.inputs[1:])
    if isinstance(core, Split) and splits_alike and len(node.outputs) > 1:
        return partial(batched.split, core, batch_ndim)
    inputs, outputs = (
        [pt.tensor(dtype=v.dtype, shape=v.type.shape[batch_ndim:]) for v in variables]
        for variables in (node.inputs, node.outputs)
    )
    for_one_member = numpy_op(core, Apply(core, inputs, outputs))
    return partial(batched.one_by_one, for_one_member, batch_ndim, len(outputs))


def _is_shared_by_batch(variable: Variable, batch_ndim: int) -> bool:
    return all(variable.type.broadcastable[:batch_ndim])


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
def _elemwise(op: Elemwise, node: Apply) -> Callable[..., Any]:
    scalar_op, dtype = op.scalar_op, node.outputs[0].dtype
    if isinstance(scalar_op, ps.Composite):
        return _as_op(_unfused(scalar_op, node), node)
    if isinstance(scalar_op, ps.Cast):
        return lambda x: np.asarray(x, dtype)
    function = _array_function(scalar_op, len(node.inputs))
    if function is None:
        dtypes = [output.dtype for output in node.outputs]
        # The loop is made afresh in each call, since it cannot be pickled once it has been used.
        return lambda *inputs: np.vectorize(scalar_op.impl, dtypes)(*inputs)
    # A switch's condition does not affect the type of its result.
    operands = node.inputs[1:] if isinstance(scalar_op, ps.Switch) else node.inputs
    if dtype == "bool" or all(operand.dtype == dtype for operand in operands):
        return function
    # Without this cast NumPy would take the logarithm of a small integer in half precision.
    return lambda *inputs: function(*[np.asarray(value, dtype) for value in inputs])


def _array_function(scalar_op: ps.ScalarOp, operands: int) -> Callable[..., Any] | None:
    """The NumPy or SciPy function that does a scalar operation on arrays, if there is one."""
    ufunc = _UFUNCS.get(type(scalar_op))
    spec = getattr(scalar_op, "nfunc_spec", None)
    if spec is None:
        return ufunc
    name, arity, _ = spec
    if ufunc is None:
        ufunc = resolve_name(name if "." in name else f"numpy.{name}")
    if operands == arity:
        return ufunc
    # PyTensor adds or multiplies any number of operands at once, where NumPy takes two.
    return lambda *terms: reduce(ufunc, terms)
