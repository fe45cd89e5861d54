"""A PyTensor Op made from plain Python, which takes a whole batch in one call."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op, Variable
from pytensor.graph.replace import _vectorize_node

Rows = Callable[[np.ndarray], np.ndarray]


class PythonOp(Op):
    """`function` maps a matrix of rows to a matrix of rows. The Op takes any leading axes.

    `adjoint` takes the rows with their cotangents appended, and gives the gradient.
    """

    def __init__(self, function: Rows, adjoint: Rows | None) -> None:
        self.function, self.adjoint = function, adjoint

    def make_node(self, rows: Variable) -> Apply:
        output = pt.tensor(dtype="float64", shape=(*rows.type.shape[:-1], None))
        return Apply(self, [rows], [output])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list) -> None:
        [rows] = inputs
        values = self.function(rows.reshape(-1, rows.shape[-1]))
        storage[0][0] = values.reshape(*rows.shape[:-1], -1)

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Variable]:
        if self.adjoint is None:
            return [grad_not_implemented(self, 0, inputs[0])]
        return [PythonOp(self.adjoint, None)(pt.concatenate([inputs[0], cotangents[0]], axis=-1))]

    L_op = pullback  # its name in PyTensor 2


@_vectorize_node.register(PythonOp)
def _(op: PythonOp, node: Apply, rows: Variable) -> Apply:
    return op.make_node(rows)
