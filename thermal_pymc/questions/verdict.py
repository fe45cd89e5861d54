"""Is the model valid? Whether its error is small enough, and whether any can be detected."""

import html
import warnings
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from thermal_pymc.errors import ConvergenceWarning, InputError
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.questions.adequacy import Adequacy, stated_adequacy
from thermal_pymc.questions.adequacy.result import ErrorSize
from thermal_pymc.questions.calibration.calibrate import calibration_of
from thermal_pymc.questions.comparison import Comparison, comparison_of
from thermal_pymc.questions.detection import Detection, detection_of
from thermal_pymc.questions.evidence import without_discrepancy
from thermal_pymc.questions.inquiry import Answer, Inquiry, plain_study, records
from thermal_pymc.questions.metrics import Metrics, metrics_of
from thermal_pymc.study.measurement import Size
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study


@dataclass(frozen=True, repr=False)
class JointFactor:
    """What `joint_factor` returns.

    Attributes
    ----------
    verdict, probability, probability_mcse
        Whether the model's error is within `discrepancy`, and the chance that it is.
    error
        Its `mean`, `lower_90` and `upper_90`: in degrees, or as a share if `discrepancy` is one.
    sensors, traces
        The same for each sensor, and for each sensor in each experiment.
    flags
        Reasons for doubt, in words.
    log10_bayes_factor, log10_mcse, detected
        The factor of an exact model over one with an error of that size, and whether it shows an
        error, however small. `log10` is the same number.
    sizes, experiments
        That factor at a third of the size, at it and at three times it; and each experiment's own.
    assumptions
        The prior of each error term, and whether it was assumed.
    """

    adequacy: Adequacy
    detection: Detection

    @property
    def discrepancy(self) -> Size:
        return self.adequacy.discrepancy

    @property
    def verdict(self) -> str | None:
        """'supported', 'rejected' or 'inconclusive'; None if the run has not converged."""
        return self.adequacy.verdict

    @property
    def converged(self) -> bool:
        return self.adequacy.converged

    @property
    def probability(self) -> float:
        return self.adequacy.probability

    @property
    def probability_mcse(self) -> float:
        return self.adequacy.probability_mcse

    @property
    def error(self) -> ErrorSize:
        return self.adequacy.error

    @property
    def sensors(self) -> pd.DataFrame:
        return self.adequacy.sensors

    @property
    def traces(self) -> pd.DataFrame:
        return self.adequacy.traces

    @property
    def flags(self) -> list[str]:
        return self.adequacy.flags

    @property
    def log10_bayes_factor(self) -> float:
        return float(self.sizes.log10_bayes_factor.iloc[1])

    log10 = log10_bayes_factor

    @property
    def log10_mcse(self) -> float:
        return float(self.sizes.log10_mcse.iloc[1])

    @property
    def detected(self) -> bool | None:
        return self.detection.detected

    @property
    def sizes(self) -> pd.DataFrame:
        return self.detection.sizes

    @property
    def experiments(self) -> pd.DataFrame:
        return self.detection.experiments

    @property
    def assumptions(self) -> pd.DataFrame:
        terms = pd.concat([self.adequacy.posterior.assumptions, self.detection.assumptions])
        return terms[~terms.index.duplicated()]

    def __repr__(self) -> str:
        return "\n".join([f"<JointFactor {self._headline}>", *self.flags])

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html.escape(line)}</p>" for line in [self._headline, *self.flags])
        assumed = self.assumptions.query("assumed").drop(columns="assumed")
        priors = assumed.rename(columns={"prior": "assumed prior"}).to_html()
        return lines + self.sensors.to_html(float_format="{:.3g}".format) + priors

    @property
    def _headline(self) -> str:
        if not self.converged:
            return f"not converged, so there is no verdict on an error of {self.discrepancy}"
        mean, lower, upper = map(self.adequacy.in_words, self.error)
        return (
            f"{self.verdict}: the error is {mean} ({lower} to {upper}), and within "
            f"{self.discrepancy} with probability {self.probability:.3f} ± "
            f"{self.probability_mcse:.3f}; log10 B of an exact model = {self.log10:.2f} ± "
            f"{self.log10_mcse:.2f}"
        )


def joint_factor(
    study: Study | PreparedStudy,
    discrepancy: float | str | None = None,
    *,
    random_seed: Seed = None,
) -> JointFactor:
    """The chance that the model's error is within a stated size, over all experiments at once.

    The error is the RMS over a trace, for the worst sensor. One that a change of the inputs can
    imitate stays invisible.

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
        With the `verdict`, its `probability`, and the `error` overall and by sensor.
        `log10_bayes_factor` says whether any error at all can be detected.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-challenge", "my-study"))
    >>> joint = tp.joint_factor(study, "10%")
    >>> joint.verdict, joint.detected
    ('supported', True)
    """
    keys = plain_study(study)
    size = keys.joint if discrepancy is None else Size.parse(discrepancy, keys.temperature_unit)
    if not size or not size.amount:
        raise InputError('state the size of error that matters, as in discrepancy="3%"')
    keys.require_noise_for(["joint"])
    inquiry = Inquiry.of(study, random_seed)
    sized = replace(inquiry.prepared, study=Study.of_fields(**vars(keys) | {"joint": size}))
    result = _joint_factor(Inquiry(sized, inquiry.seed))
    if failure := result.adequacy.failure:
        warnings.warn(f"there is no verdict, since {failure}", ConvergenceWarning, stacklevel=2)
    elif not result.detection.converged:
        message = "the Bayes factor has not converged, and is NaN; the verdict does not rest on it"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result


def answer(inquiry: Inquiry) -> "VerdictAnswer":
    joint, held_out = _joint_factor(inquiry), None
    if any(each.held_out.any() for each in inquiry.study.experiments):
        held_out = inquiry.once(calibration_of).scores.rms_model.get("held out")
    # The metrics predict from the posterior of the exact model, which the factor samples.
    metrics = metrics_of(inquiry) if inquiry.once(without_discrepancy).converged else None
    return VerdictAnswer(joint, comparison_of(inquiry), metrics, held_out)


@dataclass(frozen=True)
class VerdictAnswer(Answer):
    """`held_out` is the calibrated model's RMS error on readings that it was not fitted to."""

    joint: JointFactor
    comparison: Comparison
    metrics: Metrics | None
    held_out: float | None

    @property
    def failures(self) -> list[str]:
        failure = self.joint.adequacy.failure
        return [f"There is no verdict on the model, since {failure}."] if failure else []

    @property
    def flags(self) -> list[str]:
        return self.joint.flags

    def summary(self) -> dict[str, Any]:
        joint, metrics = self.joint, self.metrics
        summary = {
            "verdict": joint.verdict,
            "converged": joint.converged,
            "discrepancy": str(joint.discrepancy),
            "relative": joint.discrepancy.relative,
            "probability": joint.probability,
            "probability_mcse": joint.probability_mcse,
            "error": joint.error._asdict(),
            "sensors": records(joint.sensors.reset_index()),
            "traces": records(joint.traces),
            "held_out_rms": self.held_out,
            "flags": joint.flags,
            "vv20": self.comparison.summary(),
            "detected": joint.detected,
            "factor_converged": joint.detection.converged,
            "log10_bayes_factor": joint.log10_bayes_factor,
            "log10_mcse": joint.log10_mcse,
            "sizes": records(joint.sizes),
            "experiments": records(joint.experiments),
            "metrics": records(metrics.regimes) if metrics else [],
            "leave_one_out": records(metrics.experiments) if metrics else [],
            "assumptions": records(joint.assumptions.reset_index()),
        }
        return {"joint": summary}

    def files(self) -> dict[str, Any]:
        return {"vv20.nc": self.comparison.readings}


def _joint_factor(inquiry: Inquiry) -> JointFactor:
    return JointFactor(inquiry.once(stated_adequacy), detection_of(inquiry))
