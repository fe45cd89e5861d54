"""Bayes factors from the prior and posterior draws of a result."""

from dataclasses import dataclass
from typing import Literal

import arviz as az
import numpy as np
from scipy import stats

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.inference.results.convergence import convergence_table, mean_error, scalars
from thermal_pymc.inference.results.stack import Result, groups_of

_FEWEST_VISITS = 5  # separate visits past a point, for the draws to count as reaching it
_CONFIDENCE = 0.999  # of each limit that goes into a bound


@dataclass(frozen=True)
class BayesFactor:
    """Where the draws do not reach, `bound` says which kind `log10` is, and `log10_mcse` is NaN.

    `odds` are the posterior odds of the interval, if one was asked for.
    """

    log10: float
    log10_mcse: float
    bound: Literal["upper", "lower"] | None
    converged: bool
    odds: float | None = None
    odds_mcse: float | None = None

    @property
    def is_bound(self) -> bool:
        return self.bound is not None

    @property
    def value(self) -> float:
        return 10**self.log10

    def __repr__(self) -> str:
        if self.bound:
            sign = "<" if self.bound == "upper" else ">"
            text = f"log10 B {sign} {self.log10:.2f} (a bound: the draws do not reach)"
        else:
            text = f"log10 B = {self.log10:.3f} ± {self.log10_mcse:.3f} (B = {self.value:.3g})"
            text += f", posterior odds {self.odds:.3g} ± {self.odds_mcse:.2g}" if self.odds else ""
        return text if self.converged else f"NOT CONVERGED, so draw no conclusion: {text}"


@dataclass(frozen=True)
class _Measure:
    """A natural logarithm with its error, or a limit on it from above (−1) or below (+1)."""

    log: float
    error: float = np.nan
    bound: int = 0


def bayes_factor(
    idata: Result, var_name: str = "T", *, at: float, tolerance: float | None = None
) -> BayesFactor:
    """The factor for `var_name` = `at`: its posterior density there over its prior density.

    With a `tolerance`, the factor for |`var_name` − `at`| < `tolerance`: the posterior odds over
    the prior odds. An element of an array is named as in `az.summary`, such as "theta[2]".
    """
    groups = groups_of(idata)
    if "prior" not in groups:
        raise InputError("the result has no prior draws; add pm.sample_prior_predictive(20_000)")
    if not np.isfinite(at) or not (tolerance is None or tolerance > 0):
        raise InputError("`at` must be a finite number, and `tolerance` a positive one")
    name = var_name if var_name in groups["posterior"] else var_name.partition("[")[0]
    samples = [dict(scalars(groups[group], [name])) for group in ("posterior", "prior")]
    if var_name not in samples[0]:
        raise InputError(f"{var_name!r} is not one number; {suggestion(var_name, samples[0])}")
    after, before = (
        _density(draws, at) if tolerance is None else _odds(np.abs(draws - at) < tolerance)
        for draws in (sample[var_name] for sample in samples)
    )
    if after.bound and after.bound == before.bound:
        raise InputError(
            f"neither the prior nor the posterior draws of {var_name} can settle this at {at:g}; "
            "use validate(study), which works from the likelihood"
        )
    side = after.bound or -before.bound
    error = np.hypot(after.error, before.error)
    margin = stats.norm.ppf(_CONFIDENCE) * np.nansum([after.error, before.error])
    has_odds = tolerance is not None and not after.bound
    return BayesFactor(
        log10=float(after.log - before.log - side * margin) / np.log(10),
        log10_mcse=float(error / np.log(10)),
        bound="upper" if side < 0 else "lower" if side else None,
        converged=bool(convergence_table(groups["posterior"], [name]).converged[var_name])
        and not groups["posterior"].attrs.get("sampler_failure"),
        odds=float(np.exp(after.log)) if has_odds else None,
        odds_mcse=float(np.exp(after.log) * after.error) if has_odds else None,
    )


def _visits(happens: np.ndarray) -> int:
    """Separate occasions on which `happens` holds, counting a chain's lingering as one."""
    spell = max(int(happens.size / _independent_draws(happens)), 1)
    return len(np.unique(np.flatnonzero(happens) // spell))


def _independent_draws(draws: np.ndarray) -> float:
    return min(float(az.ess(draws.astype(float), method="mean")), draws.size)


def _upper_limit(share: float, count: float) -> float:
    """Clopper–Pearson limit on a probability seen in a `share` of `count` independent draws."""
    return stats.beta.ppf(_CONFIDENCE, share * count + 1, max((1 - share) * count, 1e-9))


def _odds(inside: np.ndarray) -> _Measure:
    share = inside.mean()
    rare = inside if share < 0.5 else ~inside
    if _visits(rare) >= _FEWEST_VISITS:
        return _Measure(
            np.log(share / (1 - share)), mean_error(inside * 1.0) / (share * (1 - share))
        )
    # A chain that never enters a region shows nothing of how slowly it would.
    limit = _upper_limit(rare.mean(), min(_independent_draws(rare), 400))
    side = -1 if share < 0.5 else 1
    return _Measure(-side * np.log(limit / (1 - limit)), bound=side)


def _density(draws: np.ndarray, at: float) -> _Measure:
    """Local log-quadratic likelihood (Loader, Annals of Statistics 24 (1996) 1602)."""
    offsets = draws - at
    if not (spread := min(draws.std(), stats.iqr(draws) / 1.35)) > 0:
        raise InputError("the draws do not vary, so they have no density")
    if min(_visits(offsets < 0), _visits(offsets > 0)) < _FEWEST_VISITS:
        return _density_limit(offsets)
    bandwidth = 0.8 * spread * _independent_draws(draws) ** (-1 / 9)
    wide = _local_fit(offsets, bandwidth)
    # Narrow the kernel while that changes the answer by more than chance would.
    for _ in range(6):
        if (np.abs(offsets) < bandwidth).sum() < 10:
            return _density_limit(offsets)
        narrow = _local_fit(offsets, bandwidth := bandwidth / 1.5)
        change = narrow[0] - wide[0]
        if abs(change) < 3 * mean_error(narrow[1] - wide[1]):
            break
        wide = narrow
    return _Measure(wide[0], np.hypot(mean_error(wide[1]), change))


def _local_fit(offsets: np.ndarray, bandwidth: float) -> tuple[float, np.ndarray]:
    """Log density at zero, and each draw's influence on it."""
    z = offsets / bandwidth
    kernel = np.exp(-0.5 * z * z)
    weights = kernel / kernel.mean()
    mean = (weights * z).mean()
    variance = (weights * (z - mean) ** 2).mean()
    log = np.log(kernel.mean() / bandwidth) + stats.norm.logpdf(0, mean, np.sqrt(variance))
    by_variance = (mean**2 / variance - 1) / (2 * variance) * ((z - mean) ** 2 - variance)
    return log, weights * (1 - mean / variance * (z - mean) + by_variance)


def _density_limit(offsets: np.ndarray) -> _Measure:
    """If the density rises from the point to the draws, it is at most its mean over the gap."""
    towards = offsets * np.sign(np.median(offsets))
    gap = np.quantile(towards[towards > 0], 0.01)
    share = (np.abs(towards) < gap).mean()
    return _Measure(np.log(_upper_limit(share, _independent_draws(offsets)) / gap), bound=-1)
