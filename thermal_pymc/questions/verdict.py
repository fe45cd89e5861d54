"""One Bayes factor for the model over all experiments, and factors between rival models."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from thermal_pymc.inference.nested.sampler import LEAST_ESS, Nested, Weighted
from thermal_pymc.inference.population.weights import normalised
from thermal_pymc.networks.campaign.errors import ErrorModel
from thermal_pymc.networks.campaign.network import Campaign
from thermal_pymc.study.measurement import Size
from thermal_pymc.study.study import Study

FACTORS = (1 / 3, 1.0, 3.0)
_LN10 = np.log(10)


@dataclass(frozen=True, repr=False)
class JointFactor:
    """The model as it stands against the model plus a smooth discrepancy. Positive favours it.

    `sizes` has the factor at a third of the stated `discrepancy`, at it, and at three times it.
    `experiments` has each one's own at those sizes, with the others allowed the discrepancy.
    """

    discrepancy: Size
    sizes: pd.DataFrame
    experiments: pd.DataFrame
    converged: bool

    @property
    def log10(self) -> float:
        return float(self.sizes.log10_bayes_factor.iloc[1])

    @property
    def log10_mcse(self) -> float:
        return float(self.sizes.log10_mcse.iloc[1])

    @property
    def verdict(self) -> str | None:
        """'supported', 'rejected' or 'inconclusive'; None if the run has not converged."""
        return verdict_of(self.sizes) if self.converged else None

    def __repr__(self) -> str:
        return (
            f"<JointFactor {self.verdict or 'not converged'}: log10 B = {self.log10:.2f} ± "
            f"{self.log10_mcse:.2f} against a discrepancy of {self.discrepancy}>"
        )

    def _repr_html_(self) -> str:
        table = self.sizes.assign(verdict=self.verdict or "not converged")
        return table.to_html(index=False, float_format="{:.3g}".format)


@dataclass(frozen=True)
class AsItStands:
    """The posterior of the model with no discrepancy, and its evidence."""

    nested: Nested
    draws: Weighted

    @property
    def converged(self) -> bool:
        return self.draws.ess >= LEAST_ESS


def as_it_stands(study: Study, rng: np.random.Generator) -> AsItStands:
    nested = Nested(Campaign(study, ErrorModel()), rng)
    return AsItStands(nested, nested.sample())


def joint_factor(plain: AsItStands, size: Size, rng: np.random.Generator) -> JointFactor:
    study = plain.nested.campaign.study
    nested = Nested(Campaign(study, ErrorModel(stated=size)), rng)
    overall, each, converged = [], [], plain.converged
    for factor in FACTORS:
        nested.factor = factor
        draws = nested.sample()
        converged &= draws.ess >= LEAST_ESS
        label = {"factor": factor, "discrepancy": str(Size(factor * size.amount, size.relative))}
        overall.append(label | evidence_ratio(plain.draws, draws))
        ratios = np.nan_to_num(nested.likelihoods(draws.points, 0.0) - draws.logs, nan=-1e300)
        for experiment, ratio in zip(study.experiments, ratios.T, strict=True):
            weights, log_mean = normalised(draws.log_weights + np.clip(ratio, -1e300, 1e300))
            own = {
                "log10_bayes_factor": (log_mean - draws.log_evidence[0]) / _LN10,
                "log10_mcse": np.linalg.norm(weights - draws.weights) / _LN10,
            }
            each.append({"experiment": experiment.name, "regime": experiment.regime} | label | own)
    sizes, experiments = pd.DataFrame(overall), pd.DataFrame(each)
    if len(study.experiments) == 1:
        experiments = experiments.assign(**sizes)
    return JointFactor(size, sizes, experiments, bool(converged))


def evidence_ratio(first: Weighted, second: Weighted) -> dict[str, float]:
    (a, error_a), (b, error_b) = first.log_evidence, second.log_evidence
    return {"log10_bayes_factor": (a - b) / _LN10, "log10_mcse": np.hypot(error_a, error_b) / _LN10}


def verdict_of(sizes: pd.DataFrame) -> str:
    """A factor within two errors of one has no sign."""
    margins = sizes.log10_bayes_factor.abs() - 2 * sizes.log10_mcse
    signs = set(np.sign(sizes.log10_bayes_factor).where(margins > 0, 0))
    return "supported" if signs == {1} else "rejected" if signs == {-1} else "inconclusive"
