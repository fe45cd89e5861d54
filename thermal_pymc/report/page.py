"""The HTML report: one file, with its figures inside."""

import base64
import io
import math
from collections.abc import Callable, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from thermal_pymc.questions.inquiry import Answer, Inquiry
from thermal_pymc.report import style
from thermal_pymc.study.asked import Question
from thermal_pymc.study.describe import describe_conditions, describe_errors, describe_model
from thermal_pymc.study.prepared import PreparedStudy

MOST_FIGURES, MOST_ROWS = 12, 200


class Section(NamedTuple):
    """One answer in the report: its findings, the first of which leads, its page and its checks."""

    findings: list[str]
    html: str
    diagnostics: list[tuple[str, str]]


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html").render(values)


def section_of(question: Question, answer: Answer, inquiry: Inquiry) -> Section:
    return resolve_name(f"thermal_pymc.report.sections.{question.name}:section")(answer, inquiry)


def render_report(prepared: PreparedStudy, summary: Mapping[str, Any], answers: list[dict]) -> str:
    study = prepared.study
    assumptions = [("The model", describe_model(study)), *describe_conditions(study)[:MOST_ROWS]]
    if errors := describe_errors(study, bool(prepared.surrogates)):
        assumptions.append(("Error terms", errors))
    return render("report", **summary, answers=answers, assumptions=assumptions, text=study.text)


def picture(*panels: Callable[..., object]) -> str:
    """The panels side by side, as a data address."""
    figure = Figure(figsize=(5.6 * len(panels), 3.4), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel(ax=ax)
    return address(figure)


def address(figure: Figure, kind: str = "svg") -> str:
    style.save(figure, buffer := io.BytesIO(), format=kind, dpi=110, metadata={"Date": None})
    medium = "svg+xml" if kind == "svg" else kind
    return f"data:image/{medium};base64," + base64.b64encode(buffer.getvalue()).decode()


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("thermal_pymc.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "cell": _cell, "symbol": style.symbol}
    return environment


def _number(value: float | None, spec: str = ".2f") -> str:
    return "–" if value is None or math.isnan(value) else format(value, spec).replace("-", "−")


def _cell(row: Mapping[str, Any], key: str) -> str:
    """A table's entry, with its error if the row has one."""
    value: Any = row.get(key)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not pd.api.types.is_float(value):
        return "–" if value is None else style.symbol(value) if key == "unit" else str(value)
    if key in ("coverage", "coverage_90", "share", "beyond"):
        return _number(value, ".0%")
    names = f"{key}_mcse", f"{key}_se", key.replace("bayes_factor", "mcse")
    error = next((row[name] for name in names if name != key and name in row), None)
    if not error or not np.isfinite([value, error]).all():
        return _number(value, ".4g")
    # As many digits as the error leaves meaningful.
    digits = -math.floor(math.log10(error))
    if -3 < digits < 7:
        return " ± ".join(_number(round(x, digits), f".{max(digits, 0)}f") for x in (value, error))
    return f"{_number(value, '.4g')} ± {_number(error, '.1g')}"
