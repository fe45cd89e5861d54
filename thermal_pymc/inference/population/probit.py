"""Bounded variables on a probit scale, where a uniform prior is a standard normal."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, Transform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from thermal_pymc.tensors.graphs import NumpyFunction


class Probit(Transform):
    """Keeps every move inside the bounds, with lighter tails than PyMC's logit.

    x = lower + (upper − lower) · Φ(u), where u is the unconstrained value.
    """

    name = "probit"
    ndim_supp = 0

    def __init__(self, logit: Transform) -> None:
        self._logit = logit

    def bounds(self, *inputs: Variable) -> tuple[Any, Any]:
        if isinstance(self._logit, LogOddsTransform):
            return 0.0, 1.0
        return self._logit.get_a_and_b(inputs)[:2]

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        lower, upper = self.bounds(*inputs)
        return -math.sqrt(2) * pt.erfcinv(2 * (value - lower) / (upper - lower))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        lower, upper = self.bounds(*inputs)
        return lower + (upper - lower) / 2 * pt.erfc(value * -math.sqrt(0.5))

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        lower, upper = self.bounds(*inputs)
        return pt.log((upper - lower) / math.sqrt(2 * math.pi)) - 0.5 * value**2


def probit_transforms(model: pm.Model) -> dict[Variable, Transform | None]:
    """The model's transforms, with a probit wherever both bounds are fixed and finite."""
    transforms = dict(model.rvs_to_transforms)
    for rv in model.free_RVs:
        if isinstance(transforms[rv], IntervalTransform | LogOddsTransform):
            probit = Probit(transforms[rv])
            bounds = [pt.as_tensor(bound) for bound in probit.bounds(*rv.owner.inputs)]
            is_fixed = not set(ancestors(bounds)) & set(model.basic_RVs)
            if is_fixed and all(np.isfinite(b).all() for b in NumpyFunction([], bounds)()):
                transforms[rv] = probit
    return transforms
