"""The HTML report: one file, with its figures inside."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jinja2
import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from thermal_pymc.reporting import figures
from thermal_pymc.reporting.findings import MEANING
from thermal_pymc.reporting.style import UNIT_SYMBOLS
from thermal_pymc.results.stack import Result
from thermal_pymc.study.describe import describe_experiment
from thermal_pymc.study.study import Study

_MOST_FIGURES = 12
_MOST_ROWS = 200  # for each experiment


def render_report(
    study: Study, summary: Mapping[str, Any], validation: pd.DataFrame, runs: Mapping[str, Result]
) -> str:
    """`runs` holds the result of each entry of `summary["networks"]`, by file name."""
    unit = UNIT_SYMBOLS[study.temperature_unit]
    experiments = []
    for index, experiment in enumerate(study.experiments):
        rows = validation[validation.experiment == experiment.name]
        panels = [partial(figures.plot_readings, study, index)]
        if rows.log10_bayes_factor.count() > 1:
            panels.append(partial(figures.plot_factors, rows))
        experiments.append(
            {
                "name": experiment.name,
                "source": experiment.source,
                "figure": _picture(*panels) if index < _MOST_FIGURES else None,
                "rows": rows.iloc[:: -(-len(rows) // _MOST_ROWS)].to_dict("records"),
                "count": len(rows),
                "assumptions": describe_experiment(study, experiment),
            }
        )
    densities = {
        entry["file"]: _picture(
            partial(figures.plot_densities, runs[entry["file"]], at=entry["predicted"], unit=unit)
        )
        for entry in summary["networks"]
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("thermal_pymc.reporting", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    return environment.get_template("report.html").render(
        summary,
        experiments=experiments,
        densities=densities,
        unit=unit,
        meaning=MEANING,
        interval=study.tolerance is not None,
    )


def _number(value: float | None, spec: str = ".2f") -> str:
    return "–" if value is None or math.isnan(value) else format(value, spec).replace("-", "−")


def _picture(*panels: Callable[..., object]) -> str:
    """The panels side by side, as an SVG data address."""
    figure = Figure(figsize=(5.4 * len(panels), 3.4), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel(ax=ax)
    buffer = io.BytesIO()
    # Text stays text, so the browser's fonts draw what matplotlib's lack.
    with mpl.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
