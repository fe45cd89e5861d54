"""The verdict on the model."""

from functools import partial
from typing import Any

import pandas as pd

from thermal_pymc.questions.adequacy.result import SURE
from thermal_pymc.questions.inquiry import Inquiry, records
from thermal_pymc.questions.verdict import JointFactor, VerdictAnswer
from thermal_pymc.report import verdicts
from thermal_pymc.report.page import (
    Section,
    picture,
    render,
)
from thermal_pymc.report.sections.vv20 import fragment
from thermal_pymc.report.style import symbol
from thermal_pymc.study.measurement import Size

_OPENINGS = {
    "supported": "The experiments support the model: its error is within {size}, with a "
    "probability of {probability}.",
    "rejected": "The experiments reject the model: its error is within {size} with a probability "
    "of {probability}.",
    "inconclusive": "The experiments are inconclusive: the model's error is within {size} with a "
    "probability of {probability}.",
    None: "There is no verdict on an error of {size}.",
}
_DETECTIONS = {
    True: "An error can be detected, which does not mean that it matters",
    False: "No error can be detected",
    None: "It is unclear whether any error can be detected",
}


def section(answer: VerdictAnswer, inquiry: Inquiry) -> Section:
    joint, metrics, unit = answer.joint, answer.metrics, symbol(inquiry.study.temperature_unit)
    stated = joint.experiments[joint.experiments.factor == 1]
    panels = [partial(verdicts.plot_joint, joint)] * joint.detection.converged
    panels += [partial(verdicts.plot_u_pooling, metrics)] if metrics else []
    html = render(
        "joint",
        **answer.summary()["joint"],
        errors=_in_percent(joint.sensors.reset_index(), joint.discrepancy),
        error_figure=picture(partial(verdicts.plot_error, joint)),
        comparison=fragment(answer.comparison, inquiry),
        each=records(stated.merge(metrics.experiments, "left") if metrics else stated),
        figure=picture(*panels) if panels else None,
        tolerance=_size_text(inquiry.study.tolerance or joint.discrepancy, unit),
        unit=unit,
    )
    sampled = joint.adequacy.posterior.posterior.attrs
    state = "converged" if joint.detection.converged else "not converged"
    diagnostics = [
        ("verdict", f"{sampled['method']}, {sampled['convergence']}"),
        ("joint factor", f"nested importance sampling, {state}; an ESS of 400 is needed"),
    ]
    return Section(_findings(answer, unit), html, diagnostics)


def _in_percent(errors: pd.DataFrame, size: Size) -> list[dict[str, Any]]:
    own = ["mean", "lower_90", "upper_90"]
    scaled = errors.assign(**errors[own] * (100 if size.relative else 1))
    return records(scaled.assign(percent=100 * errors.share))


def _size_text(size: Size, unit: str) -> str:
    return str(size) if size.relative else f"{size} {unit}"


def _findings(answer: VerdictAnswer, unit: str) -> list[str]:
    joint = answer.joint
    size = joint.discrepancy
    opening = _OPENINGS[joint.verdict].format(
        size=_size_text(size, unit), probability=_probability(joint)
    )
    if joint.verdict == "inconclusive" and joint.probability >= SURE:
        opening += " That leaves out readings which the model's outputs do not reach."
    if answer.held_out is not None:
        opening += f" It misses the held-out readings by {answer.held_out:.3g} {unit} RMS."
    scale, terms = (100, "% of the rise") if size.relative else (1, unit)
    mean, lower, upper = (scale * value for value in joint.error)
    worst = joint.sensors.iloc[0]
    return [
        opening,
        f"The error is {mean:.3g} {terms} RMS (90 % interval {lower:.3g} to {upper:.3g}), and is "
        f"worst for “{worst.name}” in “{worst.experiment}”.",
        "An error that a change of the inputs can imitate stays invisible to this verdict.",
        _detection(joint),
        *joint.flags,
    ]


def _probability(joint: JointFactor) -> str:
    if not 0.01 <= joint.probability <= 0.99:
        return "over 99 %" if joint.probability > 0.5 else "under 1 %"
    return f"{100 * joint.probability:.1f} ± {100 * joint.probability_mcse:.1f} %"


def _detection(joint: JointFactor) -> str:
    if not joint.detection.converged:
        return "The Bayes factor of an exact model has not converged, and is not given."
    return (
        f"{_DETECTIONS[joint.detected]}: the log₁₀ Bayes factor of an exact model is "
        f"{joint.log10:+.2f} ± {joint.log10_mcse:.2f}."
    )
