"""The verdict on the model."""

from functools import partial

from thermal_pymc.questions.inquiry import Inquiry, records
from thermal_pymc.questions.verdict import JointFactor, VerdictAnswer
from thermal_pymc.report import verdicts
from thermal_pymc.report.page import (
    Section,
    picture,
    render,
)
from thermal_pymc.report.style import symbol
from thermal_pymc.study.measurement import Size

_OPENINGS = {
    "supported": "The experiments support the model as it stands, against an error of {}.",
    "rejected": "The experiments reject the model as it stands, in favour of an error of {}.",
    "inconclusive": "The experiments are inconclusive on whether the model errs by {}.",
    None: "There is no verdict on an error of {}.",
}


def section(answer: VerdictAnswer, inquiry: Inquiry) -> Section:
    joint, metrics, unit = answer.joint, answer.metrics, symbol(inquiry.study.temperature_unit)
    stated = joint.experiments[joint.experiments.factor == 1]
    panels = partial(verdicts.plot_joint, joint), partial(verdicts.plot_u_pooling, metrics)
    html = render(
        "joint",
        **answer.summary()["joint"],
        each=records(stated.merge(metrics.experiments, "left")),
        figure=picture(*panels),
        tolerance=_size_text(inquiry.study.tolerance or joint.discrepancy, unit),
        unit=unit,
    )
    state = "converged" if joint.converged else "not converged"
    method = f"nested importance sampling, {state}; an ESS of 400 is needed"
    return Section(_findings(joint, unit), html, [("joint factor", method)])


def _size_text(size: Size, unit: str) -> str:
    return str(size) if size.relative else f"{size} {symbol(unit)}"


def _findings(joint: JointFactor, unit: str) -> list[str]:
    third, _, triple = joint.sizes.log10_bayes_factor
    stated = joint.experiments[joint.experiments.factor == 1]
    worst = stated.loc[stated.log10_bayes_factor.idxmin()]
    findings = [
        _OPENINGS[joint.verdict].format(_size_text(joint.discrepancy, unit)),
        f"The joint log₁₀ Bayes factor is {joint.log10:+.2f} ± {joint.log10_mcse:.2f}, where "
        f"positive favours the model. It is {third:+.1f} at a third of that size and {triple:+.1f} "
        "at three times it.",
    ]
    if len(stated) > 1:
        findings.append(
            f"“{worst.experiment}” favours it least, at {worst.log10_bayes_factor:+.1f}."
        )
    return findings
