"""ASME V&V 20's comparison, as a part of the verdict's section."""

from functools import partial

import numpy as np
import pandas as pd

from thermal_pymc.questions.comparison import Comparison
from thermal_pymc.questions.inquiry import Inquiry, records
from thermal_pymc.report.page import picture, render
from thermal_pymc.report.style import symbol
from thermal_pymc.report.vv20 import plot_vv20
from thermal_pymc.study.experiment import thinned

_MOST_DRAWN, _MOST_LISTED = 4, 12  # traces
_EVEN_ROWS = 4  # of each listed trace, beside its worst


def fragment(comparison: Comparison, inquiry: Inquiry) -> str:
    """HTML with the figures of the worst traces, a table of them all, and a table over time."""
    study, traces = inquiry.study, comparison.worst_first
    panels = [
        partial(plot_vv20, comparison, experiment=trace.experiment, sensor=trace.sensor)
        for trace in traces.head(_MOST_DRAWN).itertuples()
    ]
    listed = traces.head(_MOST_LISTED)
    return render(
        "vv20",
        figures=[picture(*panels[first : first + 2]) for first in range(0, len(panels), 2)],
        # The tables print a column named `share` as a percentage.
        traces=records(_rounded(traces, "rms_").rename(columns={"within_2u_val": "share"})),
        over_time=records(_over_time(comparison.readings, listed, study.axis)),
        drawn=len(panels),
        listed=len(listed),
        notes=comparison.notes,
        axis=study.axis,
        unit=symbol(study.temperature_unit),
        time_unit=symbol(study.time_unit),
    )


def _over_time(readings: pd.DataFrame, traces: pd.DataFrame, axis: str) -> pd.DataFrame:
    """A few rows along each of `traces`, and its worst."""
    by_trace, chosen = readings.groupby(["experiment", "sensor"], sort=False), []
    for trace in records(traces):
        rows = by_trace.get_group((trace["experiment"], trace["sensor"]))
        worst = np.flatnonzero(rows[axis] == trace[f"worst_{axis}"])
        chosen.append(rows.iloc[np.union1d(thinned(len(rows), _EVEN_ROWS), worst)])
    table = pd.concat(chosen)
    return _rounded(table.assign(E_mcse=table.S_mcse))


def _rounded(table: pd.DataFrame, prefix: str = "") -> pd.DataFrame:
    """To the third digit of the least u_val, so that a negligible term or error is shown as 0."""
    if not (least := table[f"{prefix}u_val"].min()) > 0:
        return table
    terms = [name for name in table if name.removeprefix(prefix).startswith(("S", "D", "E", "u_"))]
    return table.round(dict.fromkeys(terms, 2 - int(np.floor(np.log10(least)))))
