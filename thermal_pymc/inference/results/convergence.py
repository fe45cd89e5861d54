"""R-hat, effective sample size and Geweke's test."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.inference.results.stack import Result, groups_of

MAX_RHAT = 1.01
MIN_ESS = 400


def diagnose(idata: Result, var_names: Sequence[str] | None = None) -> pd.DataFrame:
    """Check whether each scalar in a posterior has converged.

    Parameters
    ----------
    idata : ArviZ result
        From `sample`, `pm.sample` or any other sampler.
    var_names : sequence of str, optional
        The variables to check, by default all.

    Returns
    -------
    pandas.DataFrame
        A row for each scalar, named as in `az.summary`, with these columns:

        - `r_hat`: the rank-normalised R-hat. A single chain is compared half against half.
        - `ess`: the bulk effective sample size.
        - `geweke_z`: the gap between the means of a chain's first tenth and last half, in standard
          errors, for the chain where it is largest. It is NaN under 80 draws.
        - `converged`: whether R-hat is under 1.01 and the ESS at least 400.

    Examples
    --------
    >>> import pymc as pm
    >>> import thermal_pymc as tp
    >>> with pm.Model() as model:
    ...     flux = pm.Normal("flux", 0, 3)
    ...     reading = pm.Normal("reading", flux, 4, observed=5.0)
    >>> idata = tp.sample(model, "iisga", random_seed=1, progressbar=False)
    >>> table = tp.diagnose(idata)
    >>> list(table.columns)
    ['r_hat', 'ess', 'geweke_z', 'converged']
    >>> bool(table.converged["flux"])
    True
    """
    posterior = groups_of(idata)["posterior"]
    table = convergence_table(posterior, var_names)
    geweke = {label: _geweke(draws) for label, draws in scalars(posterior, var_names)}
    table.insert(2, "geweke_z", pd.Series(geweke))
    return table


def convergence_table(
    posterior: xr.Dataset, var_names: Sequence[str] | None, cores: int = 1
) -> pd.DataFrame:
    """`diagnose` without Geweke's z, for a posterior group."""
    named = dict(scalars(posterior, var_names))
    # Sorting dominates long runs, and releases the interpreter's lock.
    is_long = posterior.sizes["chain"] * posterior.sizes["draw"] > 500_000
    with ThreadPoolExecutor(cores if is_long else 1) as pool:
        rows = dict(zip(named, pool.map(_rhat_and_ess, named.values()), strict=True))
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["r_hat", "ess"], dtype=float)
    return table.assign(converged=(table.r_hat < MAX_RHAT) & (table.ess >= MIN_ESS))


def shortfall(table: pd.DataFrame) -> str:
    """Why the run has not converged, or nothing if it has."""
    if table.converged.all():
        return ""
    worst = table[~table.converged].sort_values("ess", na_position="first").iloc[0]
    return (
        f"{worst.name} has R-hat {worst.r_hat:.3f} and ESS {worst.ess:.0f}, where under "
        f"{MAX_RHAT} and at least {MIN_ESS} are needed; take more draws"
    )


def scalars(
    group: xr.Dataset, var_names: Sequence[str] | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Each scalar's label and its draws, as chains × draws."""
    if isinstance(var_names, str):
        var_names = [var_names]
    for name in var_names or group.data_vars:
        if name not in group.data_vars:
            raise InputError(f"there is no variable {name!r}; {suggestion(name, group.data_vars)}")
        variable = group[name].transpose("chain", "draw", ...)
        for index in np.ndindex(variable.shape[2:]):
            at = [str(variable[d].values[i]) for d, i in zip(variable.dims[2:], index, strict=True)]
            label = f"{name}[{', '.join(at)}]" if index else str(name)
            yield label, variable.values[:, :, *index].astype(float, copy=False)


def mean_error(draws: np.ndarray) -> float:
    """Monte Carlo standard error of the mean of chains × draws."""
    spread = draws.std()
    # Standardised, since ArviZ takes draws that differ by less than 1e-15 to be constant.
    return spread / np.sqrt(az.ess(draws / spread, method="mean")) if spread > 0 else 0.0


def _rhat_and_ess(draws: np.ndarray) -> tuple[float, float]:
    if draws.shape[1] < 8 or np.isnan(draws).any():
        return np.nan, np.nan
    if len(draws) == 1:
        # One chain becomes two halves, less its first draw if it has an odd number.
        draws = draws[0, draws.size % 2 :].reshape(2, -1)
    with np.errstate(all="ignore"):
        return float(az.rhat(draws)), float(az.ess(draws))


def _geweke(draws: np.ndarray) -> float:
    """The largest of the chains' (early mean − late mean) / its standard error."""
    length = draws.shape[1]
    if length < 80:
        return np.nan
    scores = []
    for chain in draws:
        first, last = chain[None, : length // 10], chain[None, length // 2 :]
        error = np.hypot(mean_error(first), mean_error(last))
        scores.append((first.mean() - last.mean()) / error if error else np.nan)
    return max(scores, key=abs)
