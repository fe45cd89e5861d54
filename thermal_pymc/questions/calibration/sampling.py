"""Sampling a campaign. The choice of sampler changes the cost, and never the likelihood."""

import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from thermal_pymc.errors import ConvergenceWarning, InputError
from thermal_pymc.inference.nested.draws import sample_nested
from thermal_pymc.inference.results.stack import Result, from_groups, groups_of
from thermal_pymc.inference.retries import sample_until_converged
from thermal_pymc.models.simulators.called import Called
from thermal_pymc.networks.binned.covariance import Binned
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.questions.calibration import binning_check
from thermal_pymc.tensors.threads import one_blas_thread

# Any other option is one of IISGA's, and asks for that.
_OF_EVERY_SAMPLER = {"draws", "chains", "cores", "random_seed", "progressbar", "predictive"}
_MOST_FOR_A_POPULATION = 40  # unknowns, beyond which IISGA is no way out for `nested`
_FIRST_REBINNING = 100  # as the number of a refit, beyond those of any mesh or surrogate
_MOST_POINTWISE = 4_000_000  # values in each group


def sample_campaign(
    campaign: Campaign,
    method: str | None,
    options: dict[str, Any],
    resumable: Path | None,
    tries_nested: bool = False,
) -> Result:
    """By default `nested` where the model is costly or specimens differ, and IISGA otherwise.

    With `tries_nested` the default is `nested` for any model. IISGA takes over if `nested` does not
    converge, or finds a mode or ridge that it cannot draw from. IISGA keeps its progress in
    `resumable`.
    """
    unusual = options.keys() - _OF_EVERY_SAMPLER
    if method == "nested" and unusual - {"checkpoint"}:
        raise InputError(f"nested takes no option {min(unusual - {'checkpoint'})!r}; remove it")
    models = campaign.prepared.models.values()
    is_quick = all(model.is_quick for model in models)
    has_several = bool(campaign.specimens) and len(campaign.study.experiments) > 1
    # `nested` checks its draws by least squares on binned residuals, which a dense field lacks.
    can_check = isinstance(campaign.covariance, Binned)
    suits_nested = can_check and (has_several or not is_quick or tries_nested)
    population = 256 if is_quick else 128
    if method == "nested" or (method is None and suits_nested and not unusual):
        size = len(campaign.shared) + sum(map(len, campaign.specimens.values()))
        is_last_word = method or options["draws"] or size > _MOST_FOR_A_POPULATION
        with warnings.catch_warnings():
            if not is_last_word:
                warnings.simplefilter("ignore", ConvergenceWarning)
            seed, chains, draws = (options[key] for key in ("random_seed", "chains", "draws"))
            result = sample_nested(campaign, seed, chains, draws, options.get("predictive", True))
        if is_last_word or groups_of(result)["posterior"].attrs["converged"]:
            return result
        # The posterior is hard, and a small population slights lesser modes and a ridge's ends.
        population *= 2
    method = method or "iisga"
    if method == "iisga":
        size = sum(value.size for value in campaign.model.initial_point().values())
        usual = {"evidence_se": None, "first_population": max(population, 64 * (size // 8 + 1))}
        # Differences cost two calls for each input, which is more than the gradient is worth.
        usual["gradients"] = not any(isinstance(model, Called) for model in models)
        options = usual | options
    options = {"checkpoint": resumable} | options
    if method not in ("iisga", "isa"):
        options["checkpoint"] = None
    return sample_until_converged(campaign.model, method, first_draws=4 * population, **options)


def with_bins_checked(
    campaign: Campaign, idata: Result, sample: Callable[[Campaign, int], Result]
) -> tuple[Campaign, Result]:
    """Sampled again if a dense trace's points do not serve the posterior."""
    numbers = itertools.count(_FIRST_REBINNING)
    return binning_check.refined(
        campaign,
        idata,
        lambda finer: sample(finer, next(numbers)),
        lambda campaign, idata: thinned_draws(campaign, idata, 200),
    )


def thinned_draws(campaign: Campaign, idata: Result, count: int) -> dict[str, np.ndarray]:
    """`count` draws of each free variable, spread over the chains."""
    draws = _flat(campaign, groups_of(idata)["posterior"])
    picks = np.linspace(0, len(next(iter(draws.values()))) - 1, count).astype(int)
    return {name: values[picks] for name, values in draws.items()}


def with_pointwise_groups(campaign: Campaign, idata: Result, rng: np.random.Generator) -> Result:
    """With `log_likelihood`, `posterior_predictive` and `observed_data` for the fitted readings.

    The `prior` group goes if a surrogate's bounds have made it other than the stated prior.
    """
    groups, size = groups_of(idata), campaign.covariance.pointwise_size
    if campaign.prepared.bounds:
        groups.pop("prior", None)
    if not size:
        return from_groups(groups)
    posterior = groups["posterior"]
    total = posterior.sizes["chain"] * posterior.sizes["draw"]
    step = min(-(-total * size // _MOST_POINTWISE), max(total // 200, 1))
    kept = posterior.isel(draw=slice(None, None, step))
    with one_blas_thread():
        labels, *arrays = campaign.covariance.pointwise(_flat(campaign, kept), rng)
    labels = labels.rename(columns={"time": campaign.study.axis}).astype({"experiment": str})
    coords: dict = {name: ("observation", labels[name].to_numpy()) for name in labels}
    observed = coords.pop("observed")
    coords["observation"] = np.arange(size)
    groups["observed_data"] = xr.Dataset({"reading": observed}, coords)
    coords |= {"chain": kept.chain.values, "draw": kept.draw.values}
    for name, values in zip(("log_likelihood", "posterior_predictive"), arrays, strict=True):
        shaped = values.reshape(kept.sizes["chain"], -1, size)
        groups[name] = xr.Dataset({"reading": (("chain", "draw", "observation"), shaped)}, coords)
    return from_groups(groups)


def _flat(campaign: Campaign, posterior: xr.Dataset) -> dict[str, np.ndarray]:
    names = [*campaign.shared, *map(campaign.variable_of, campaign.specimens)]
    if missing := [name for name in names if name not in posterior]:
        raise InputError(f"the draws lack {missing[0]!r}; sample this study's own model")
    arrays = {name: posterior[name].transpose("chain", "draw", ...).values for name in names}
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in arrays.items()}
