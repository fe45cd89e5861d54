"""Whether the design stays within its limits."""

from functools import partial

import numpy as np

from thermal_pymc.questions.compliance import Compliance, ComplianceAnswer
from thermal_pymc.questions.extrapolation import in_words
from thermal_pymc.questions.inquiry import Inquiry, records
from thermal_pymc.report.compliance import plot_compliance, plot_limit
from thermal_pymc.report.page import Section, picture, render
from thermal_pymc.report.style import symbol

_DECISIONS = {
    "meets": "The design meets the requirement.",
    "fails": "The design does not meet the requirement.",
    "undecided": "The data cannot say whether the design meets the requirement.",
    None: "",
}


def section(answer: ComplianceAnswer, inquiry: Inquiry) -> Section:
    result = answer.result
    tables = {"drivers": records(result.drivers), "extrapolation": records(result.extrapolation)}
    modes = [
        row | {"passes": row["passes"].replace("_", " "), "where": _where(result, **row)}
        for row in records(result.modes)
    ]
    html = render(
        "compliance",
        figures=result.figures,
        peak=_peak(result),
        modes=modes,
        **tables,
        figure=picture(partial(plot_limit, result), partial(plot_compliance, result)),
        unit=symbol(result.temperature_unit),
    )
    method = "importance sampling about every mode of failure"
    if len(result.draws) > 1:
        method += f", and a probability in each of {len(result.draws)} states of knowledge"
    return Section(_findings(result), html, [("compliance", method)])


def _findings(result: Compliance) -> list[str]:
    lower, upper = result.interval
    chance = f"{result.probability:.3g}" if result.probability > 1e-15 else "too small to resolve"
    qualifications = result.notes + in_words(result.extrapolation)
    if result.flags:
        unchecked = f"The model alone gives a chance of {chance}, which is not to be relied on."
        return [*result.flags, unchecked, f"By the model alone, {_peak(result)}.", *qualifications]
    opening = f"{_DECISIONS[result.verdict]} The chance of {_passing(result)} is {chance}"
    interval = f" (90 % credible interval {lower:.2g} to {upper:.2g})" * (upper > max(lower, 1e-15))
    findings = [f"{opening}{interval}.".strip()]
    if result.confidence is not None and len(result.draws) > 1:
        extreme = "under 1%" if result.confidence < 0.5 else "over 99%"
        sure = extreme if abs(result.confidence - 0.5) > 0.49 else f"{result.confidence:.0%}"
        findings.append(f"The confidence that it is under {result.requirement:g} is {sure}.")
    elif result.confidence is not None:
        findings.append(f"The requirement is {result.requirement:g}, and no input is unknown.")
    peak = _peak(result)
    findings.append(f"{peak[0].upper()}{peak[1:]}.")
    leads = result.drivers.drop_duplicates("kind").set_index("kind")["name"]
    causes = {
        "variability": "Specimens differ most through",
        "knowledge": "The interval owes most to",
    }
    findings += [f"{causes[kind]} {name}." for kind, name in leads.items()]
    return findings + qualifications


def _passing(result: Compliance) -> str:
    limits = {"exceeding": result.limit, "falling below": result.lower_limit}
    unit = symbol(result.temperature_unit)
    return " or ".join(f"{verb} {at:g} {unit}" for verb, at in limits.items() if np.isfinite(at))


def _peak(result: Compliance) -> str:
    """A clause with the peak, its place and time, and the margin."""
    unit, is_upper = symbol(result.temperature_unit), result.nearest_limit == "limit"

    def degrees(value: float, ends: tuple[float, float]) -> str:
        interval = f" (90 %: {ends[0]:.1f} to {ends[1]:.1f})" * (ends[1] - ends[0] >= 0.05)
        return f"{value:.1f} {unit}{interval}"

    return (
        f"the {'peak' if is_upper else 'lowest temperature'} is "
        f"{degrees(result.peak, result.peak_interval)}, "
        f"{_where(result, result.peak_time, result.peak_place)}, which leaves a margin of "
        f"{degrees(result.margin, result.margin_interval)}"
    )


def _where(result: Compliance, time: float | None, place: float | str, **_: object) -> str:
    if time is None:
        return f"at position {place:.4g} {result.time_unit}".strip()
    spot = f"at {place}" if isinstance(place, str) else f"at a depth of {1000 * place:.3g} mm"
    return f"{spot} and {time:.6g} {result.time_unit}".strip()
