"""Samplers from other libraries, behind the same call as ours."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from numba.core.errors import NumbaPerformanceWarning
from scipy.special import logsumexp

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.assemble import Run
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.inference.target import Target

_NUMBA: dict[str, Any] = {"compile_kwargs": {"mode": "NUMBA"}}


@contextmanager
def _without_noise() -> Iterator[None]:
    """Warnings about the other libraries' own workings, which a user can do nothing about."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NumbaPerformanceWarning)
        warnings.filterwarnings("ignore", "More chains")
        yield


@_without_noise()
def sample_nuts(
    target: Target,
    rng: np.random.Generator,
    *,
    chains: int,
    cores: int,
    progressbar: bool,
    draws: int = 5000,
    tune: int = 1000,
    target_accept: float = 0.9,
) -> Run:
    """The No-U-Turn sampler, by nutpie."""
    result = nutpie.sample(
        target.built(_compile_for_nutpie),
        draws=draws,
        tune=tune,
        chains=chains,
        cores=cores,
        seed=int(rng.integers(2**31)),
        target_accept=target_accept,
        save_warmup=False,
        progress_bar=progressbar,
    )
    run = _as_run(target, result)
    run.attrs = {"tuning_steps": tune, "divergences": int(run.stats["diverging"].sum())}
    return run


def sample_slice(
    target: Target,
    rng: np.random.Generator,
    *,
    chains: int,
    cores: int,
    progressbar: bool,
    draws: int = 5000,
    tune: int = 1000,
) -> Run:
    """PyMC's slice sampler, with its first widths taken from the prior."""
    widths = target.prior_outline.width
    steps = [
        pm.Slice([rv], w=widths[target.columns[rv.name]].min(), model=target.model, **_NUMBA)
        for rv in target.model.free_RVs
    ]
    common = _pymc_options(target, rng, chains, cores, progressbar)
    return _as_run(target, pm.sample(draws, tune=tune, step=steps, quiet=not progressbar, **common))


@_without_noise()
def sample_smc(
    target: Target,
    rng: np.random.Generator,
    *,
    chains: int,
    cores: int,
    progressbar: bool,
    draws: int = 2000,
) -> Run:
    """PyMC's sequential Monte Carlo. The evidence's error is from the spread between chains."""
    target.prior_points(1, rng)  # refuses an improper prior
    try:
        result = pm.sample_smc(draws, **_pymc_options(target, rng, chains, cores, progressbar))
    except np.linalg.LinAlgError:
        raise InputError("smc cannot handle variables of such different sizes; use iisga") from None
    stages = groups_of(result)["sample_stats"]["log_marginal_likelihood"].values
    # Chains take different numbers of stages, and each gives its evidence at its last.
    logs = np.hstack(list(stages.ravel())).astype(float)
    logs = logs[~np.isnan(logs)]
    attrs = {
        "log_evidence": float(logsumexp(logs) - np.log(len(logs))),
        "log_evidence_se": float(logs.std(ddof=1) / np.sqrt(chains)) if chains > 1 else np.nan,
    }
    posterior = groups_of(result)["posterior"]
    stats = xr.Dataset({"log_marginal_likelihood": ("chain", logs)})
    return Run({name: posterior[name].values for name in target.names}, stats, attrs)


def _pymc_options(
    target: Target, rng: np.random.Generator, chains: int, cores: int, progressbar: bool
) -> dict[str, Any]:
    return _NUMBA | {
        "model": target.model,
        "chains": chains,
        "cores": min(cores, chains),
        "progressbar": progressbar,
        "random_seed": int(rng.integers(2**31)),
        "compute_convergence_checks": False,
    }


def _compile_for_nutpie(target: Target) -> Any:
    return nutpie.compile_pymc_model(target.model, var_names=target.names, freeze_model=True)


def _as_run(target: Target, result: Result) -> Run:
    groups = groups_of(result)
    stats = groups["sample_stats"]
    numeric = {
        name: values.variable
        for name, values in stats.items()
        if values.dims == ("chain", "draw") and values.dtype.kind in "biuf"
    }
    return Run(
        {name: groups["posterior"][name].values for name in target.names}, xr.Dataset(numeric)
    )
