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
    """A variable with this prior, in the current model. PyMC gets the `options`."""
    return _node(name, prior.dist, dict(prior.parameters), _cuts(prior), **options)


def log_density(prior: Prior, value: TensorVariable) -> TensorVariable:
    """The prior's log density at a `value` within its bounds, allowing for what they cut off."""
    uncut = getattr(pm, prior.dist).dist(**dict(prior.parameters))
    return pm.logp(uncut, value) - np.log(prior.share_within(prior.lower, prior.upper))


def specimens_node(
    name: str, priors: Sequence[Prior], parameters: Sequence[Mapping[str, Any]], dim: str
) -> TensorVariable:
    """A vector with each specimen's value. Its priors' `parameters` may be graphs."""
    kinds = {(prior.dist, *dict(prior.parameters), *_cuts(prior)) for prior in priors}
    if len(kinds) > 1:
        raise InputError(f"give {name} the same kind of prior in every experiment that has its own")
    cuts = _stacked([_cuts(prior) for prior in priors])
    return _node(name, priors[0].dist, _stacked(parameters), cuts, dims=dim)


def _stacked(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """From a mapping for each specimen to one mapping, with a vector wherever they differ."""
    return {key: _as_vector([row[key] for row in rows]) for key in rows[0]}


def _as_vector(column: Sequence[Any]) -> Any:
    """Numbers or scalar graphs as one vector, or as a scalar if they are all the same.

    The vector is Σ value × (one where the column has that value, and zero elsewhere). Its graph
    thus grows with the number of distinct values, and not with the number of specimens.
    """
    distinct = list(dict.fromkeys(column))
    if len(distinct) == 1:
        return column[0]
    return sum(
        value * np.array([each is value or each == value for each in column], float)
        for value in distinct
    )


def _cuts(prior: Prior) -> dict[str, float]:
    """The prior's `lower` and `upper` bounds, but only those that cut its distribution short."""
    least, most = prior.uncut.support()
    cuts = {}
    if prior.lower > least:
        cuts["lower"] = prior.lower
    if prior.upper < most:
        cuts["upper"] = prior.upper
    return cuts


def _node(name: str, dist: str, parameters: dict, cuts: dict, **options: Any) -> TensorVariable:
    family = getattr(pm, dist)
    if not cuts:
        return family(name, **parameters, **options)
    if family is pm.Normal:
        return TruncatedNormal(name, **parameters, **cuts, **options)
    return pm.Truncated(name, family.dist(**parameters), **cuts, **options)


class _TruncatedNormalRV(TruncatedNormalRV):
    """PyMC finds a starting point by the Op's type, so a new type leaves its own unchanged."""


class TruncatedNormal(pm.TruncatedNormal):
    """PyMC's distribution, with chains started near its mean.

    PyMC starts them one unit above a lone bound, which for ρC is 400,000 times too small. Setting
    `initval` instead would stop `pm.do` and `pm.compute_log_likelihood` from working.
    """

    rv_op = _TruncatedNormalRV()

    def support_point(rv: Any, size: Any, mu: Any, sigma: Any, lower: Any, upper: Any) -> Any:
        # Chains start at the mean, unless that is outside the bounds or close to one of them.
        margin = pt.minimum(sigma, upper - lower) / np.float64(4)
        return pt.zeros_like(rv) + pt.clip(mu, lower + margin, upper - margin)
