"""PyTensor Ops made from numba kernels, which take a whole batch in one call."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op, Variable
from pytensor.graph.replace import _vectorize_node
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key


class KernelOp(Op):
    """`kernel(points, *constants)` maps rows of inputs to rows of values and a Jacobian for each.

    The Op takes any leading axes, so a batch is one call. It runs under NumPy and under numba.
    """

    __props__ = ("kernel", "size")
    is_quick = True  # so samplers give it large batches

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
        *batch, width = arguments[-1][0]
        return [(*batch, self.size), (*batch, self.size, width)]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Variable]:
        fixed = [grad_not_implemented(self, i, value) for i, value in enumerate(inputs)]
        if not isinstance(cotangents[1].type, DisconnectedType):
            return fixed
        return [(cotangents[0][..., None] * outputs[1]).sum(-2), *fixed[1:]]

    L_op = pullback  # its name in PyTensor 2


class SolverOp(Op):
    """`kernel(rows, *constants)` maps rows to rows, where a Jacobian would be too large.

    `adjoint` takes the rows with the cotangents appended, and gives the gradient.
    """

    __props__ = ("kernel", "adjoint")

    def __init__(self, kernel: Callable, adjoint: Callable | None) -> None:
        self.kernel, self.adjoint = kernel, adjoint

    def make_node(self, rows: Variable, *constants: Any) -> Apply:
        output = pt.tensor(dtype="float64", shape=(*rows.type.shape[:-1], None))
        return Apply(self, [rows, *map(pt.as_tensor, constants)], [output])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list) -> None:
        rows, *constants = inputs
        flat = np.ascontiguousarray(rows).reshape(-1, rows.shape[-1])
        storage[0][0] = self.kernel(flat, *constants).reshape(*rows.shape[:-1], -1)

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Variable]:
        fixed = [grad_not_implemented(self, i, value) for i, value in enumerate(inputs)]
        if self.adjoint is None:
            return fixed
        rows = pt.concatenate([inputs[0], cotangents[0]], axis=-1)
        return [SolverOp(self.adjoint, None)(rows, *inputs[1:]), *fixed[1:]]

    L_op = pullback


@_vectorize_node.register(KernelOp)
@_vectorize_node.register(SolverOp)
def _(op: Op, node: Apply, points: Variable, *constants: Variable) -> Apply:
    return op.make_node(points, *constants)


@register_funcify_and_cache_key(SolverOp)
def _(op: SolverOp, node: Apply, **_: Any) -> tuple[Callable, str]:
    kernel = op.kernel

    @numba_njit
    def call(rows: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> Any:
        flat = rows.copy().reshape(-1, rows.shape[-1])
        # Copies have the one array type that the kernel is already compiled for.
        out = kernel(
            flat, a.copy(), b.copy(), c.copy(), d.copy(), e.copy(), f.copy(), g.copy(), h.copy()
        )
        return out.reshape((*rows.shape[:-1], out.shape[1]))

    return call, _source_key(kernel)


@register_funcify_and_cache_key(KernelOp)
def _(op: KernelOp, node: Apply, **_: Any) -> tuple[Callable, str]:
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
