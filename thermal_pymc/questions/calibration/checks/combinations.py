"""Inputs that the readings fix only in combination, so that the priors choose between them."""

from collections.abc import Sequence

import numpy as np

from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.questions.calibration.checks.doubt import Doubt, listed
from thermal_pymc.questions.calibration.checks.scores import Unknown

# Along an axis that keeps this share of the prior's variance, the prior outweighs the readings.
_UNRESOLVED = 0.5
# An input's answer is the priors' if such axes leave it this share of its prior's variance. A
# tolerance on a flux limits what is learnt of k too, but leaves k far narrower than its prior.
_LEAST_KEPT = 0.1
# It is tied to the others if knowing them would leave it no more than this share of that.
_TIED = 0.25


def of_combinations(campaign: Campaign, unknowns: Sequence[Unknown]) -> list[Doubt]:
    """From the covariance of the shared unknowns' normal scores, which is I under the priors."""
    specs = campaign.study.model.inputs
    shared = [each for each in unknowns if each.index is None and np.ptp(each.scores)]
    if len(shared) < 2:
        return []
    covariance = np.cov([each.scores for each in shared])
    variances, axes = np.linalg.eigh(covariance)
    kept = axes**2 @ np.where(variances > _UNRESOLVED, variances, 0.0)
    given_the_others = 1 / (axes**2 @ (1 / np.maximum(variances, 1e-12)))
    tied = [
        each.name
        for each, share, left in zip(shared, kept, given_the_others, strict=True)
        if share > _LEAST_KEPT
        and left < _TIED * share
        # The values that make up an unknown curve have no meaning one by one.
        and not (each.name in specs and specs[each.name].is_internal)
    ]
    if len(tied) < 2:
        return []
    finding = (
        f"the readings fix {listed(tied)} only in combination, so the value of each is the priors' "
        "choice"
    )
    remedy = (
        "Predictions of tests like these still hold. To tell them apart, measure one of them, or "
        "add a sensor elsewhere or a different test."
    )
    return [Doubt("combination", finding, remedy)]
