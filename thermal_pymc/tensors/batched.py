"""PyTensor's operations on a whole batch, where PyTensor itself would loop over it.

The first `batch_ndim` axes of every array count the batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Op
from pytensor.tensor.basic import Split
from scipy.linalg.blas import dtrsm


def _spread(batch_ndim: int, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    batch = np.broadcast_shapes(*(x.shape[:batch_ndim] for x in arrays))
    return [np.broadcast_to(x, batch + x.shape[batch_ndim:]) for x in arrays]


def join(op: Op, batch_ndim: int, *inputs: np.ndarray) -> np.ndarray:
    # The axis is an input until PyTensor 3.
    axis, *pieces = (op.axis, *inputs) if hasattr(op, "axis") else (inputs[0].flat[0], *inputs[1:])
    return np.concatenate(_spread(batch_ndim, pieces), axis + batch_ndim * (axis >= 0))


def alloc(op: Op, batch_ndim: int, *inputs: np.ndarray) -> np.ndarray:
    value, *lengths = _spread(batch_ndim, inputs)
    batch, core = value.shape[:batch_ndim], value.shape[batch_ndim:]
    padded = value.reshape(*batch, *[1] * (len(lengths) - len(core)), *core)
    return np.broadcast_to(padded, (*batch, *(length.flat[0] for length in lengths)))


def length(op: Op, batch_ndim: int, x: np.ndarray) -> np.ndarray:
    return np.full(x.shape[:batch_ndim], x.shape[batch_ndim + op.i])


def split(op: Split, batch_ndim: int, x: np.ndarray, *rest: np.ndarray) -> list[np.ndarray]:
    axis = rest[0].item() if len(rest) > 1 else op.axis  # an input until PyTensor 3
    return np.split(x, np.cumsum(rest[-1])[:-1], axis + batch_ndim * (axis >= 0))


def one_by_one(function: Callable, batch_ndim: int, outputs: int, *inputs: np.ndarray) -> Any:
    spread = _spread(batch_ndim, inputs)
    batch = spread[0].shape[:batch_ndim]
    results = [function(*(x[(*index, ...)].copy() for x in spread)) for index in np.ndindex(batch)]
    columns = [np.array(c) for c in (zip(*results, strict=True) if outputs > 1 else [results])]
    stacked = [column.reshape(batch + column.shape[1:]) for column in columns]
    return stacked if outputs > 1 else stacked[0]


def matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A batch of products with one fixed matrix is a single product."""
    if left.ndim == right.ndim == 3:
        if len(left) == 1 and right.shape[2] == 1:
            return (left[0] @ right[:, :, 0].T).T[:, :, None]
        if len(right) == 1 and left.shape[1] == 1:
            return (right[0].T @ left[:, 0].T).T[:, None]
        if left.shape[1] == right.shape[2] == 1:
            return (left[:, 0] * right[:, :, 0]).sum(1)[:, None, None]
        if len(right) == 1:
            return (left.reshape(-1, left.shape[2]) @ right[0]).reshape(*left.shape[:2], -1)
    return left @ right


def solve_triangular(op: Op, matrix: np.ndarray, sides: np.ndarray) -> np.ndarray:
    rows = sides if op.b_ndim == 1 else sides.swapaxes(-1, -2)
    square = matrix.reshape(matrix.shape[-2:])
    flat = rows.reshape(-1, len(square))
    solved = dtrsm(1.0, square, flat, side=1, lower=op.lower, trans_a=1, diag=op.unit_diagonal)
    return (
        solved.reshape(rows.shape)
        if op.b_ndim == 1
        else solved.reshape(rows.shape).swapaxes(-1, -2)
    )
