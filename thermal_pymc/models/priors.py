"""Priors under PyMC's names, with the SciPy twins that give their quantiles."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.models.interface import InputSpec

INF = math.inf
_CUTS = ("lower", "upper")  # the keys that truncate any distribution
_POPULATIONS = ("Normal", "LogNormal")  # the distributions whose parameters can have priors
_POSITIVE = {"sigma", "alpha", "beta", "lam"}
# A prior's moments are sums over its values at these normal scores, with these weights.
_SCORES = np.linspace(-8, 8, 801)
_WEIGHTS = np.exp(-0.5 * _SCORES**2)


@dataclass(frozen=True)
class _Family:
    """One way to state a distribution.

    Attributes
    ----------
    parameters
        PyMC's names for its parameters.
    twin
        A function from those to the same distribution in SciPy.
    levels, spreads
        The parameters that are in the input's unit, as values and as differences. The two convert
        differently: a level of 1 °C is 274.15 K, and a spread of 1 °C is 1 K.
    """

    parameters: tuple[str, ...]
    twin: Callable[..., Any]
    levels: tuple[str, ...] = ()
    spreads: tuple[str, ...] = ()


_NORMAL = _Family(("mu", "sigma"), lambda mu, sigma: stats.norm(mu, sigma), ("mu",), ("sigma",))
_FAMILIES: dict[str, list[_Family]] = {
    "Normal": [_NORMAL],
    "TruncatedNormal": [_NORMAL],
    "HalfNormal": [_Family(("sigma",), lambda sigma: stats.halfnorm(0, sigma), (), ("sigma",))],
    "LogNormal": [_Family(("mu", "sigma"), lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)))],
    "StudentT": [
        _Family(
            ("nu", "mu", "sigma"), lambda nu, mu, sigma: stats.t(nu, mu, sigma), ("mu",), ("sigma",)
        )
    ],
    "Uniform": [
        _Family(
            ("lower", "upper"),
            lambda lower, upper: stats.uniform(lower, upper - lower),
            ("lower", "upper"),
        )
    ],
    "Triangular": [
        _Family(
            ("lower", "c", "upper"),
            lambda lower, c, upper: stats.triang(
                (c - lower) / (upper - lower), lower, upper - lower
            ),
            ("lower", "c", "upper"),
        )
    ],
    "Gamma": [
        _Family(("alpha", "beta"), lambda alpha, beta: stats.gamma(alpha, 0, 1 / beta)),
        _Family(
            ("mu", "sigma"),
            lambda mu, sigma: stats.gamma((mu / sigma) ** 2, 0, sigma**2 / mu),
            ("mu",),
            ("sigma",),
        ),
    ],
    "Beta": [_Family(("alpha", "beta"), lambda alpha, beta: stats.beta(alpha, beta))],
    "Exponential": [_Family(("lam",), lambda lam: stats.expon(0, 1 / lam))],
    "Weibull": [
        _Family(
            ("alpha", "beta"), lambda alpha, beta: stats.weibull_min(alpha, 0, beta), (), ("beta",)
        )
    ],
}


@dataclass(frozen=True)
class _ScipyTails:
    """The two tails of any SciPy distribution."""

    twin: Any

    def below(self, value: float) -> Any:
        return self.twin.cdf(value)

    def above(self, value: float) -> Any:
        return self.twin.sf(value)

    def quantile(self, tail: np.ndarray, is_lower: np.ndarray) -> np.ndarray:
        """The value with probability `tail` below it where `is_lower`, and above it elsewhere."""
        values, twin = np.empty(np.shape(tail)), self.twin
        tail = np.asarray(tail)
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # SciPy's failures are repaired
            values[is_lower] = self._inverse(twin.cdf, twin.ppf, tail[is_lower])
            # The upper tail of x is the lower tail of −x.
            mirrored = (lambda x: twin.sf(-x)), (lambda p: -twin.isf(p))
            values[~is_lower] = -self._inverse(*mirrored, tail[~is_lower])
        return values

    def _inverse(self, cdf: Callable, ppf: Callable, tail: np.ndarray) -> np.ndarray:
        """`ppf(tail)` where `cdf` bears it out, and the root of cdf(x) = tail elsewhere.

        Far in a tail SciPy's quantiles can be anything: 0.5 or NaN for a beta, and an infinity of
        the wrong sign for Student's t. Its distribution functions need no search, and are sound.
        """
        found = ppf(np.r_[0.25, 0.5, tail])
        values = found[2:]
        slack = 1e-13 * (np.abs(values) + found[1] - found[0])  # for rounding in the value
        least, most = cdf(np.array([values - slack, values + slack]))
        is_right = (least <= tail * (1 + 1e-6)) & (most >= tail * (1 - 1e-6))
        if (is_wrong := ~is_right & (tail > 0)).any():
            values[is_wrong] = _bisected(cdf, tail[is_wrong])
        return values


def _bisected(cdf: Callable, tail: np.ndarray) -> np.ndarray:
    """The least x with cdf(x) ≥ `tail`.

    A positive float's bits, read as an integer, rise with its value. Halving a range of those
    integers therefore finds a root of any size to its last digit in 64 steps.
    """

    def as_floats(ranks: np.ndarray) -> np.ndarray:
        return np.copysign(np.abs(ranks).view(np.float64), ranks)

    high = np.full(len(tail), 1e300).view(np.int64)
    low = -high
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)  # their sum would overflow
        is_reached = cdf(as_floats(middle)) >= tail
        low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
    return as_floats(high)


@dataclass(frozen=True)
class _NormalTails:
    """The same for a normal or log-normal, in closed form, which is several times quicker."""

    mu: Any
    sigma: Any
    is_log: bool

    def below(self, value: float) -> Any:
        return special.ndtr(self._standardised(value))

    def above(self, value: float) -> Any:
        return special.ndtr(-self._standardised(value))

    def quantile(self, tail: np.ndarray, is_lower: np.ndarray) -> np.ndarray:
        normal = self.mu + self.sigma * np.where(is_lower, 1.0, -1.0) * special.ndtri(tail)
        return np.exp(normal) if self.is_log else normal

    def _standardised(self, value: float) -> Any:
        if self.is_log:
            value = math.log(value) if value > 0 else -INF
        return (value - self.mu) / self.sigma if math.isfinite(value) else value


def _split(tails: _ScipyTails | _NormalTails, lower: float, upper: float) -> tuple[Any, Any, Any]:
    """The probabilities below `lower`, between the two, and above `upper`."""
    below, above = tails.below(lower), tails.above(upper)
    # A difference of the smaller tails keeps its digits, however far out the range lies.
    if np.all(below <= 0.5):
        between = tails.below(upper) - below
    else:
        between = np.where(below > 0.5, tails.above(lower) - above, tails.below(upper) - below)
    return below, between, above


@dataclass(frozen=True)
class Prior:
    """A PyMC distribution by name, cut to `lower` and `upper`.

    Attributes
    ----------
    dist, parameters
        PyMC's name for the distribution, and (name, value) pairs in the input's unit. For a
        population they match the mean and variance of a specimen drawn before anything is learnt.
    lower, upper
        The narrower of the cuts as written and the input's physical range.
    per_experiment
        Whether each experiment has a value of its own.
    hyper
        The priors on `mu` or `sigma` that make this a population.
    stated
        A population's parameters as written, with its prior's mean for each that has a prior.
    """

    dist: str
    parameters: tuple[tuple[str, float], ...]
    lower: float = -INF
    upper: float = INF
    per_experiment: bool = False
    hyper: tuple[tuple[str, "Prior"], ...] = ()
    stated: tuple[tuple[str, float], ...] = ()

    @cached_property
    def uncut(self) -> Any:
        """The SciPy distribution, before truncation."""
        parameters = dict(self.parameters)
        return _family(self.dist, parameters).twin(**parameters)

    @cached_property
    def mean(self) -> float:
        if self.share_within(self.lower, self.upper) > 1 - 1e-12:
            return float(self.uncut.mean())
        return float(np.average(self.at_scores(_SCORES), weights=_WEIGHTS))

    @cached_property
    def sd(self) -> float:
        squares = (self.at_scores(_SCORES) - self.mean) ** 2
        return float(np.average(squares, weights=_WEIGHTS) ** 0.5)

    @property
    def support(self) -> tuple[float, float]:
        least, most = self.uncut.support()
        return max(least, self.lower), min(most, self.upper)

    def share_within(self, lower: float, upper: float) -> float:
        """The probability between `lower` and `upper`, before truncation."""
        _, between, _ = _split(_ScipyTails(self.uncut), lower, upper)
        return float(between)

    def at_scores(
        self,
        scores: np.ndarray,
        bounds: tuple[float, float] | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """Quantiles at standard-normal `scores`, accurate far into both tails.

        With F the distribution function before truncation, the value x at a score z solves

            F(x) = F(lower) + (F(upper) − F(lower)) · Φ(z)

        `bounds` replace the prior's own. So do `parameters`, the `mu` and `sigma` of a normal or
        log-normal population, which may be arrays that broadcast against `scores`.
        """
        lower, upper = bounds or (self.lower, self.upper)
        tails = self._tails(parameters)
        cut_below, kept, cut_above = _split(tails, lower, upper)
        # F(x) and 1 − F(x) are summed separately, and whichever is smaller is inverted.
        below = cut_below + kept * special.ndtr(scores)
        above = cut_above + kept * special.ndtr(-scores)
        values = tails.quantile(np.minimum(below, above), is_lower=below < above)
        return np.clip(values, lower, upper)

    def _tails(self, parameters: Mapping[str, Any] | None) -> _ScipyTails | _NormalTails:
        if parameters is None:
            return _ScipyTails(self.uncut)
        if self.dist not in _POPULATIONS:
            raise ValueError(f"a {self.dist} cannot take a population's parameters")
        return _NormalTails(parameters["mu"], parameters["sigma"], self.dist == "LogNormal")

    def __str__(self) -> str:
        terms = {name: f"{name}={value:g}" for name, value in self.stated or self.parameters}
        terms |= {name: f"{name} ~ {prior}" for name, prior in self.hyper}
        separator = "; " if self.hyper else ", "
        text = f"{self.dist}({separator.join(terms.values())})"
        least, most = self.uncut.support()
        if self.lower > least:
            text += f", above {self.lower:g}"
        if self.upper < most:
            text += f", below {self.upper:g}"
        return text


STANDARD_NORMAL = Prior("Normal", (("mu", 0.0), ("sigma", 1.0)))


def prior_from_keys(keys: Mapping[str, Any], spec: InputSpec) -> Prior:
    """A prior as written, where `mu` and `sigma` may have priors of their own."""
    written = dict(keys)
    dist, per_experiment = written.pop("dist"), written.pop("per_experiment", False)
    nested = {name: value for name, value in written.items() if isinstance(value, Mapping)}
    if not nested:
        return _make_prior(dist, written, spec, per_experiment)
    if dist not in _POPULATIONS or not nested.keys() <= {"mu", "sigma"}:
        raise InputError("only mu and sigma of a Normal or LogNormal can have priors")
    if not per_experiment:
        raise InputError("priors on mu or sigma describe a population; add per_experiment = true")
    # A log-normal's parameters are those of the logarithm, so they have no unit.
    of_mu = InputSpec("") if dist == "LogNormal" else spec
    specs = {"mu": of_mu, "sigma": InputSpec(of_mu.unit.replace("deg", "delta_deg"), 0.0)}
    hyper = {}
    for name, value in nested.items():
        with at_place(name):
            hyper[name] = prior_from_keys(value, specs[name])
    means = {name: each.mean for name, each in hyper.items()}
    prior = _make_prior(dist, written | means, spec, per_experiment=True)
    mu, sigma = dict(prior.parameters).values()
    # A specimen's variance is E[σ²] + var(μ) = E[σ]² + var(σ) + var(μ).
    spread = math.hypot(sigma, *(each.sd for each in hyper.values()))
    return replace(
        prior,
        parameters=(("mu", mu), ("sigma", spread)),
        hyper=tuple(hyper.items()),
        stated=prior.parameters,
    )


def _make_prior(
    dist: str, written: Mapping[str, float | str], spec: InputSpec, per_experiment: bool
) -> Prior:
    """Check a prior as written in a study, convert its units and cut it to the physical range."""
    if dist not in _FAMILIES:
        raise InputError(f"unknown distribution {dist!r}; {suggestion(dist, _FAMILIES)}")
    family = _family(dist, written)
    values = {}
    for name, value in written.items():
        if isinstance(value, str) and name not in (*family.levels, *family.spreads, *_CUTS):
            raise InputError(f"{name} of a {dist} takes a plain number, not {value!r}")
        values[name] = magnitude(value, spec.unit, difference=name in family.spreads)
    if values.get("lower", -INF) >= values.get("upper", INF):
        raise InputError("lower must be less than upper")
    for name in _POSITIVE & set(values):
        if values[name] <= 0:
            raise InputError(f"{name} must be positive; for a known value, write the number alone")
    cuts = {name: value for name, value in values.items() if name not in family.parameters}
    prior = Prior(
        dist="Normal" if dist == "TruncatedNormal" else dist,
        parameters=tuple((name, values[name]) for name in family.parameters),
        lower=max(cuts.get("lower", -INF), spec.lower),
        upper=min(cuts.get("upper", INF), spec.upper),
        per_experiment=per_experiment,
    )
    with np.errstate(all="ignore"):
        if (dist == "Gamma" and values.get("mu", 1) <= 0) or not np.isfinite(prior.uncut.mean()):
            hint = "; its mu and sigma are those of the logarithm" if dist == "LogNormal" else ""
            raise InputError(f"{dist} has no finite mean with these parameters; correct them{hint}")
    # The physical range may remove half of what was written, as it does of a normal about zero.
    written_share = prior.share_within(cuts.get("lower", -INF), cuts.get("upper", INF))
    if not prior.share_within(prior.lower, prior.upper) >= max(0.499 * written_share, 1e-12):
        raise InputError(
            f"most of this prior lies outside {prior.lower:g} to {prior.upper:g}, the allowed "
            "range; check its sign and unit"
        )
    return prior


def _family(dist: str, names: Mapping[str, object]) -> _Family:
    """The form of `dist` that best matches the keys `names`, which must be its parameters."""
    family = max(_FAMILIES[dist], key=lambda family: len(set(family.parameters) & set(names)))
    allowed = dict.fromkeys((*family.parameters, *_CUTS, "per_experiment"))
    for name in names:
        if name not in allowed:
            raise InputError(f"unknown key {name!r} for a {dist}; {suggestion(name, allowed)}")
    if missing := [name for name in family.parameters if name not in names]:
        raise InputError(f"a {dist} needs {' and '.join(missing)}; add it")
    return family
