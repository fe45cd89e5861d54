"""A study's priors as PyMC variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import TruncatedNormalRV
from pytensor.tensor import TensorVariable

from thermal_pymc.errors import InputError
from thermal_pymc.models.priors import Prior


def prior_node(name: str, prior: Prior, **options: Any) -> TensorVariable:
    return _node(name, prior.dist, dict(prior.parameters), _cuts(prior), **options)


def log_density(prior: Prior, value: TensorVariable) -> TensorVariable:
    """Of the prior at a `value` within its bounds."""
    uncut = getattr(pm, prior.dist).dist(**dict(prior.parameters))
    return pm.logp(uncut, value) - np.log(prior.share_within(prior.lower, prior.upper))


def specimens_node(
    name: str, priors: Sequence[Prior], parameters: Sequence[Mapping[str, Any]], dim: str
) -> TensorVariable:
    """A vector with each specimen's value. Its priors' `parameters` may be graphs."""
    if len({(p.dist, *dict(p.parameters), *_cuts(p)) for p in priors}) > 1:
        raise InputError(f"give {name} the same kind of prior in every experiment that has its own")

    def stacked(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        return {
            key: sum(
                value * np.array([each is value or each == value for each in column], float)
                for value in dict.fromkeys(column)
            )
            if len(set(column)) > 1
            else column[0]
            for key, column in columns.items()
        }

    cuts = stacked([_cuts(prior) for prior in priors])
    return _node(name, priors[0].dist, stacked(parameters), cuts, dims=dim)


def _cuts(prior: Prior) -> dict[str, float]:
    least, most = prior.uncut.support()
    cuts = {"lower": prior.lower} if prior.lower > least else {}
    return cuts | ({"upper": prior.upper} if prior.upper < most else {})


def _node(name: str, dist: str, parameters: dict, cuts: dict, **options: Any) -> TensorVariable:
    family = getattr(pm, dist)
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
