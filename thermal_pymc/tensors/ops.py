"""PyTensor Ops made from numba kernels, which take a whole batch in one call."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba.extending import overload
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op, Variable
from pytensor.graph.replace import _vectorize_node
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key


class KernelOp(Op):
    """`kernel(points, *constants)` maps rows of inputs to rows of values and a Jacobian for each.

    The kernel takes points as rows × width. It returns values as rows × `size`, and Jacobians as
    rows × `size` × width. The Op takes any leading axes in place of the rows, so a batch is one
    call. It runs under NumPy and under numba. Only the values have a gradient, and only with
    respect to the points.
    """

    __props__ = ("kernel", "size")
    # `NumpyFunction` does not count such an Op as opaque, so samplers give it large batches.
    is_quick = True

    def __init__(self, kernel: Callable, size: int) -> None:
        self.kernel, self.size = kernel, size

    def make_node(self, points: Variable, *constants: Any) -> Apply:
        points = pt.cast(pt.as_tensor(points), "float64")
        *batch, width = points.type.shape
        shapes = (*batch, self.size), (*batch, self.size, width)
        outputs = [pt.tensor(dtype="float64", shape=shape) for shape in shapes]
        return Apply(self, [points, *map(pt.as_tensor, constants)], outputs)

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list) -> None:
        points, *constants = inputs
        rows = np.ascontiguousarray(points).reshape(-1, points.shape[-1])
        values, jacobian = self.kernel(rows, *constants)
        storage[0][0] = values.reshape(*points.shape[:-1], self.size)
        storage[1][0] = jacobian.reshape(*points.shape[:-1], self.size, -1)

    def infer_shape(self, *arguments: Any) -> list[tuple]:
        # The inputs' shapes come last, whatever else a version of PyTensor passes.
        input_shapes = arguments[-1]
        *batch, width = input_shapes[0]
        return [(*batch, self.size), (*batch, self.size, width)]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Variable]:
        unavailable = _no_gradients(self, inputs)
        of_values, of_jacobian = cotangents
        if not isinstance(of_jacobian.type, DisconnectedType):
            return unavailable
        jacobian = outputs[1]
        return [(of_values[..., None] * jacobian).sum(-2), *unavailable[1:]]

    L_op = pullback  # This is its name in PyTensor 2.


class SolverOp(Op):
    """A kernel whose Jacobian would be too large to form, with an adjoint that gives its gradient.

    `SolverOp(kernel, adjoint)(rows, *constants)` takes any number of constant arrays, or none. Both
    functions are compiled by numba, are defined at the top level of a module, and use float64:

        kernel(rows, *constants)      rows × width             → rows × outputs
        adjoint(rows, *constants)     rows × (width + outputs) → rows × width

    Each of the adjoint's rows ends with the cotangents of its outputs. The Op takes any leading
    axes in place of the rows, and runs under NumPy and under numba. There is no gradient with
    respect to the constants, and none at all if `adjoint` is None.
    """

    __props__ = ("kernel", "adjoint")

    def __init__(self, kernel: Callable, adjoint: Callable | None) -> None:
        self.kernel, self.adjoint = kernel, adjoint

    def make_node(self, rows: Variable, *constants: Any) -> Apply:
        rows = pt.cast(pt.as_tensor(rows), "float64")
        output = pt.tensor(dtype="float64", shape=(*rows.type.shape[:-1], None))
        return Apply(self, [rows, *map(pt.as_tensor, constants)], [output])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list) -> None:
        rows, *constants = inputs
        flat = np.ascontiguousarray(rows).reshape(-1, rows.shape[-1])
        storage[0][0] = self.kernel(flat, *constants).reshape(*rows.shape[:-1], -1)

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Variable]:
        unavailable = _no_gradients(self, inputs)
        if self.adjoint is None:
            return unavailable
        rows, *constants = inputs
        with_cotangents = pt.concatenate([rows, cotangents[0]], axis=-1)
        return [SolverOp(self.adjoint, None)(with_cotangents, *constants), *unavailable[1:]]

    L_op = pullback  # This is its name in PyTensor 2.


def _no_gradients(op: Op, inputs: Sequence[Variable]) -> list[Variable]:
    """For each input, a placeholder that raises an error only if its gradient is needed."""
    return [grad_not_implemented(op, index, value) for index, value in enumerate(inputs)]


@_vectorize_node.register(KernelOp)
@_vectorize_node.register(SolverOp)
def _vectorize(op: Op, node: Apply, points: Variable, *constants: Variable) -> Apply:
    """These Ops take a batch as it is, so PyTensor need not wrap them in a loop."""
    return op.make_node(points, *constants)


def _copies(arrays: tuple) -> tuple:
    """A writable, contiguous copy of each array."""
    return tuple(array.copy() for array in arrays)


@overload(_copies, strict=False)
def _copies_under_numba(arrays: Any) -> Callable:
    """Numba cannot build a tuple in a loop, but it can recurse on one as it compiles."""
    if len(arrays) == 0:
        return lambda arrays: ()
    return lambda arrays: (arrays[0].copy(), *_copies(arrays[1:]))


@register_funcify_and_cache_key(SolverOp)
def _solver_under_numba(op: SolverOp, node: Apply, **_: Any) -> tuple[Callable, str]:
    kernel = op.kernel

    @numba_njit
    def call(rows: Any, *constants: Any) -> Any:
        # To numba a read-only or strided array is another type, for which it would compile the
        # whole kernel again. Copies have the type that the kernel is already compiled for.
        flat = rows.copy().reshape(-1, rows.shape[-1])
        out = kernel(flat, *_copies(constants))
        return out.reshape((*rows.shape[:-1], out.shape[1]))

    return call, _source_key(kernel)


@register_funcify_and_cache_key(KernelOp)
def _kernel_under_numba(op: KernelOp, node: Apply, **_: Any) -> tuple[Callable, str]:
    kernel, size = op.kernel, op.size

    @numba_njit
    def call(points: Any, *constants: Any) -> tuple:
        batch, width = points.shape[:-1], points.shape[-1]
        values, jacobian = kernel(np.ascontiguousarray(points).reshape(-1, width), *constants)
        return values.reshape((*batch, size)), jacobian.reshape((*batch, size, width))

    return call, _source_key(kernel, size)


def _source_key(kernel: Callable, size: int = 0) -> str:
    """Without the source in its key, the cache would serve an edited kernel's old numbers."""
    sources = (inspect.getsource(sys.modules[name]) for name in (__name__, kernel.__module__))
    return hashlib.sha256(f"{kernel.__name__}{size}{''.join(sources)}".encode()).hexdigest()
