"""A study's priors as PyMC variables."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.distributions.dist_math import log_diff_normal_cdf, normal_lcdf
from pymc.distributions.transforms import Interval
from pytensor.tensor import TensorVariable

from thermal_pymc.errors import InputError
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.copula import ROUNDING, Copula, score_of_normal, score_of_tails
from thermal_pymc.networks.unknowns import Unknowns

_NORMALS = ("Normal", "LogNormal")
_ENDS = ("lower", "upper")


def prior_node(name: str, prior: Prior, **options: Any) -> TensorVariable:
    """A variable with this prior, in the current model. PyMC gets the `options`."""
    return Marginal.of_one(name, prior).node(**options)


def log_density(prior: Prior, value: TensorVariable) -> TensorVariable:
    """The prior's log density at a `value` within its bounds, allowing for what they cut off."""
    uncut = getattr(pm, prior.dist).dist(**dict(prior.parameters))
    return pm.logp(uncut, value) - np.log(prior.share_within(prior.lower, prior.upper))


@dataclass(frozen=True)
class Marginal:
    """One input's distribution in each of several specimens, whatever their other inputs are.

    Each of `parameters` and `cuts` is a scalar, or a vector where the specimens' `priors` differ.
    """

    name: str
    priors: Sequence[Prior]
    parameters: dict[str, Any]
    cuts: dict[str, Any]

    @classmethod
    def of(
        cls, name: str, priors: Sequence[Prior], parameters: Sequence[Mapping[str, Any]]
    ) -> "Marginal":
        """From each specimen's prior and its `parameters`, which may be graphs."""
        kinds = {(prior.dist, *dict(prior.parameters), *_cuts(prior)) for prior in priors}
        if len(kinds) > 1:
            raise InputError(
                f"give {name} the same kind of prior in every experiment that has its own"
            )
        return cls(name, priors, _stacked(parameters), _stacked([_cuts(each) for each in priors]))

    @classmethod
    def of_one(cls, name: str, prior: Prior) -> "Marginal":
        return cls.of(name, [prior], [dict(prior.parameters)])

    def node(self, **options: Any) -> TensorVariable:
        """A variable with this distribution, in the current model. PyMC gets the `options`."""
        family = getattr(pm, self._dist)
        if not self.cuts:
            return family(self.name, **self.parameters, **options)
        if family is pm.Normal:
            return TruncatedNormal(self.name, **self.parameters, **self.cuts, **options)
        return pm.Truncated(self.name, family.dist(**self.parameters), **self.cuts, **options)

    def conditional_node(self, mean: Any, sd: Any, **options: Any) -> TensorVariable:
        """A variable whose normal score z has that `mean` and `sd`, in place of zero and one.

        Its density is p(x) · N(z; mean, sd) / N(z; 0, 1). It is a distribution and no potential,
        so that draws of the prior are correlated too.
        """

        def log_density(value: Any, mean: Any, sd: Any, *parameters: Any) -> Any:
            marginal = self._with(parameters)
            score = marginal.score(value)
            shift = 0.5 * (score**2 - ((score - mean) / sd) ** 2) - pt.log(sd)
            return marginal._log_density(value) + shift

        def random(mean: Any, sd: Any, *parameters: Any, rng: Any, size: Any) -> np.ndarray:
            shape = np.broadcast_shapes(size or (), *map(np.shape, (mean, sd, *parameters)))
            return self._with(parameters)._at_scores(mean + sd * rng.standard_normal(shape))

        medians = self._of_each(lambda prior: float(prior.at_scores(np.zeros(1))[0]))
        return pm.CustomDist(
            self.name,
            *(pt.as_tensor(each, dtype="float64") for each in (mean, sd)),
            *(pt.as_tensor(each + np.float64(0)) for each in self.parameters.values()),
            logp=log_density,
            random=random,
            support_point=lambda rv, *_: pt.zeros_like(rv) + medians,
            default_transform=self._transform(),
            class_name="Correlated",
            **options,
        )

    def score(self, value: Any) -> Any:
        """A graph of Φ⁻¹(F(value)), where F is this distribution's function."""
        if self._dist not in _NORMALS:
            return self._score_of_any(value)
        return score_of_normal(self._standard(value), *self._standard_cuts(), pt)

    def _log_density(self, value: Any) -> Any:
        """PyMC's own for a cut normal has no gradient here, where one of its bounds is infinite."""
        uncut = pm.logp(getattr(pm, self._dist).dist(**self.parameters), value)
        if not self.cuts:
            return uncut
        lower, upper = (self._of_each(operator.attrgetter(end)) for end in _ENDS)
        is_inside = (value >= lower) & (value <= upper)
        return pt.where(is_inside, uncut - self._log_kept(), -np.inf)

    def _log_kept(self) -> Any:
        """The log of the probability between the cuts."""
        if not any(prior.hyper for prior in self.priors):
            return np.log(self._of_each(lambda prior: prior.share_within(prior.lower, prior.upper)))
        (lower, upper), zero, one = self._standard_cuts(), np.float64(0), np.float64(1)
        if lower is None or upper is None:
            return normal_lcdf(zero, one, upper if lower is None else -lower)
        return log_diff_normal_cdf(zero, one, upper, lower)

    def _standard(self, value: Any) -> Any:
        """Of a normal or log-normal: how many of its deviations `value` is from its centre."""
        mu, sigma, value = (each + np.float64(0) for each in (*self.parameters.values(), value))
        return ((pt.log(value) if self._dist == "LogNormal" else pt.as_tensor(value)) - mu) / sigma

    def _standard_cuts(self) -> tuple[Any, Any]:
        lower, upper = (self._standard(self.cuts[e]) if e in self.cuts else None for e in _ENDS)
        return lower, upper

    def _score_of_any(self, value: Any) -> Any:
        """PyMC's distribution functions lose a tail to rounding, so scores stop at about ±8."""
        exact = {key: each + np.float64(0) for key, each in self.parameters.items()}
        share = pt.exp(pm.logcdf(getattr(pm, self._dist).dist(**exact), value))
        least = self._of_each(lambda prior: prior.uncut.cdf(prior.lower))
        most = self._of_each(lambda prior: prior.uncut.cdf(prior.upper))
        below, above = (pt.maximum(tail, ROUNDING) for tail in (share - least, most - share))
        return score_of_tails(below, above, pt)

    def _at_scores(self, scores: np.ndarray) -> np.ndarray:
        """The inverse of `score`, where `parameters` are arrays. Specimens are the last axis."""
        parameters = self.parameters if self._dist in _NORMALS else None
        values = np.zeros_like(scores)
        for prior in dict.fromkeys(self.priors):
            is_its = self._of_each(partial(operator.eq, prior))
            values = np.where(is_its, prior.at_scores(scores, parameters=parameters), values)
        return values

    def _transform(self) -> Interval | None:
        lower = self._of_each(lambda prior: prior.support[0])
        upper = self._of_each(lambda prior: prior.support[1])
        ends = [pt.as_tensor(end) if np.isfinite(end).all() else None for end in (lower, upper)]
        is_bounded = any(end is not None for end in ends)
        return Interval(bounds_fn=lambda *_: tuple(ends)) if is_bounded else None

    def _of_each(self, read: Callable[[Prior], Any]) -> np.ndarray:
        """A number for each specimen's prior, or one for all if they have the same."""
        found = {prior: read(prior) for prior in dict.fromkeys(self.priors)}
        values = np.array([found[prior] for prior in self.priors], float)
        return values if len(found) > 1 else np.asarray(values[0])

    def _with(self, parameters: Sequence[Any]) -> "Marginal":
        return replace(self, parameters=dict(zip(self.parameters, parameters, strict=True)))

    @property
    def _dist(self) -> str:
        return self.priors[0].dist


class CorrelatedNodes:
    """Adds variables in the order of a copula's names, each conditional on those before it."""

    def __init__(self, copula: Copula) -> None:
        self._copula = copula
        self._scores: dict[str, Any] = {}

    def add(
        self, name: str, marginal: Marginal, picks: np.ndarray | None = None, **options: Any
    ) -> TensorVariable:
        """The variable of the input `name`, in the current model. PyMC gets the `options`.

        Where inputs have different specimens, the copula's entries are vectors over all of them,
        and `picks` is this input's specimens × all, with a one in each row.
        """
        if self._copula.follows_others(name):
            moments = self._copula.conditional(name, self._copula.independent(self._scores))
            if picks is not None:
                moments = tuple((each + np.zeros(picks.shape[1])) @ picks.T for each in moments)
            node = marginal.conditional_node(*moments, **options)
        else:
            node = marginal.node(**options)
        if name in self._copula.names:
            score = marginal.score(node)
            self._scores[name] = score if picks is None else score @ picks
        return node


def specimen_nodes(unknowns: Unknowns, shared: Mapping[str, Any]) -> dict[str, TensorVariable]:
    """A vector of the specimens' values for each input that they own, in the current model."""
    experiments, nodes = unknowns.study.experiments, {}
    correlations: dict[tuple[str, str], Any] = {}
    for each in experiments:
        correlations = unknowns.correlations(each.priors, shared, pt) | correlations
    for correlation in unknowns.study.correlations:
        # A specimen that has either input some other way, such as a known number, has none.
        acts = np.array([correlation.acts_on(each.priors) for each in experiments], float)
        if acts.any() and not acts.all():
            correlations[correlation.inputs] = correlations[correlation.inputs] * acts
    is_ragged = any(np.ndim(each) for each in correlations.values())
    correlated = CorrelatedNodes(Copula(unknowns.specimens, correlations, pt))
    for name, indices in unknowns.specimens.items():
        dim = "experiment" if len(indices) == len(experiments) else f"{name}_experiment"
        pm.modelcontext(None).add_coord(dim, [experiments[index].name for index in indices])
        priors = [experiments[index].priors[name] for index in indices]
        parameters = [unknowns.parameters(name, prior, shared) for prior in priors]
        marginal = Marginal.of(unknowns.variable_of(name), priors, parameters)
        picks = np.eye(len(experiments))[indices] if is_ragged else None
        nodes[marginal.name] = correlated.add(name, marginal, picks, dims=dim)
    return nodes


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
