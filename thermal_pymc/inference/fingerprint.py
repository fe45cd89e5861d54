"""Telling whether two PyMC models are the same, so that they can share what was compiled."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType


def fingerprint(model: pm.Model) -> tuple:
    """Equal for two models only if they compute the same things from the same data."""
    roles = [model.free_RVs, model.observed_RVs, model.deterministics, model.potentials]
    outputs = [variable for role in roles for variable in role]
    outputs += [model.rvs_to_values[rv] for rv in model.observed_RVs]
    for rv in model.free_RVs:
        if transform := model.rvs_to_transforms[rv]:
            outputs.append(transform.forward(rv, *rv.owner.inputs))
    # A computed variable is known by its node's place in the order, and any other by its data.
    index: dict[Variable, Hashable] = {}

    def identity(variable: Variable) -> Hashable:
        if variable in index or isinstance(variable.type, RandomType):
            return index.get(variable)
        data = variable.data if isinstance(variable, Constant) else variable.get_value()
        return _contents(data)

    nodes = []
    for node in toposort(outputs):
        nodes.append((node.op, *map(identity, node.inputs)))
        index |= {output: (len(nodes), place) for place, output in enumerate(node.outputs)}
    return (
        tuple(nodes),
        tuple(map(identity, outputs)),
        tuple(tuple(variable.name for variable in role) for role in roles),
        tuple(type(model.rvs_to_transforms[rv]) for rv in model.free_RVs),
        tuple(_contents(model.rvs_to_initial_values.get(rv)) for rv in model.free_RVs),
    )


def _contents(data: Any) -> Hashable:
    """A key that is equal for equal data. Data of an unknown type are equal to nothing."""
    if isinstance(data, np.ndarray | np.generic):
        return data.dtype.str, data.shape, data.tobytes()
    return repr(data) if isinstance(data, None | str | int | float | slice) else object()
