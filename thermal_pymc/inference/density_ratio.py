"""Bayes factors from the prior and posterior draws of a result."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import arviz as az
import numpy as np
from scipy import stats

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.inference.estimate import Estimate
from thermal_pymc.inference.results.convergence import convergence_table, mean_error, scalars
from thermal_pymc.inference.results.stack import Result, groups_of

_FEWEST_VISITS = 5  # separate visits past a point, for the draws to count as reaching it
_CONFIDENCE = 0.999  # of each limit that goes into a bound
_KINDS_OF_BOUND: dict[int, Literal["upper", "lower"] | None] = {-1: "upper", 0: None, 1: "lower"}


@dataclass(frozen=True)
class BayesFactor:
    """A Bayes factor B, estimated from draws.

    Attributes
    ----------
    log10, log10_mcse
        log₁₀ B and its Monte Carlo standard error, which is NaN for a bound.
    bound
        Where the draws do not reach, whether `log10` is an "upper" or a "lower" bound.
    converged
        Whether the variable's posterior draws have converged.
    odds, odds_mcse
        The posterior odds of the interval and their standard error, if one was asked for.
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


def bayes_factor(
    idata: Result, var_name: str = "T", *, at: float, tolerance: float | None = None
) -> BayesFactor:
    """The Bayes factor for a variable having a stated value, from its prior and posterior draws.

    For a point it is the Savage–Dickey ratio, the posterior density there over the prior density.
    For an interval it is the posterior odds over the prior odds.

    Parameters
    ----------
    idata : ArviZ result
        It must have `posterior` and `prior` groups, as the results of `sample` do.
    var_name : str, default "T"
        One scalar. An element of an array is named as in `az.summary`, such as "theta[2]".
    at : float
        The value to test, in the variable's unit.
    tolerance : float, optional
        Test |`var_name` − `at`| < `tolerance` in place of equality.

    Returns
    -------
    BayesFactor
        With `log10`, `log10_mcse`, `value` and `converged`, and `odds` for an interval. Where the
        draws do not reach, `bound` is "upper" or "lower" and `log10` is only that bound.

    Raises
    ------
    InputError
        If neither the prior nor the posterior draws reach `at`. `validate` works from the
        likelihood, and reaches any value.

    Examples
    --------
    A reading of 1 ± 1 turns a prior of N(0, 3) into N(0.9, 0.95), for a factor of 2.02 at zero.

    >>> import numpy as np
    >>> import xarray as xr
    >>> import thermal_pymc as tp
    >>> rng = np.random.default_rng(0)
    >>> def draws(mean, sd):
    ...     return xr.Dataset({"T": (("chain", "draw"), rng.normal(mean, sd, (4, 5000)))})
    >>> idata = xr.DataTree.from_dict({"prior": draws(0, 3), "posterior": draws(0.9, 0.95)})
    >>> factor = tp.bayes_factor(idata, "T", at=0.0)
    >>> print(f"{factor.log10:.1f}", factor.converged)
    0.3 True
    >>> tp.bayes_factor(idata, "T", at=7.0).bound
    'upper'
    """
    groups = groups_of(idata)
    if "prior" not in groups:
        raise InputError("the result has no prior draws; add pm.sample_prior_predictive(20_000)")
    if not np.isfinite(at) or not (tolerance is None or tolerance > 0):
        raise InputError("`at` must be a finite number, and `tolerance` a positive one")
    name = var_name if var_name in groups["posterior"] else var_name.partition("[")[0]
    posterior, prior = (dict(scalars(groups[group], [name])) for group in ("posterior", "prior"))
    if var_name not in posterior:
        raise InputError(f"{var_name!r} is not one number; {suggestion(var_name, posterior)}")

    def support(draws: np.ndarray) -> Estimate:
        return _density(draws, at) if tolerance is None else _odds(np.abs(draws - at) < tolerance)

    after, before = support(posterior[var_name]), support(prior[var_name])
    if after.bound and after.bound == before.bound:
        raise InputError(
            f"neither the prior nor the posterior draws of {var_name} can settle this at {at:g}; "
            "use validate(study), which works from the likelihood"
        )
    factor = after / before
    # A bound is loosened by the error of whichever side is an estimate, so that it still holds.
    errors = [after.relative_error, before.relative_error]
    margin = stats.norm.ppf(_CONFIDENCE) * np.nansum(errors)
    has_mixed = bool(convergence_table(groups["posterior"], [name]).converged[var_name])
    has_odds = tolerance is not None and not after.bound
    return BayesFactor(
        log10=float(factor.log - factor.bound * margin) / np.log(10),
        log10_mcse=factor.log10_mcse,
        bound=_KINDS_OF_BOUND[factor.bound],
        converged=has_mixed and not groups["posterior"].attrs.get("sampler_failure"),
        odds=after.value if has_odds else None,
        odds_mcse=after.value * after.relative_error if has_odds else None,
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


def _odds(inside: np.ndarray) -> Estimate:
    """The odds p / (1 − p) that a draw is `inside`, shape (chains, draws), or a bound on them."""
    share = inside.mean()
    rare = inside if share < 0.5 else ~inside
    if _visits(rare) >= _FEWEST_VISITS:
        # d log(p / (1 − p)) = dp / (p (1 − p))
        error = mean_error(inside * 1.0) / (share * (1 - share))
        return Estimate(np.log(share / (1 - share)), error)
    # A chain that never enters a region shows nothing of how slowly it would.
    limit = _upper_limit(rare.mean(), min(_independent_draws(rare), 400))
    side = -1 if share < 0.5 else 1
    return Estimate(-side * np.log(limit / (1 - limit)), np.nan, bound=side)


def _density(draws: np.ndarray, at: float) -> Estimate:
    """The density of `draws`, shape (chains, draws), at one point, or a bound on it."""
    offsets = draws - at
    spread = min(draws.std(), stats.iqr(draws) / 1.35)
    if not spread > 0:
        raise InputError("the draws do not vary, so they have no density")
    if min(_visits(offsets < 0), _visits(offsets > 0)) < _FEWEST_VISITS:
        return _density_limit(offsets)
    # The fit's bias goes as h⁴ and its variance as 1 / (n h), which balance at h ∝ n^(−1/9).
    bandwidth = 0.8 * spread * _independent_draws(draws) ** (-1 / 9)
    wide = _local_fit(offsets, bandwidth)
    # Narrow the kernel while that changes the answer by more than chance would.
    for _ in range(6):
        if (np.abs(offsets) < bandwidth).sum() < 10:
            return _density_limit(offsets)
        bandwidth /= 1.5
        narrow = _local_fit(offsets, bandwidth)
        change = narrow.log_density - wide.log_density
        if abs(change) < 3 * mean_error(narrow.influence - wide.influence):
            break
        wide = narrow
    # The last change stands for the bias that remains.
    return Estimate(wide.log_density, np.hypot(mean_error(wide.influence), change))


class _Fit(NamedTuple):
    """To first order `log_density` errs as the mean of `influence`, shape (chains, draws), does."""

    log_density: float
    influence: np.ndarray


def _local_fit(offsets: np.ndarray, bandwidth: float) -> _Fit:
    """Local log-quadratic likelihood at zero (Loader, Annals of Statistics 24 (1996) 1602).

    With z = offset / h and the kernel K = exp(−z² / 2), the fit has a closed form in the mean m
    and variance v of z weighted by K:

        p(0) = mean(K) / h · N(0; m, v)
    """
    z = offsets / bandwidth
    kernel = np.exp(-0.5 * z * z)
    weights = kernel / kernel.mean()
    mean = (weights * z).mean()
    variance = (weights * (z - mean) ** 2).mean()
    log_density = np.log(kernel.mean() / bandwidth) + stats.norm.logpdf(0, mean, np.sqrt(variance))
    # A draw moves log p(0) through mean(K), through m and through v.
    by_mean = -mean / variance * (z - mean)
    by_variance = (mean**2 / variance - 1) / (2 * variance) * ((z - mean) ** 2 - variance)
    return _Fit(log_density, weights * (1 + by_mean + by_variance))


def _density_limit(offsets: np.ndarray) -> Estimate:
    """If the density rises from the point to the draws, it is at most its mean over the gap."""
    towards = offsets * np.sign(np.median(offsets))
    gap = np.quantile(towards[towards > 0], 0.01)
    share = (np.abs(towards) < gap).mean()
    most_in_gap = _upper_limit(share, _independent_draws(offsets))
    return Estimate(np.log(most_in_gap / gap), np.nan, bound=-1)
