"""Is the model valid? One Bayes factor for it, over all experiments."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.errors import ConvergenceWarning, InputError
from thermal_pymc.inference.nested.sampler import Nested
from thermal_pymc.inference.population.weights import normalised
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.networks.campaign import verdict_campaign
from thermal_pymc.questions.evidence import evidence_ratio, without_discrepancy
from thermal_pymc.questions.inquiry import Answer, Inquiry, plain_study, records
from thermal_pymc.questions.metrics import Metrics, metrics_of
from thermal_pymc.study.measurement import Size
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study

FACTORS = (1 / 3, 1.0, 3.0)
_LN10 = np.log(10)


@dataclass(frozen=True, repr=False)
class JointFactor:
    """The model as it stands against the model plus a smooth discrepancy. Positive favours it.

    `sizes` has the factor at a third of the stated `discrepancy`, at it, and at three times it.
    `experiments` has each one's own at those sizes, with the others allowed the discrepancy.
    `assumptions` has the prior of each error term, and whether it was assumed.
    """

    discrepancy: Size
    sizes: pd.DataFrame
    experiments: pd.DataFrame
    assumptions: pd.DataFrame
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
        assumed = self.assumptions.query("assumed").drop(columns="assumed")
        priors = assumed.rename(columns={"prior": "assumed prior"}).to_html() * (len(assumed) > 0)
        return table.to_html(index=False, float_format="{:.3g}".format) + priors


def joint_factor(
    study: Study | PreparedStudy,
    discrepancy: float | str | None = None,
    *,
    random_seed: Seed = None,
) -> JointFactor:
    """Weigh the model against itself plus a smooth discrepancy, over all experiments at once.

    Parameters
    ----------
    study : Study
    discrepancy : float or str, optional
        The size of error that matters, in degrees or as a share such as "3%". By default the
        study's.
    random_seed : int, optional
        By default the study's, or a fresh one.

    Returns
    -------
    JointFactor
        With the `verdict`, `log10` and its `log10_mcse`, and tables by size and by experiment.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-challenge", "my-study"))
    >>> tp.joint_factor(study, "3%").verdict
    'rejected'
    """
    keys = plain_study(study)
    size = keys.joint if discrepancy is None else Size.parse(discrepancy, keys.temperature_unit)
    if not size or not size.amount:
        raise InputError('state the size of error that matters, as in discrepancy="3%"')
    keys.require_noise_for(["joint"])
    result = _joint_factor(Inquiry.of(study, random_seed), size)
    if not result.converged:
        warnings.warn("the joint factor has not converged", ConvergenceWarning, stacklevel=2)
    return result


def answer(inquiry: Inquiry) -> "VerdictAnswer":
    assert inquiry.study.joint
    return VerdictAnswer(_joint_factor(inquiry, inquiry.study.joint), metrics_of(inquiry))


@dataclass(frozen=True)
class VerdictAnswer(Answer):
    joint: JointFactor
    metrics: Metrics

    @property
    def failures(self) -> list[str]:
        return [] if self.joint.converged else ["The joint factor's sampling has not converged."]

    def summary(self) -> dict[str, Any]:
        joint = self.joint
        summary = {
            "verdict": joint.verdict,
            "converged": joint.converged,
            "discrepancy": str(joint.discrepancy),
            "log10_bayes_factor": joint.log10,
            "log10_mcse": joint.log10_mcse,
            "sizes": records(joint.sizes),
            "experiments": records(joint.experiments),
            "metrics": records(self.metrics.regimes),
            "leave_one_out": records(self.metrics.experiments),
            "assumptions": records(joint.assumptions.reset_index()),
        }
        return {"joint": summary}


def _joint_factor(inquiry: Inquiry, size: Size) -> JointFactor:
    study, plain = inquiry.study, inquiry.once(without_discrepancy)
    campaign = verdict_campaign(inquiry.prepared, size)
    nested = Nested(campaign, np.random.default_rng([inquiry.seed, 1]))
    overall, each, converged = [], [], plain.converged
    for factor in FACTORS:
        nested.factor = factor
        draws, shortfall = nested.checked_sample()
        converged &= not shortfall
        label = {"factor": factor, "discrepancy": str(Size(factor * size.amount, size.relative))}
        overall.append(label | evidence_ratio(plain.draws, draws))
        # Reweighting one experiment's likelihood to no discrepancy gives its own factor.
        ratios = np.nan_to_num(nested.likelihoods(draws.points, 0.0) - draws.logs, nan=-1e300)
        for experiment, ratio in zip(study.experiments, ratios.T, strict=True):
            weights, log_mean = normalised(draws.log_weights + np.clip(ratio, -1e300, 1e300))
            own = {
                "log10_bayes_factor": (log_mean - draws.evidence.log) / _LN10,
                "log10_mcse": np.linalg.norm(weights - draws.weights) / _LN10,
            }
            each.append({"experiment": experiment.name, "regime": experiment.regime} | label | own)
    sizes, experiments = pd.DataFrame(overall), pd.DataFrame(each)
    if len(study.experiments) == 1:
        experiments = experiments.assign(**sizes)
    assumptions = pd.DataFrame(campaign.errors.described()).set_index("term")
    return JointFactor(size, sizes, experiments, assumptions, bool(converged))


def verdict_of(sizes: pd.DataFrame) -> str:
    """A factor within two errors of one has no sign."""
    margins = sizes.log10_bayes_factor.abs() - 2 * sizes.log10_mcse
    signs = set(np.sign(sizes.log10_bayes_factor).where(margins > 0, 0))
    return "supported" if signs == {1} else "rejected" if signs == {-1} else "inconclusive"
