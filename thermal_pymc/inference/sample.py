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
# The module that has each method's `sample_<method>`. It is imported only if it is used.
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

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model of the enclosing `with` block.
    method : {"metropolis", "nuts", "iisga", "isa", "slice", "smc"}, default "metropolis"
        "metropolis" is a compiled component-wise random walk, and "nuts" is nutpie's No-U-Turn
        sampler. "iisga" evolves populations from the prior: it needs no gradients, copes with
        separate modes and gives the evidence. "isa" is iterated importance sampling, for one mode.
        "slice" and "smc" are PyMC's own.
    draws : int, optional
        Draws in each chain. The default is 50,000 for "metropolis", 2,500 for "isa", 2,000 for
        "smc" and 5,000 for the others.
    chains : int, default 4
        The number of independent chains or populations.
    cores : int, optional
        The most cores to use, by default all. A seed gives the same draws whatever this is.
    random_seed : int or numpy.random.Generator, optional
        By default a new seed, or that of the `checkpoint`. The result records it.
    progressbar : bool, default True
        Whether to show progress.
    predictive : bool, default True
        Whether to add the `prior`, `prior_predictive` and `posterior_predictive` groups.
    compute_convergence_checks : bool, default True
        Whether to check R-hat and the effective sample size of every variable.
    **options
        The method's own options, as under Other Parameters. Any other is refused.

    Returns
    -------
    xarray.DataTree or arviz.InferenceData
        Whichever the installed ArviZ uses, with the posterior, the sampler's statistics and the
        data. `posterior.attrs` has `random_seed`, the versions, and `converged` with its reason in
        `convergence`. "iisga", "isa" and "smc" add `log_evidence` and `log_evidence_se`.

    Other Parameters
    ----------------
    tune : int, default 1000
        Steps to discard from each chain, for "metropolis", "nuts" and "slice".
    update_biases : bool, default True
        For "metropolis", as in `metropolis_steps`.
    target_accept : float, default 0.9
        The acceptance that "nuts" tunes its step towards.
    population : int, optional
        Members in each chain of "iisga" or "isa". The default grows with the dimension.
    gradients : bool, default True
        Whether "iisga" uses the model's gradients, if it has any.
    thinned : bool, default True
        If false, "iisga" keeps every move as a draw. Draws are then cheaper and more correlated.
    weighting : {"exact", "histogram"}, default "exact"
        The weights of "iisga". The histogram is for comparison, and fails beyond three dimensions.
    evidence_se : float or None, default 0.07
        "iisga" runs up to 16 more populations to bring `log_evidence_se` down to this.
    nu : float or None, default 10
        The degrees of freedom of the Student-t proposal of "isa". None makes it normal.
    client : distributed.Client, optional
        A Dask cluster for "iisga" or "isa" to run on.
    checkpoint : str or path, optional
        A folder from which a killed run of "iisga" or "isa" resumes, to end as an unbroken one.

    Raises
    ------
    InputError
        If the model has a discrete variable, or an improper prior that the method must draw from.

    Warns
    -----
    ConvergenceWarning
        If the run has not converged. The message says why, and what to try.

    Examples
    --------
    The exact posterior here has a mean of 1.8, and the log evidence is −3.03.

    >>> import pymc as pm
    >>> import thermal_pymc as tp
    >>> with pm.Model() as model:
    ...     flux = pm.Normal("flux", 0, 3)
    ...     reading = pm.Normal("reading", flux, 4, observed=5.0)
    >>> idata = tp.sample(model, "iisga", random_seed=1, progressbar=False)
    >>> print(f"{idata.posterior['flux'].values.mean():.1f}")
    1.8
    >>> print(idata.posterior.attrs["convergence"])
    converged
    >>> print(f"{idata.posterior.attrs['log_evidence']:.1f}")
    -3.0
    """
    if method not in _MODULES:
        raise InputError(f"unknown method {method!r}; {suggestion(method, _MODULES)}")
    module = import_module(f"thermal_pymc.inference.{_MODULES[method]}")
    sampler = getattr(module, f"sample_{method}")
    parameters = inspect.signature(sampler).parameters.values()
    accepted = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    for name in options:
        if name not in accepted:
            raise InputError(f"{method} takes no option {name!r}; {suggestion(name, accepted)}")
    counts = {"chains": chains, "cores": cpu_count() if cores is None else cores}
    if draws is not None:
        counts["draws"] = draws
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
        forward_rng,
        predictive=predictive,
        check_convergence=compute_convergence_checks,
        cores=counts["cores"],
        forward=target.forward,
    )
    attrs = groups_of(result)["posterior"].attrs
    if not attrs.get("converged", True):
        warnings.warn(f"{method} has {attrs['convergence']}", ConvergenceWarning, stacklevel=2)
    return result
