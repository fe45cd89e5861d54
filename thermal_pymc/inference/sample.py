"""One call for every sampler."""

import inspect
import time
import warnings
from importlib import import_module
from typing import Any

import numpy as np
import pymc as pm
from loky import cpu_count

from thermal_pymc.errors import ConvergenceWarning, InputError, suggestion
from thermal_pymc.inference.population.checkpoint import saved_seed
from thermal_pymc.inference.results.assemble import assemble
from thermal_pymc.inference.results.provenance import Seed, provenance, resolve_seed
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.inference.target import target_of

_MOST_VALUES = 10**9  # 8 GB
_MODULES = {
    "metropolis": "metropolis",
    "nuts": "external",
    "slice": "external",
    "smc": "external",
    "isa": "population.methods",
    "iisga": "population.methods",
}


def sample(
    model: pm.Model | None = None,
    method: str = "metropolis",
    *,
    draws: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    predictive: bool = True,
    compute_convergence_checks: bool = True,
    **options: Any,
) -> Result:
    """Sample a continuous PyMC model, and return an ArviZ result.

    `draws` is per chain; its default and the other `options` depend on `method`. The result holds
    the posterior, sampler statistics and data and, unless `predictive` is false, the prior and
    both predictive groups. `idata.posterior.attrs` has the seed, the versions and `converged`; a
    run that has not converged also raises a `ConvergenceWarning`.
    """
    if method not in _MODULES:
        raise InputError(f"unknown method {method!r}; {suggestion(method, _MODULES)}")
    module = import_module(f"thermal_pymc.inference.{_MODULES[method]}")
    sampler = getattr(module, f"sample_{method}")
    accepted = list(inspect.signature(sampler).parameters)[2:]
    for name in options:
        if name not in accepted:
            raise InputError(f"{method} takes no option {name!r}; {suggestion(name, accepted)}")
    counts = {"chains": chains, "cores": cpu_count() if cores is None else cores}
    counts |= {} if draws is None else {"draws": draws}
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"{name} must be a whole number of at least 1, not {count!r}")

    model = pm.modelcontext(model)
    target = target_of(model)
    if chains * (draws or 0) * target.initial.size > _MOST_VALUES:
        raise InputError(
            f"chains × draws × variables is over the limit of {_MOST_VALUES:,}; take fewer"
        )
    if random_seed is None and options.get("checkpoint") is not None:
        random_seed = saved_seed(options["checkpoint"])
    seed = resolve_seed(random_seed)
    sampler_rng, forward_rng = np.random.default_rng(seed).spawn(2)
    started = time.perf_counter()
    run = sampler(target, sampler_rng, progressbar=progressbar, **counts, **options)
    run.attrs |= {"method": method, "sampling_time": time.perf_counter() - started}
    run.attrs |= provenance(seed)
    result = assemble(
        run,
        model,
        target.simulator,
        forward_rng,
        predictive=predictive,
        check_convergence=compute_convergence_checks,
        cores=counts["cores"],
    )
    attrs = groups_of(result)["posterior"].attrs
    if not attrs.get("converged", True):
        warnings.warn(f"{method} has {attrs['convergence']}", ConvergenceWarning, stacklevel=2)
    return result
