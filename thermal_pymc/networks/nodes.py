"""A study's priors as PyMC variables."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import TruncatedNormalRV
from pytensor.tensor import TensorVariable

from thermal_pymc.study.priors import Prior


def prior_node(name: str, prior: Prior, **options: Any) -> TensorVariable:
    parameters = dict(prior.parameters)
    least, most = prior.uncut.support()
    cuts = {"lower": prior.lower} if prior.lower > least else {}
    cuts |= {"upper": prior.upper} if prior.upper < most else {}
    family = getattr(pm, prior.dist)
    if not cuts:
        return family(name, **parameters, **options)
    if family is pm.Normal:
        return TruncatedNormal(name, **parameters, **cuts, **options)
    return pm.Truncated(name, family.dist(**parameters), **cuts, **options)


class _TruncatedNormalRV(TruncatedNormalRV):
    pass


class TruncatedNormal(pm.TruncatedNormal):
    """PyMC's distribution, with chains started near its mean.

    PyMC starts them one unit above a lone bound, which for ρC is 400,000 times too small. Setting
    `initval` instead would stop `pm.do` and `pm.compute_log_likelihood` from working.
    """

    rv_op = _TruncatedNormalRV()

    def support_point(rv: Any, size: Any, mu: Any, sigma: Any, lower: Any, upper: Any) -> Any:
        margin = pt.minimum(sigma, upper - lower) / np.float64(4)
        return pt.zeros_like(rv) + pt.clip(mu, lower + margin, upper - margin)
