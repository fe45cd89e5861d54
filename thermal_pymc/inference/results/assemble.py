"""From a sampler's draws to a complete ArviZ result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

from thermal_pymc.inference.results.convergence import convergence_table, shortfall
from thermal_pymc.inference.results.stack import Result, from_groups
from thermal_pymc.tensors.forward_draws import ForwardDraws

_MOST_PRIOR_DRAWS = 20_000
_MOST_PREDICTED_VALUES = 20_000_000


@dataclass
class Run:
    """What a sampler returns: each free variable as chains × draws × its shape, and statistics.

    `failure` is the sampler's own reason to distrust the draws, if it has one.
    """

    draws: dict[str, np.ndarray]
    stats: xr.Dataset
    attrs: dict[str, Any] = field(default_factory=dict)
    failure: str = ""


class Simulator:
    """The forward draws of one model."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model

    @cached_property
    def prior(self) -> ForwardDraws | None:
        """None where a prior is improper, or has no way to be drawn from."""
        draws = ForwardDraws(self.model.free_RVs)
        try:
            draws(1, np.random.default_rng(0))
        except NotImplementedError:
            return None
        return draws

    @cached_property
    def deterministics(self) -> ForwardDraws:
        return ForwardDraws(self.model.deterministics, given=self.model.free_RVs)

    @cached_property
    def predictive(self) -> ForwardDraws | None:
        """None where nothing is observed, or the likelihood is a density alone."""
        given = [*self.model.free_RVs, *self.model.deterministics]
        return ForwardDraws(self.model.observed_RVs, given) if self.model.observed_RVs else None


def assemble(
    run: Run,
    model: pm.Model,
    simulator: Simulator,
    rng: np.random.Generator,
    *,
    predictive: bool,
    check_convergence: bool,
    cores: int,
) -> Result:
    """Add deterministics, the prior, predictions, the data and the verdict on convergence."""
    coords, dims = coords_and_dims_for_inferencedata(model)

    def dataset(arrays: Mapping[str, np.ndarray], leading: Mapping[str, np.ndarray]) -> xr.Dataset:
        variables, labels = {}, dict(leading)
        for name, values in arrays.items():
            values = np.asarray(values) if leading else np.atleast_1d(values)
            shape = values.shape[len(leading) :]
            named = dims.get(name) or [None] * len(shape)
            own = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)]
            variables[name] = ((*leading, *own), values)
            for dim, length in zip(own, shape, strict=True):
                labels[dim] = coords.get(dim, np.arange(length))
        return xr.Dataset(variables, labels)

    def extend(free: Mapping[str, np.ndarray], name: str) -> dict[str, xr.Dataset]:
        chains, draws = next(iter(free.values())).shape[:2]
        leading = {"chain": np.arange(chains), "draw": np.arange(draws)}
        complete = {**free, **_forward(simulator.deterministics, free, rng)}
        made = {name: dataset(complete, leading)}
        if predictive and simulator.predictive:
            size = chains * draws * sum(np.size(values) for values in observed.values())
            step = -(-size // _MOST_PREDICTED_VALUES) or 1
            thinned = {key: values[:, ::step] for key, values in complete.items()}
            try:
                predicted = _forward(simulator.predictive, thinned, rng)
            except NotImplementedError:
                return made
            leading["draw"] = leading["draw"][::step]
            made[f"{name}_predictive"] = dataset(predicted, leading)
        return made

    observed = find_observations(model)
    groups = extend(run.draws, "posterior")
    posterior = groups["posterior"]
    if predictive and simulator.prior:
        count = min(posterior.sizes["chain"] * posterior.sizes["draw"], _MOST_PRIOR_DRAWS)
        prior = simulator.prior(count, rng)
        groups |= extend({name: values[None] for name, values in prior.items()}, "prior")
    groups["sample_stats"] = run.stats.assign_coords(chain=posterior.chain, draw=posterior.draw)
    for name, arrays in {"observed_data": observed, "constant_data": find_constants(model)}.items():
        if arrays:
            groups[name] = dataset(arrays, {})
    posterior.attrs |= run.attrs | ({"sampler_failure": run.failure} if run.failure else {})
    if check_convergence or run.failure:
        posterior.attrs |= _convergence_attrs(posterior, run, cores)
    return from_groups(groups)


def _forward(
    function: ForwardDraws, given: Mapping[str, np.ndarray], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    chains, draws = next(iter(given.values())).shape[:2]
    flat = {name: v.reshape(chains * draws, *v.shape[2:]) for name, v in given.items()}
    drawn = function(chains * draws, rng, flat)
    return {name: v.reshape(chains, draws, *v.shape[1:]) for name, v in drawn.items()}


def _convergence_attrs(posterior: xr.Dataset, run: Run, cores: int) -> dict[str, Any]:
    table = convergence_table(posterior, None, cores)
    # A deterministic may be constant by design. A free variable that never moved is stuck.
    is_free = [label.partition("[")[0] in run.draws or label in run.draws for label in table.index]
    table = table[table.r_hat.notna() | np.array(is_free)]
    failure = run.failure or shortfall(table)
    return {
        "converged": int(not failure),
        "convergence": f"not converged: {failure}" if failure else "converged",
        "max_r_hat": table.r_hat.max(),
        "min_ess": table.ess.min(),
    }
