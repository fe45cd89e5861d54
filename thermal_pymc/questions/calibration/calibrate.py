"""Calibration in one call, of a study or of a surrogate."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from thermal_pymc.errors import ConvergenceWarning, InputError
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.inference.results.stack import Result, from_groups, groups_of
from thermal_pymc.inference.retries import study_seed
from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.networks.campaign import Campaign, calibration_campaign
from thermal_pymc.networks.unknowns import Unknowns
from thermal_pymc.questions.calibration import refinement, solver_check
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.calibration.sampling import (
    sample_campaign,
    with_bins_checked,
    with_pointwise_groups,
)
from thermal_pymc.questions.inquiry import Inquiry
from thermal_pymc.study.observed import study_of_observed
from thermal_pymc.study.preparation import prepare, prepare_for
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study


def calibrate(
    subject: Study | PreparedStudy | Emulator,
    observed: Any = None,
    *,
    settings: Any = None,
    priors: Mapping[str, Any] | None = None,
    likelihood: str | None = None,
    noise: float | Mapping[str, float] | None = None,
    covariance: np.ndarray | None = None,
    errors: Mapping[str, Any] | None = None,
    method: str | None = None,
    idata: Result | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> Calibration:
    """Learn every input that has a prior from the readings, for any kind of model.

    A surrogate or a solver's mesh is checked where the posterior lies, and refined there if its
    error matters.

    Parameters
    ----------
    subject : Study or Surrogate
    observed, settings, priors, likelihood, noise, covariance, errors : optional
        Only for a surrogate, as in `calibration_model`. A study states its own.
    method : str, optional
        Any method of `sample`, or "nested". It changes the cost, and never the posterior.
    idata : optional
        Your own draws of `joint_network(study)` or of `calibration_model(…)`, to use in place of
        sampling. A surrogate or a mesh is then checked, but not refined.
    random_seed : int, optional
        By default the study's, or a fresh one.
    progressbar : bool
        Whether to show progress.
    **options
        Passed to `sample`, such as `draws`, `chains` and `cores`. `predictive=False` also leaves
        out the `log_likelihood` and `posterior_predictive` groups.

    Returns
    -------
    Calibration
        With `parameters`, `scores`, `flags` and `predict`, and the plain `model` and `idata`.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> result = tp.calibrate(tp.load_study(tp.copy_example("sandia-challenge", "my-study")))
    >>> result.converged, list(result.parameters.index)
    (True, ['k_mu', 'k_sigma', 'rho_c_mu', 'rho_c_sigma'])
    """
    if isinstance(subject, Study | PreparedStudy):
        given = observed, settings, priors, likelihood, noise, covariance, errors
        if any(argument is not None for argument in given):
            raise InputError(
                "a study states its own data, priors and likelihood; change them there"
            )
        # Your own draws are of the surrogate that `joint_network` has.
        is_new = isinstance(subject, Study) and idata is None
        prepared = prepare_for(subject, True, None, progressbar) if is_new else prepare(subject)  # type: ignore[arg-type]
    elif observed is None:
        raise InputError("give `observed`, the measured traces")
    else:
        arguments = settings, priors, likelihood or "latent", noise, covariance, errors
        prepared = study_of_observed(subject, observed, *arguments)
    inquiry = Inquiry(prepared, study_seed(prepared.study, random_seed), progressbar)
    return calibration_of(inquiry, method, idata, **options)


def calibration_of(
    inquiry: Inquiry, method: str | None = None, idata: Result | None = None, **options: Any
) -> Calibration:
    prepared, sampler = inquiry.prepared, inquiry.study.sampler
    method, rng = method or sampler.method, np.random.default_rng([inquiry.seed, 5])
    usual = {"random_seed": inquiry.seed, "progressbar": inquiry.progressbar}
    options = {"draws": sampler.draws, "chains": sampler.chains} | usual | options
    unknowns, check = Unknowns(inquiry.study), None
    if not unknowns.specimens and not unknowns.shared:
        raise InputError("every input is known, so there is nothing to calibrate; give one a prior")

    def sample(campaign: Campaign, refits: int) -> Result:
        own, folder = dict(options), options.get("checkpoint") or inquiry.checkpoint
        folder = Path(f"{folder}-refit-{refits}") if folder and refits else folder
        if "checkpoint" in own:
            own["checkpoint"] = folder
        return sample_campaign(campaign, method, own, folder)

    has_surrogate = bool(prepared.surrogates and inquiry.study.experiments)
    if idata is not None:
        campaign = calibration_campaign(prepared)
        check = refinement.checked(campaign, idata, rng) if has_surrogate else None
    else:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # only the last posterior counts
            if has_surrogate:
                campaign, idata, check = refinement.refined(prepared, sample, inquiry.seed)
            else:
                campaign, idata = solver_check.refined(prepared, sample)
            campaign, idata = with_bins_checked(campaign, idata, sample)
        attrs = groups_of(idata)["posterior"].attrs
        if not attrs.get("converged", True):
            message = f"{attrs['method']} has {attrs['convergence']}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if options.get("predictive", True):
        idata = with_pointwise_groups(campaign, idata, rng)
    result = Calibration(campaign, idata, check)
    if failure := result.failure:
        warnings.warn(f"draw no conclusion: {failure}", ConvergenceWarning, stacklevel=3)
        idata = _with_attrs(idata, converged=0, convergence=f"not converged: {failure}")
        return replace(result, idata=idata)
    return result


def _with_attrs(idata: Result, **attrs: Any) -> Result:
    groups = groups_of(idata)
    return from_groups(groups | {"posterior": groups["posterior"].assign_attrs(attrs)})
