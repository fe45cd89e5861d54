"""From a sampler's draws to a complete ArviZ result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

from thermal_pymc.inference.results.convergence import convergence_table, shortfall
from thermal_pymc.inference.results.forward import ForwardSampler
from thermal_pymc.inference.results.stack import Result, from_groups
from thermal_pymc.tensors.forward_draws import ForwardDraws

_MOST_PRIOR_DRAWS = 20_000
_MOST_PREDICTED_VALUES = 20_000_000


@dataclass
class Run:
    """What a sampler returns.

    Attributes
    ----------
    draws
        Each free variable in its own unit, shape (chains, draws, ...).
    stats
        The result's `sample_stats`.
    attrs
        Additions to the posterior's attributes.
    failure
        The sampler's own reason to distrust the draws, if it has one.
    """

    draws: dict[str, np.ndarray]
    stats: xr.Dataset
    attrs: dict[str, Any] = field(default_factory=dict)
    failure: str = ""


def assemble(
    run: Run,
    model: pm.Model,
    rng: np.random.Generator,
    *,
    predictive: bool,
    check_convergence: bool,
    cores: int,
    forward: ForwardSampler | None = None,
) -> Result:
    """Add deterministics, the prior, predictions, the data and the verdict on convergence.

    A caller that already has the model's `forward` sampler can pass it, to save building another.
    """
    forward = forward or ForwardSampler(model)
    labelled = _Labeller(model)
    observed = find_observations(model)
    observed_count = sum(np.size(values) for values in observed.values())

    def groups_from(free: Mapping[str, np.ndarray], group: str) -> dict[str, xr.Dataset]:
        """Draws of the free variables as a `group`, and their predictive group if it is wanted."""
        chains, draws = next(iter(free.values())).shape[:2]
        leading = {"chain": np.arange(chains), "draw": np.arange(draws)}
        complete = {**free, **_forward(forward.deterministics, free, rng)}
        made = {group: labelled(complete, leading)}
        if predictive and forward.predictive:
            step = max(math.ceil(chains * draws * observed_count / _MOST_PREDICTED_VALUES), 1)
            thinned = {name: values[:, ::step] for name, values in complete.items()}
            try:
                predicted = _forward(forward.predictive, thinned, rng)
            except NotImplementedError:
                return made  # the likelihood has no random method
            leading["draw"] = leading["draw"][::step]
            made[f"{group}_predictive"] = labelled(predicted, leading)
        return made

    groups = groups_from(run.draws, "posterior")
    posterior = groups["posterior"]
    if predictive and forward.prior:
        count = min(posterior.sizes["chain"] * posterior.sizes["draw"], _MOST_PRIOR_DRAWS)
        one_chain = {name: values[None] for name, values in forward.prior(count, rng).items()}
        groups |= groups_from(one_chain, "prior")
    groups["sample_stats"] = run.stats.assign_coords(chain=posterior.chain, draw=posterior.draw)
    for name, arrays in {"observed_data": observed, "constant_data": find_constants(model)}.items():
        if arrays:
            groups[name] = labelled(arrays, {})
    posterior.attrs |= run.attrs
    if run.failure:
        posterior.attrs["sampler_failure"] = run.failure
    if check_convergence or run.failure:
        posterior.attrs |= _convergence_attrs(posterior, run, cores)
    return from_groups(groups)


class _Labeller:
    """Makes datasets of a model's variables, with its dimensions and coordinates."""

    def __init__(self, model: pm.Model) -> None:
        self._coords, self._dims = coords_and_dims_for_inferencedata(model)

    def __call__(
        self, arrays: Mapping[str, np.ndarray], leading: Mapping[str, np.ndarray]
    ) -> xr.Dataset:
        """`leading` labels the axes that come before each variable's own, such as the chain."""
        variables, labels = {}, dict(leading)
        for name, values in arrays.items():
            values = np.asarray(values) if leading else np.atleast_1d(values)
            own_shape = values.shape[len(leading) :]
            named = self._dims.get(name) or [None] * len(own_shape)
            own_dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)]
            variables[name] = ((*leading, *own_dims), values)
            for dim, length in zip(own_dims, own_shape, strict=True):
                labels[dim] = self._coords.get(dim, np.arange(length))
        return xr.Dataset(variables, labels)


def _forward(
    function: ForwardDraws, given: Mapping[str, np.ndarray], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """One draw of `function` for each of those `given`. All have shape (chains, draws, ...)."""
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
