"""Sampling for as long as it takes."""

import warnings
from typing import Any

import pymc as pm

from thermal_pymc.errors import ConvergenceWarning
from thermal_pymc.results.stack import Result, groups_of
from thermal_pymc.samplers.sample import sample

_ATTEMPTS = 3


def sample_until_converged(
    model: pm.Model,
    method: str,
    *,
    draws: int | None = None,
    first_draws: int | None = None,
    **options: Any,
) -> Result:
    """Unless `draws` is fixed, a run that has not converged is repeated with more."""
    if draws is None and "checkpoint" not in options:
        draws = None if method == "metropolis" else first_draws
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            for _ in range(_ATTEMPTS - 1):
                result = sample(model, method, draws=draws, **options)
                posterior = groups_of(result)["posterior"]
                if posterior.attrs.get("converged", True):
                    return result
                draws = 3 * posterior.sizes["draw"]
    return sample(model, method, draws=draws, **options)
