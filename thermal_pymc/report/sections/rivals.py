"""Each rival's factor, and its own answers."""

import pandas as pd

from thermal_pymc.questions.inquiry import Inquiry, records
from thermal_pymc.questions.rivals import RivalsAnswer
from thermal_pymc.report.page import (
    Section,
    render,
    section_of,
)


def section(answer: RivalsAnswer, inquiry: Inquiry) -> Section:
    findings, html, diagnostics = [], render("rivals", rows=records(answer.table)), []
    for index, (rival, answers) in enumerate(zip(inquiry.rivals, answer.answers, strict=True)):
        findings.append(_finding(answer.table.iloc[index]))
        label = f"With “{rival.study.title}”: "
        for question, own in answers.items():
            part = section_of(question, own, rival)
            findings.append(label + " ".join(dict.fromkeys([*part.findings[:2], *own.flags])))
            diagnostics += [(label + name, line) for name, line in part.diagnostics]
            html += part.html.replace("<h2>", render("label", label=label), 1)
    return Section(findings, html, diagnostics)


def _finding(row: pd.Series) -> str:
    strength = abs(row.log10_bayes_factor)
    rival, own = f"“{row.rival}”", "the study's model"
    better, worse = (rival, own) if row.log10_bayes_factor > 0 else (own, rival)
    verb = "barely distinguish" if strength < 0.5 else "favour"
    return (
        f"The data {verb} {better} {'from' if strength < 0.5 else 'over'} {worse}: log₁₀ Bayes "
        f"factor {strength:.2f} ± {row.log10_mcse:.2f}."
    )
