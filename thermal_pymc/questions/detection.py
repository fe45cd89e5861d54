"""Can any error be detected? The Bayes factor of an exact model over one with a discrepancy."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from thermal_pymc.inference.nested.sampler import Nested
from thermal_pymc.inference.nested.weighted import Weighted
from thermal_pymc.inference.population.weights import normalised
from thermal_pymc.networks.campaign import verdict_campaign
from thermal_pymc.questions.calibration.binning_check import with_points_of
from thermal_pymc.questions.evidence import evidence_ratio, without_discrepancy
from thermal_pymc.questions.inquiry import Inquiry
from thermal_pymc.study.measurement import Size

FACTORS = (1 / 3, 1.0, 3.0)
_LN10 = np.log(10)


@dataclass(frozen=True)
class Detection:
    """The factor at three `sizes` of discrepancy, and each of the `experiments`' own.

    They are NaN unless their sampling `converged`.
    """

    sizes: pd.DataFrame
    experiments: pd.DataFrame
    assumptions: pd.DataFrame
    converged: bool

    @property
    def detected(self) -> bool | None:
        """None unless the factor has one sign, by over two of its errors, at all three sizes."""
        factors = self.sizes.log10_bayes_factor
        signs = set(np.sign(factors).where(factors.abs() > 2 * self.sizes.log10_mcse, 0))
        return True if signs == {-1} else False if signs == {1} else None


def detection_of(inquiry: Inquiry) -> Detection:
    study, plain = inquiry.study, inquiry.once(without_discrepancy)
    size = study.joint
    assert size
    exact = plain.nested.campaign
    campaign = with_points_of(exact, verdict_campaign(exact.prepared, size))
    nested = Nested(campaign, np.random.default_rng([inquiry.seed, 1]))
    overall, each, converged = [], [], plain.converged
    for factor in FACTORS:
        nested.factor = factor
        draws, shortfall = nested.checked_sample()
        converged &= not shortfall
        label = {"factor": factor, "discrepancy": str(Size(factor * size.amount, size.relative))}
        ratio = evidence_ratio(plain.draws, draws)
        overall.append(label | ratio)
        own = _own_factors(nested, draws) if len(study.experiments) > 1 else [ratio]
        for experiment, row in zip(study.experiments, own, strict=True):
            each.append({"experiment": experiment.name, "regime": experiment.regime} | label | row)
    sizes, experiments = pd.DataFrame(overall), pd.DataFrame(each)
    if not converged:
        blank = {"log10_bayes_factor": np.nan, "log10_mcse": np.nan}
        sizes, experiments = sizes.assign(**blank), experiments.assign(**blank)
    assumptions = pd.DataFrame(campaign.errors.described()).set_index("term")
    return Detection(sizes, experiments, assumptions, bool(converged))


def _own_factors(nested: Nested, draws: Weighted) -> list[dict[str, float]]:
    """Reweighting one experiment's likelihood to no discrepancy gives its own factor."""
    ratios = np.nan_to_num(nested.likelihoods(draws.points, 0.0) - draws.logs, nan=-1e300)
    rows = []
    for ratio in ratios.T:
        weights, log_mean = normalised(draws.log_weights + np.clip(ratio, -1e300, 1e300))
        log, error = log_mean - draws.evidence.log, np.linalg.norm(weights - draws.weights)
        rows.append({"log10_bayes_factor": log / _LN10, "log10_mcse": error / _LN10})
    return rows
