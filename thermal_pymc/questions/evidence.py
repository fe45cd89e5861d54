"""The model as it stands, with no discrepancy: what the verdict, rivals and metrics start from."""

from dataclasses import dataclass

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.inference.nested.sampler import Nested
from thermal_pymc.inference.nested.weighted import Weighted
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.networks.campaign import Campaign, verdict_campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.adequacy import stated_adequacy
from thermal_pymc.questions.calibration import binning_check
from thermal_pymc.questions.inquiry import Inquiry

_DRAWS = 200


@dataclass(frozen=True)
class PlainPosterior:
    """Weighted draws of it, which also give its evidence."""

    nested: Nested
    draws: Weighted
    converged: bool


def without_discrepancy(inquiry: Inquiry) -> PlainPosterior:
    return plain_posterior(plain_campaign(inquiry), inquiry.seed)


def plain_campaign(inquiry: Inquiry) -> Campaign:
    """On the mesh that the verdict has checked at its posterior, if the study asks for one.

    A surrogate stays as it is, since one that is refitted holds only near that posterior.
    """
    study, prepared = inquiry.study, inquiry.prepared
    if not study.experiments:
        raise InputError("there is nothing to validate against; add `experiments`")
    if study.joint and isinstance(study.model, Conduction) and not prepared.surrogates:
        prepared = inquiry.once(stated_adequacy).posterior.campaign.prepared
    return verdict_campaign(prepared)


def plain_posterior(campaign: Campaign, seed: int) -> PlainPosterior:
    rng = np.random.default_rng([seed, 0])

    def sample(campaign: Campaign) -> PlainPosterior:
        nested = Nested(campaign, rng)
        draws, shortfall = nested.checked_sample()
        return PlainPosterior(nested, draws, not shortfall)

    def resampled(campaign: Campaign, plain: PlainPosterior) -> Draws:
        picks = rng.choice(len(plain.draws.points), _DRAWS, p=plain.draws.weights)
        own = {
            campaign.variable_of(name): plain.draws.own[name][picks][:, indices]
            for name, indices in campaign.specimens.items()
        }
        return plain.nested.values(plain.draws.points[picks]) | own

    return binning_check.refined(campaign, sample(campaign), sample, resampled)[1]


def evidence_ratio(first: Weighted, second: Weighted) -> dict[str, float]:
    ratio = first.evidence / second.evidence
    return {"log10_bayes_factor": ratio.log10, "log10_mcse": ratio.log10_mcse}
