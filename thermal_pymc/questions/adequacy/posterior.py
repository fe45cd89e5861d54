"""The inputs, the populations and a discrepancy of unknown size, learnt from all the readings."""

import warnings
from functools import partial

import numpy as np

from thermal_pymc.errors import ConvergenceWarning, InputError
from thermal_pymc.inference.results.stack import Result
from thermal_pymc.networks.binned.trace import range_of
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.questions.adequacy.campaign import AdequacyCampaign
from thermal_pymc.questions.calibration import refinement, solver_check
from thermal_pymc.questions.calibration.calibrate import calibration_of
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.calibration.sampling import sample_campaign, with_bins_checked
from thermal_pymc.questions.inquiry import Inquiry
from thermal_pymc.study.measurement import Size
from thermal_pymc.study.prepared import PreparedStudy


def posterior_about(inquiry: Inquiry, size: Size) -> Calibration:
    """With a prior that is centred on `size`, and a mesh or surrogate that has been checked."""
    prepared = inquiry.prepared
    prepared.study.require_noise_for(["joint"])
    campaign_of = partial(AdequacyCampaign, share=_as_share(prepared, size))
    options = {"draws": None, "chains": 4, "random_seed": inquiry.seed}
    options |= {"progressbar": inquiry.progressbar, "predictive": False}

    def sample(campaign: Campaign, refits: int) -> Result:
        return sample_campaign(campaign, None, options, None, tries_nested=True)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the result says whether it converged
        if not prepared.surrogates:
            campaign, idata = solver_check.refined(prepared, sample, campaign_of=campaign_of)
            check = None
        elif "calibration" not in prepared.study.questions:
            campaign, idata, check = refinement.refined(prepared, sample, inquiry.seed, campaign_of)
        else:
            # The calibration has the simulator's runs to spend, and spends them in the same place.
            campaign = campaign_of(inquiry.once(calibration_of).campaign.prepared)
            idata, rng = sample(campaign, 0), np.random.default_rng([inquiry.seed, 6])
            check = refinement.checked(campaign, idata, rng, runs_simulator=False)
        return Calibration(*with_bins_checked(campaign, idata, sample), check)


def time_weights(times: np.ndarray) -> np.ndarray:
    """Each reading's share of the trace, so that an RMS is over time however it was logged."""
    if len(times) < 2 or not np.ptp(times):
        return np.full(len(times), 1 / len(times))
    spans = np.abs(np.gradient(times))
    spans[-1] /= 2  # The trace ends at its last reading, but begins before its first.
    spans = spans.clip(1e-9 * spans.mean())
    return spans / spans.sum()


def rms_rise(times: np.ndarray, values: np.ndarray, baseline: float | None) -> float:
    """What a relative error is a share of. Along a position it is the readings' range."""
    rises = range_of(values) if baseline is None else values - baseline
    return float(np.sqrt(np.sum(time_weights(times) * rises**2)))


def _as_share(prepared: PreparedStudy, size: Size) -> float:
    """Of the largest RMS rise, since a discrepancy grows with the rise."""
    rises = [
        rms_rise(rows.time.to_numpy(), rows.observed.to_numpy(), prepared.baseline(each, name))
        for each in prepared.study.experiments
        for name in each.traces
        if len(rows := prepared.rows(each, name))
    ]
    if not any(rises):
        raise InputError(
            "there is nothing to validate against; add `experiments` with readings after the start"
        )
    return size.amount if size.relative else size.amount / max(rises)
