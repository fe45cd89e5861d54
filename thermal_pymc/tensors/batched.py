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
    """The arrays with their batch axes broadcast together, and their other axes as they were."""
    batch = np.broadcast_shapes(*(x.shape[:batch_ndim] for x in arrays))
    return [np.broadcast_to(x, batch + x.shape[batch_ndim:]) for x in arrays]


def _past_batch(axis: int, batch_ndim: int) -> int:
    """Where a member's axis lies in the batch. One that counts from the end does not move."""
    return axis + batch_ndim if axis >= 0 else axis


def join(op: Op, batch_ndim: int, *inputs: np.ndarray) -> np.ndarray:
    """Concatenates each member's pieces."""
    # The axis belongs to the Op in PyTensor 3, and is the first input before that.
    if hasattr(op, "axis"):
        axis, pieces = op.axis, inputs
    else:
        axis, pieces = inputs[0].flat[0], inputs[1:]
    return np.concatenate(_spread(batch_ndim, pieces), _past_batch(axis, batch_ndim))


def alloc(op: Op, batch_ndim: int, *inputs: np.ndarray) -> np.ndarray:
    """Broadcasts each member's value to a shape, which must be the same for all of them."""
    value, *lengths = _spread(batch_ndim, inputs)
    batch, core = value.shape[:batch_ndim], value.shape[batch_ndim:]
    new_axes = [1] * (len(lengths) - len(core))
    padded = value.reshape(*batch, *new_axes, *core)
    return np.broadcast_to(padded, (*batch, *(length.flat[0] for length in lengths)))


def length(op: Op, batch_ndim: int, x: np.ndarray) -> np.ndarray:
    """The length of each member along the Op's axis."""
    return np.full(x.shape[:batch_ndim], x.shape[batch_ndim + op.i])


def split(op: Split, batch_ndim: int, x: np.ndarray, *rest: np.ndarray) -> list[np.ndarray]:
    """Cuts each member into pieces, whose lengths must be the same for all of them."""
    # The axis belongs to the Op in PyTensor 3, and is the input ahead of the lengths before that.
    axis = rest[0].item() if len(rest) > 1 else op.axis
    cuts = np.cumsum(rest[-1])[:-1]
    return np.split(x, cuts, _past_batch(axis, batch_ndim))


def one_by_one(function: Callable, batch_ndim: int, outputs: int, *inputs: np.ndarray) -> Any:
    """Calls `function` on each member in turn, and stacks each of its `outputs` results."""
    spread = _spread(batch_ndim, inputs)
    batch = spread[0].shape[:batch_ndim]
    # Broadcast arrays are read-only, so the function gets copies.
    results = [function(*(x[(*index, ...)].copy() for x in spread)) for index in np.ndindex(batch)]

    def stacked(members: Sequence[np.ndarray]) -> np.ndarray:
        flat = np.array(members)
        return flat.reshape(batch + flat.shape[1:])

    if outputs == 1:
        return stacked(results)
    return [stacked(members) for members in zip(*results, strict=True)]


def matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right`, as one large product where NumPy would make a small one for each member."""
    if not left.ndim == right.ndim == 3:
        return left @ right
    left_is_shared, right_is_shared = len(left) == 1, len(right) == 1
    left_is_row, right_is_column = left.shape[1] == 1, right.shape[2] == 1
    if left_is_shared and right_is_column:
        return (left[0] @ right[:, :, 0].T).T[:, :, None]
    if right_is_shared and left_is_row:
        return (right[0].T @ left[:, 0].T).T[:, None]
    if left_is_row and right_is_column:
        return (left[:, 0] * right[:, :, 0]).sum(1)[:, None, None]
    if right_is_shared:
        all_rows = left.reshape(-1, left.shape[2])
        return (all_rows @ right[0]).reshape(*left.shape[:2], -1)
    return left @ right


def solve_triangular(op: Op, matrix: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Solves A x = b for every right-hand side in the batch, where all share one matrix A.

    With each b as a row of B, that is the single system X Aᵀ = B, which BLAS solves in one call.
    """
    sides_are_vectors = op.b_ndim == 1
    rows = sides if sides_are_vectors else sides.swapaxes(-1, -2)
    square = matrix.reshape(matrix.shape[-2:])
    flat = rows.reshape(-1, len(square))
    solved = dtrsm(1.0, square, flat, side=1, lower=op.lower, trans_a=1, diag=op.unit_diagonal)
    solved = solved.reshape(rows.shape)
    return solved if sides_are_vectors else solved.swapaxes(-1, -2)
