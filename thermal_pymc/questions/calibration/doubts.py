"""Reasons to doubt the sampler, the solver or a surrogate, in words. `checks` has the readings'."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.influence import WORTH_A_FLAG
from thermal_pymc.questions.calibration.solver_check import SolverCheck
from thermal_pymc.questions.calibration.surrogate_check import SurrogateCheck

_UNREFINED = "a finer mesh was out of reach, or the draws were your own"


def of_sampler(converged: bool, attrs: Mapping[str, Any], failure: str | None) -> list[str]:
    flags = []
    if failure:
        flags.append(f"The calibration has failed its check, so draw no conclusion: {failure}.")
    elif not converged:
        flags.append("The sampler has not converged, so draw no conclusion.")
    if failures := attrs.get("nan_calls"):
        flags.append(f"The model failed on {failures} draws, which count as impossible.")
    return flags


def solver_effect(campaign: Campaign, influence: float) -> str:
    effect = f"moves the posterior by about {influence:.2g} sd"
    if campaign.prepared.surrogates or not isinstance(campaign.study.model, Conduction):
        remedy = f"give outputs at the readings' {campaign.study.axis}s, or more closely"
        return f"interpolating the model's outputs {effect}; {remedy}"
    return f"the solver's error {effect}; {_UNREFINED}"


def of_solver(campaign: Campaign, check: SolverCheck) -> list[str]:
    if check.influence > WORTH_A_FLAG:
        return [f"Where the posterior lies, {solver_effect(campaign, check.influence)}."]
    if check.tolerances <= 2:
        return []
    return [
        f"Where the posterior lies, the solver's error is {check.error:.2g}, over twice its "
        f"tolerance; {_UNREFINED}."
    ]


def of_runs(campaign: Campaign, draws: Draws) -> list[str]:
    """Readings, priors and posteriors that lie outside a simulator's runs."""
    prepared, flags = campaign.prepared, []
    if unused := prepared.unused_readings:
        flags.append(f"{unused} readings lie outside the model's outputs, and were not used.")
    if outside := _readings_beyond_the_runs(campaign):
        names = ", ".join(outside)
        flags.append(
            f"Readings of {names} lie outside what any run produced; check units and ranges."
        )
    for index, experiment in enumerate(campaign.study.experiments):
        reasons = prepared.model_of(experiment).outside_domain(campaign.inputs_of(index, draws))
        flags += [f"The surrogate is unchecked where it is used: {each}." for each in reasons]
    return list(dict.fromkeys(flags + _priors_beyond_the_runs(campaign)))


def of_surrogate(check: SurrogateCheck | None, unit: str) -> list[str]:
    if check is None:
        return []
    flags, trainings = [], check.trainings.values()
    if failed := sum(len(training.runs.failed) for training in trainings):
        flags.append(f"{failed} of the simulator's runs failed, and were left out.")
    if check.influence > WORTH_A_FLAG or len(check.next_runs):
        size = f"{check.rms:.2g} {unit}"
        remedy = "raise `runs` under [model]"
        if len(check.next_runs):
            remedy = f"run the {len(check.next_runs)} sets of inputs in `next_runs`, and add them"
        reason = (
            f"Where the posterior lies the surrogate errs by about {size.strip()} RMS, which "
            "matters. The intervals have been widened for it"
        )
        flags.append(f"{'The runs are not enough' if check.failure else reason}; {remedy}.")
    return flags


def _readings_beyond_the_runs(campaign: Campaign) -> list[str]:
    prepared, outside = campaign.prepared, dict[str, None]()
    for fitted in campaign.covariance.fitted:
        model = prepared.outlines[fitted.experiment.load]
        if not isinstance(model, Emulated):
            continue
        emulator = model.emulator
        for name, rows in fitted.rows.items():
            if (sensor := fitted.experiment.sensors[name]).lag or sensor.start:
                continue
            values, reader = (
                rows.observed.to_numpy(),
                emulator.layout.interpolation(name, rows.time),
            )
            least, _, most, _ = (reader @ emulator.envelope.T).T
            # Scatter from one reading to the next is noise, which the runs need not produce.
            steps = np.diff(values, 2)
            noise = np.median(np.abs(steps)) / 1.65 if steps.size > 5 else 0.0
            stated = np.nan_to_num(sensor.error.sd(values))
            allowed = 3 * np.maximum(noise, stated) + 0.02 * emulator.spreads[name]
            if np.mean(np.maximum(least - values, values - most) > allowed) > 0.05:
                outside[name] = None
    return list(outside)


def _priors_beyond_the_runs(campaign: Campaign) -> list[str]:
    """A design follows the priors, but a table that was made elsewhere may not."""
    prepared, flags = campaign.prepared, []
    for load in prepared.surrogates:
        model = prepared.outlines[load]
        assert isinstance(model, Emulated)
        if load in prepared.trainings and prepared.trainings[load].runner:
            continue
        for name, (lower, upper) in model.emulator.ranges.iterrows():
            if prior := campaign.stated.get(name):
                within = prior.share_within(max(lower, prior.lower), min(upper, prior.upper))
                share = 1 - max(within, 0) / prior.share_within(prior.lower, prior.upper)
                if share > model.slack:
                    flags.append(
                        f"{share:.0%} of the prior of {name} lies outside the runs' range, "
                        f"{lower:.4g} to {upper:.4g}, where the surrogate is unchecked."
                    )
    return flags
