"""A calibrated model that misses its own readings by far more than the sensors err."""

from collections.abc import Sequence

import numpy as np

from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.questions.calibration.checks.doubt import Doubt, in_unit, listed, rare_score
from thermal_pymc.questions.calibration.checks.fits import TraceFit, scatter
from thermal_pymc.study.study import Study

# Shares of the rise. Any real model misses a fine sensor by many times its noise, so a misfit under
# the first is ordinary. A discrepancy carries one up to the second, which a short stretch must
# pass. Past the third, the model no longer describes the test.
ORDINARY, CARRIED, _GROSS = 0.01, 0.05, 0.1
# A stated noise is itself an estimate, and real noise has heavier tails than a normal.
_ALLOWANCE_FOR_TAILS = 1.5
ALLOW_ERROR = "Remove `likelihood` to let the model have an error of its own."


def misfitting(fits: Sequence[TraceFit]) -> list[TraceFit]:
    """The traces that the model misses, as a whole or in places, with the worst first."""
    # A trace's errors may all be one error, so its RMS is judged as a single normal score.
    of_trace = rare_score(len(fits))
    of_reading = _ALLOWANCE_FOR_TAILS * rare_score(sum(len(fit.times) for fit in fits))

    def is_missed(fit: TraceFit) -> bool:
        allowed = np.maximum(of_reading * fit.error_sd, CARRIED * fit.rise)
        is_missed_as_a_whole = (
            fit.misfit > of_trace * fit.error and fit.excess > ORDINARY * fit.rise
        )
        return is_missed_as_a_whole or bool((np.abs(fit.residuals) > allowed).any())

    return sorted(filter(is_missed, fits), key=lambda fit: -fit.excess / fit.rise_of_experiment)


def of_misfit(campaign: Campaign, missed: Sequence[TraceFit]) -> list[Doubt]:
    """`missed` is what `misfitting` gives."""
    if not missed:
        return []
    worst, study = missed[0], campaign.study
    unit = study.temperature_unit
    times_the_error = in_unit(worst.misfit / worst.error, "", 2)
    finding = (
        f"the calibrated model misses {worst.label} by {in_unit(worst.misfit, unit)} RMS, which is "
        f"{worst.misfit / worst.rise:.1%} of its rise and {times_the_error} times the sensor's "
        f"noise and bias; {_where(study, worst)}"
    )
    others = f"It also misses {listed(fit.label for fit in missed[1:])}. " if missed[1:] else ""
    is_gross = worst.excess > _GROSS * worst.rise_of_experiment
    # With no discrepancy, a prediction leaves out whatever the model misses.
    is_dropped = not has_discrepancy(campaign) and any(
        fit.unexplained > ORDINARY * fit.rise for fit in missed
    )
    remedy = others + _remedy(campaign, worst) + f" {ALLOW_ERROR}" * is_dropped
    return [Doubt("misfit", finding, remedy, is_gross or is_dropped)]


def has_discrepancy(campaign: Campaign) -> bool:
    return campaign.errors.likelihood == "latent"


def _where(study: Study, fit: TraceFit) -> str:
    """The unbroken stretch about the largest miss, over which it is at least half as large."""
    peak = int(np.abs(fit.residuals).argmax())
    breaks = np.flatnonzero(fit.residuals / fit.residuals[peak] < 0.5)
    first = breaks[breaks < peak].max(initial=-1) + 1
    last = breaks[breaks > peak].min(initial=len(fit.times)) - 1
    end = in_unit(fit.times[last], study.time_unit, 5)
    stretch = f"at {end}" if first == last else f"from {fit.times[first]:.5g} to {end}"
    size = in_unit(abs(fit.residuals[peak]), study.temperature_unit)
    side = "above" if fit.residuals[peak] > 0 else "below"
    return f"the readings are up to {size} {side} it, {stretch}"


def _remedy(campaign: Campaign, fit: TraceFit) -> str:
    """It follows from the misfit's shape: rough, constant, or neither."""
    rough, residuals, unit = scatter(fit.residuals), fit.residuals, campaign.study.temperature_unit
    # A few wild readings make a trace rough too, but they leave its median miss small.
    is_throughout = np.median(np.abs(residuals)) > 0.4 * fit.misfit
    if rough is not None and rough > 0.8 * fit.misfit and is_throughout:
        return (
            f"The readings scatter by {in_unit(rough, unit, 2)} from one to the next: check the "
            "sensor's wiring, or state that as its `sigma`."
        )
    if rough is not None and abs(residuals.mean()) > 0.97 * fit.misfit:
        return "The miss is nearly constant: check `initial`, the units and the sensor's `bias`."
    if has_discrepancy(campaign) and np.abs(residuals).max() < CARRIED * fit.rise:
        return (
            "Many sound models err as much, and predictions carry it as the model's error. To "
            "lessen it, check the sensor's place, the load and the known inputs, or add what the "
            "model lacks."
        )
    return (
        "Check the sensor's place, the load and the known inputs, or add what the model lacks. If "
        "the sensor failed or came loose there, `exclude` that stretch."
    )
