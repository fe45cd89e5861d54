"""The model as it stands, with no discrepancy: what the verdict, rivals and metrics start from."""

from dataclasses import dataclass

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.inference.nested.sampler import Nested
from thermal_pymc.inference.nested.weighted import Weighted
from thermal_pymc.networks.campaign import verdict_campaign
from thermal_pymc.questions.inquiry import Inquiry


@dataclass(frozen=True)
class PlainPosterior:
    """Weighted draws of it, which also give its evidence."""

    nested: Nested
    draws: Weighted
    converged: bool


def without_discrepancy(inquiry: Inquiry) -> PlainPosterior:
    if not inquiry.study.experiments:
        raise InputError("there is nothing to validate against; add `experiments`")
    nested = Nested(verdict_campaign(inquiry.prepared), np.random.default_rng([inquiry.seed, 0]))
    draws, shortfall = nested.checked_sample()
    return PlainPosterior(nested, draws, not shortfall)


def evidence_ratio(first: Weighted, second: Weighted) -> dict[str, float]:
    ratio = first.evidence / second.evidence
    return {"log10_bayes_factor": ratio.log10, "log10_mcse": ratio.log10_mcse}
