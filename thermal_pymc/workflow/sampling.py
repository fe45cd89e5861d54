"""Sampling a model as a study asks."""

import pymc as pm

from thermal_pymc.results.stack import Result, groups_of
from thermal_pymc.samplers.sample import sample
from thermal_pymc.study.study import Study

_ATTEMPTS = 3


def sample_for_study(study: Study, model: pm.Model, seed: int, progressbar: bool) -> Result:
    """Unless the study fixes `draws`, a run that has not converged is repeated with more."""
    settings, draws = study.sampler, study.sampler.draws
    for _ in range(1 if draws else _ATTEMPTS):
        result = sample(
            model,
            settings.method,
            draws=draws,
            chains=settings.chains,
            random_seed=seed,
            progressbar=progressbar,
        )
        posterior = groups_of(result)["posterior"]
        if posterior.attrs["converged"]:
            break
        draws = 3 * posterior.sizes["draw"]
    return result
