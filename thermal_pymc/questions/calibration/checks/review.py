"""Every check of a calibration against its readings."""

from collections.abc import Callable

from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.checks import fits, scores
from thermal_pymc.questions.calibration.checks.absorbed import of_absorbed
from thermal_pymc.questions.calibration.checks.bounds import of_bounds
from thermal_pymc.questions.calibration.checks.combinations import of_combinations
from thermal_pymc.questions.calibration.checks.coverage import of_coverage
from thermal_pymc.questions.calibration.checks.doubt import Doubt
from thermal_pymc.questions.calibration.checks.misfit import misfitting, of_misfit
from thermal_pymc.questions.calibration.checks.populations import of_materials, of_specimens
from thermal_pymc.questions.calibration.checks.priors import of_measurements, of_priors
from thermal_pymc.questions.calibration.surrogate_check import SurrogateCheck
from thermal_pymc.tensors.threads import one_blas_thread


def review(
    campaign: Campaign, thin: Callable[[int], Draws], check: SurrogateCheck | None
) -> list[Doubt]:
    """With the likeliest causes first. `thin` gives that many draws of the posterior."""
    draws = thin(scores.DRAWS)
    with one_blas_thread():
        unknowns = scores.unknowns_of(campaign, draws)
        traces = fits.trace_fits(campaign, thin(fits.DRAWS), check)
        missed = misfitting(traces)
        conflicts = [
            *of_bounds(campaign, unknowns, draws),
            *of_priors(campaign, unknowns),
            *of_specimens(campaign, unknowns, draws),
            *of_materials(campaign, draws),
            *of_measurements(campaign, draws),
        ]
        if not any(doubt.is_grave for doubt in conflicts):
            conflicts += of_absorbed(campaign, unknowns, traces, missed)
        doubts = [*conflicts, *of_misfit(campaign, missed), *of_coverage(campaign, traces)]
        if grave := {doubt.kind for doubt in doubts if doubt.is_grave}:
            # Lesser doubts of that kind, and inputs left unresolved, follow from the same fault.
            return [doubt for doubt in doubts if doubt.is_grave or doubt.kind not in grave]
        return doubts + of_combinations(campaign, unknowns)
