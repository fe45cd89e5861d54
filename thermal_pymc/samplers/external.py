"""Samplers from other libraries, behind the same call as ours."""

from typing import Any

import numpy as np
import nutpie
import xarray as xr

from thermal_pymc.results.assemble import Run
from thermal_pymc.results.stack import Result, groups_of
from thermal_pymc.samplers.target import Target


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
