"""Whether the design stays under its limit."""

from functools import partial

from thermal_pymc.questions.compliance import Compliance, ComplianceAnswer
from thermal_pymc.questions.extrapolation import in_words
from thermal_pymc.questions.inquiry import Inquiry, records
from thermal_pymc.report import verdicts
from thermal_pymc.report.page import (
    Section,
    picture,
    render,
)
from thermal_pymc.report.style import symbol

_DECISIONS = {
    "meets": "The design meets the requirement.",
    "fails": "The design does not meet the requirement.",
    "undecided": "The data cannot say whether the design meets the requirement.",
    None: "",
}


def section(answer: ComplianceAnswer, inquiry: Inquiry) -> Section:
    result, unit = answer.result, symbol(inquiry.study.temperature_unit)
    tables = {"drivers": records(result.drivers), "extrapolation": records(result.extrapolation)}
    figure = picture(partial(verdicts.plot_compliance, result))
    html = render("compliance", figures=result.figures, **tables, figure=figure, unit=unit)
    method = f"line sampling, for each of {len(result.draws)} states of knowledge"
    return Section(_findings(result, unit), html, [("compliance", method)])


def _findings(result: Compliance, unit: str) -> list[str]:
    lower, upper = result.interval
    chance = f"{result.probability:.3g}" if result.probability > 1e-15 else "too small to resolve"
    opening = (
        f"{_DECISIONS[result.verdict]} The chance of exceeding {result.limit:g} {symbol(unit)} is "
        f"{chance}"
    )
    interval = f" (90 % credible interval {lower:.2g} to {upper:.2g})" * (upper > lower)
    findings = [f"{opening}{interval}.".strip()]
    if result.flags:
        unchecked = f"The model alone gives a chance of {chance}, which is not to be relied on."
        return [*result.flags, unchecked, *result.notes, *in_words(result.extrapolation)]
    if result.confidence is not None:
        extreme = "under 1%" if result.confidence < 0.5 else "over 99%"
        sure = extreme if abs(result.confidence - 0.5) > 0.49 else f"{result.confidence:.0%}"
        findings.append(f"The confidence that it is under {result.requirement:g} is {sure}.")
    leads = result.drivers.drop_duplicates("kind").set_index("kind")["name"]
    causes = {
        "variability": "Specimens differ most through",
        "knowledge": "The interval owes most to",
    }
    findings += [f"{causes[kind]} {name}." for kind, name in leads.items()]
    return findings + result.notes + in_words(result.extrapolation)
