"""What the readings show, in plain words."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.questions.inquiry import Inquiry, records
from thermal_pymc.questions.readings.answer import ReadingsAnswer
from thermal_pymc.report import figures
from thermal_pymc.report.page import (
    MOST_FIGURES,
    MOST_ROWS,
    Section,
    picture,
    render,
)
from thermal_pymc.report.style import symbol

_FALSE_ALARMS = 0.01  # at most this share of studies of a correct model have a reading singled out

MEANING = (
    "Each Bayes factor asks whether one specimen matched the nominal prediction. It does not ask "
    "whether the physics is right: specimens differ, so an exactly correct model often scores far "
    "below one. Do not count the factors or multiply them."
)


def section(answer: ReadingsAnswer, inquiry: Inquiry) -> Section:
    study, table, unit = inquiry.study, answer.table, symbol(inquiry.study.temperature_unit)
    densities = {
        file: picture(partial(figures.plot_densities, result, at=predicted, unit=unit))
        for (file, result), predicted in zip(
            answer.results.items(), answer.chosen.predicted, strict=True
        )
    }
    html = render(
        "validation",
        experiments=[_experiment_entry(inquiry, i, table) for i in range(len(study.experiments))],
        networks=answer.networks,
        densities=densities,
        unit=unit,
        time_unit=study.time_unit,
        meaning=MEANING,
        interval=study.tolerance is not None,
    )
    worst = f"line sampling; the largest error in log₁₀ B is {table.log10_mcse.max():.2g}"
    diagnostics = [("per-reading factors", worst)]
    diagnostics += [(entry["file"], entry["convergence"]) for entry in answer.networks]
    return Section(validation_findings(table, len(study.questions) == 1), html, diagnostics)


def _experiment_entry(inquiry: Inquiry, index: int, table: pd.DataFrame) -> dict[str, Any]:
    name = inquiry.study.experiments[index].name
    rows = table[table.experiment == name]
    panels = [partial(figures.plot_readings, inquiry.prepared, index)]
    if rows.log10_bayes_factor.count() > 1:
        panels.append(partial(figures.plot_factors, rows))
    return {
        "name": name,
        "figure": picture(*panels) if index < MOST_FIGURES else None,
        "rows": records(rows.iloc[:: -(-len(rows) // MOST_ROWS)]),
        "count": len(rows),
    }


def validation_findings(table: pd.DataFrame, each_experiment: bool = True) -> list[str]:
    """The readings as a whole, then each experiment at its largest residual."""
    unit = symbol(table.attrs["temperature_unit"])
    checked = table.dropna(subset="tail_probability")
    findings = []
    if len(checked):
        findings.append(_against_scatter(checked))
        largest = checked.residual.abs().groupby(checked.experiment, sort=False).idxmax()
        shown = largest.head(12 if each_experiment else 0)
        findings += [_specimen(checked.loc[index], unit) for index in shown]
        if each_experiment and len(largest) > 12:
            findings.append(f"The other {len(largest) - 12} experiments are in the table.")
    else:
        findings.append("No reading could be scored.")
    unscored = table[table.log10_bayes_factor.isna() & (table.time > 0)]
    for reason, rows in unscored.groupby("reason"):
        findings.append(f"No factor for {_count(len(rows), 'reading')}: {reason}.")
    return findings


def _against_scatter(checked: pd.DataFrame) -> str:
    rarest = checked.loc[checked.tail_probability.idxmin()]
    where = f"{rarest.sensor} at {rarest.time:g} s in “{rarest.experiment}”"
    chance = f"{rarest.tail_probability:.2g}" if rarest.tail_probability > 1e-12 else "under 1e-12"
    # Bonferroni's bound holds however strongly the readings are correlated.
    if rarest.tail_probability * len(checked) >= _FALSE_ALARMS:
        return (
            "Reading by reading, specimen scatter and measurement errors can explain all that were "
            f"checked ({len(checked)}). The least expected is {where}, with a tail probability of "
            f"{chance}."
        )
    return (
        "The stated specimen scatter and measurement errors cannot explain the reading of "
        f"{where}: its tail probability is {chance}. Check the sensor, the priors and the physics."
    )


def _specimen(row: pd.Series, unit: str) -> str:
    text = (
        f"“{row.experiment}” is furthest from the nominal prediction at {row.sensor}, "
        f"{row.time:g} s: {row.observed:.1f} {unit} read, {row.predicted:.1f} {unit} predicted."
    )
    if np.isfinite(row.log10_interval_bayes_factor):
        within = 1 - 1 / (1 + row.interval_odds)
        chance = (
            "under 1" if within < 0.01 else "over 99" if within > 0.99 else f"{100 * within:.0f}"
        )
        text += (
            f" The chance that its true temperature was within {row.tolerance:.3g} {unit} of the "
            f"prediction is {chance}\N{NO-BREAK SPACE}% (interval Bayes factor "
            f"{factor_text(row.log10_interval_bayes_factor)})."
        )
    elif np.isfinite(row.log10_bayes_factor):
        text += (
            f" The Bayes factor for an exact match is {factor_text(row.log10_bayes_factor)}; a "
            f"correct model scores as low {100 * row.chance_as_low:.0f} % of the time."
        )
    for kind, is_vague in (("point", row.vague), ("interval", row.interval_vague)):
        if is_vague:
            text += f" The {kind} factor exceeds one only because the prediction is vague."
    return text


def factor_text(log10: float) -> str:
    return f"{10**log10:.3g}" if abs(log10) < 3 else f"about 1e{log10:.0f}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
