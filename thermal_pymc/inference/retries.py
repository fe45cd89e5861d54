"""Sampling for as long as it takes."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import pymc as pm

from thermal_pymc.errors import ConvergenceWarning
from thermal_pymc.inference.results.provenance import Seed, resolve_seed
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.inference.sample import sample
from thermal_pymc.study.study import Study

_ATTEMPTS = 3


def study_seed(study: Study, random_seed: Seed) -> int:
    return resolve_seed(study.sampler.random_seed if random_seed is None else random_seed)


def sample_until_converged(
    model: pm.Model,
    method: str,
    *,
    draws: int | None = None,
    first_draws: int | None = None,
    first_population: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    **options: Any,
) -> Result:
    """Unless `draws` is fixed, a run that has not converged is repeated with more.

    `first_population` grows with them, since a small one cannot describe separate modes however
    long it runs. Each attempt has its own folder under `checkpoint`.
    """

    def attempt(draws: int | None, population: int | None) -> Result:
        resumable: Any = {"checkpoint": Path(checkpoint, f"draws-{draws}")} if checkpoint else {}
        sized: Any = {"population": population} if population else {}
        return sample(model, method, draws=draws, **sized | options, **resumable)

    population = first_population
    if draws is None:
        draws = None if method == "metropolis" else first_draws
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            for _ in range(_ATTEMPTS - 1):
                posterior = groups_of(result := attempt(draws, population))["posterior"]
                if posterior.attrs.get("converged", True):
                    return result
                draws, population = 3 * posterior.sizes["draw"], population and 3 * population
    return attempt(draws, population)
