"""Priors under PyMC's names, with the SciPy twins that give their quantiles."""

import math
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
_SCORES = np.linspace(-8, 8, 801)
_WEIGHTS = np.exp(-0.5 * _SCORES**2)


@dataclass(frozen=True)
class _Family:
    """`twin` takes PyMC's parameters. `levels` and `spreads` are those in the input's unit."""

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
class Prior:
    """A PyMC distribution by name, cut to `lower` and `upper`.

    A population has priors on some parameters, in `hyper`. Its `parameters` then match the mean
    and variance of a specimen drawn before anything is learnt.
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
        return float(
            np.average((self.at_scores(_SCORES) - self.mean) ** 2, weights=_WEIGHTS) ** 0.5
        )

    @property
    def support(self) -> tuple[float, float]:
        least, most = self.uncut.support()
        return max(least, self.lower), min(most, self.upper)

    def share_within(self, lower: float, upper: float) -> float:
        if lower > self.uncut.median():
            return float(self.uncut.sf(lower) - self.uncut.sf(upper))
        return float(self.uncut.cdf(upper) - self.uncut.cdf(lower))

    def at_scores(
        self, scores: np.ndarray, bounds: tuple[float, float] | None = None
    ) -> np.ndarray:
        """Quantiles at standard-normal `scores`, accurate far into both tails."""
        lower, upper = bounds or (self.lower, self.upper)
        kept = self.share_within(lower, upper)
        below = self.uncut.cdf(lower) + kept * special.ndtr(scores)
        above = self.uncut.sf(upper) + kept * special.ndtr(-scores)
        values = np.where(below < above, self.uncut.ppf(below), self.uncut.isf(above))
        return np.clip(values, lower, upper)

    def __str__(self) -> str:
        terms = {name: f"{name}={value:g}" for name, value in self.stated or self.parameters}
        terms |= {name: f"{name} ~ {prior}" for name, prior in self.hyper}
        text = (
            f"{self.dist}({'; '.join(terms.values()) if self.hyper else ', '.join(terms.values())})"
        )
        least, most = self.uncut.support()
        text += f", above {self.lower:g}" if self.lower > least else ""
        return text + (f", below {self.upper:g}" if self.upper < most else "")


STANDARD_NORMAL = Prior("Normal", (("mu", 0.0), ("sigma", 1.0)))


def prior_from_keys(keys: Mapping[str, Any], spec: InputSpec) -> Prior:
    """A prior as written, where `mu` and `sigma` may have priors of their own."""
    written = dict(keys)
    dist, per_experiment = written.pop("dist"), written.pop("per_experiment", False)
    nested = {name: value for name, value in written.items() if isinstance(value, Mapping)}
    if not nested:
        return _make_prior(dist, written, spec, per_experiment)
    if dist not in ("Normal", "LogNormal") or not nested.keys() <= {"mu", "sigma"}:
        raise InputError("only mu and sigma of a Normal or LogNormal can have priors")
    if not per_experiment:
        raise InputError("priors on mu or sigma describe a population; add per_experiment = true")
    plain = InputSpec("") if dist == "LogNormal" else spec
    specs = {"mu": plain, "sigma": InputSpec(plain.unit.replace("deg", "delta_deg"), 0.0)}
    hyper = {}
    for name, value in nested.items():
        with at_place(name):
            hyper[name] = prior_from_keys(value, specs[name])
    prior = _make_prior(dist, written | {n: p.mean for n, p in hyper.items()}, spec, True)
    mu, sigma = dict(prior.parameters).values()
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
    for name in {"sigma", "alpha", "beta", "lam"} & set(values):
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
    written_share = prior.share_within(cuts.get("lower", -INF), cuts.get("upper", INF))
    if not prior.share_within(prior.lower, prior.upper) >= max(0.499 * written_share, 1e-12):
        raise InputError(
            f"most of this prior lies outside {prior.lower:g} to {prior.upper:g}, the allowed "
            "range; check its sign and unit"
        )
    return prior


_CUTS = ("lower", "upper")


def _family(dist: str, names: Mapping[str, object]) -> _Family:
    family = max(_FAMILIES[dist], key=lambda family: len(set(family.parameters) & set(names)))
    allowed = dict.fromkeys((*family.parameters, *_CUTS, "per_experiment"))
    for name in names:
        if name not in allowed:
            raise InputError(f"unknown key {name!r} for a {dist}; {suggestion(name, allowed)}")
    if missing := [name for name in family.parameters if name not in names]:
        raise InputError(f"a {dist} needs {' and '.join(missing)}; add it")
    return family
