"""A study's readings as they were read. It needs no model, so `check` can draw it quickly."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from thermal_pymc.report import style
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.study import Study

_MOST_PANELS, _MOST_POINTS = 6, 2000


def plot_data(study: Study, *, ax: np.ndarray | None = None) -> np.ndarray:
    """A panel for each experiment. More than six share panels, in order."""
    groups = _groups(study)
    panels = style.grid(len(groups), ax, columns=3, height=3)
    for panel, group in zip(panels, groups, strict=True):
        sensors = list(dict.fromkeys(name for experiment in group for name in experiment.traces))
        lines = {}
        for sensor, trace in (pair for experiment in group for pair in experiment.traces.items()):
            if len(trace) > _MOST_POINTS:  # the extremes of each stretch, so that spikes show
                stretches = trace.observed.groupby(np.arange(len(trace)) * 1000 // len(trace))
                trace = trace.loc[np.union1d(stretches.idxmin(), stretches.idxmax())]
            look = style.line_style(sensors.index(sensor), len(trace))
            [lines[sensor]] = panel.plot(trace.time, trace.observed, **look)
        for sensor, line in lines.items():
            line.set_label(style.literal(sensor))
        style.label_traces(panel, study)
        title = group[0].name + f" and {len(group) - 1} more" * (len(group) > 1)
        panel.set_title(style.literal(title), loc="left", y=1, fontsize="medium")
        style.legend(panel)
    return panels


def _groups(study: Study) -> list[Sequence[Experiment]]:
    size = -(-len(study.experiments) // _MOST_PANELS) or 1
    return [study.experiments[i : i + size] for i in range(0, len(study.experiments), size)]


def save_data_plot(study: Study, path: Path) -> None:
    count = len(_groups(study))
    rows, columns = -(-count // 3), min(count, 3)
    # Fixed margins, since fitting them takes longer than all the rest of `check`.
    figure = style.Figure(figsize=(width := 5.6 * columns, height := 3.4 * rows))
    margins = {"left": 0.8 / width, "right": 1 - 1.3 / width, "bottom": 0.55 / height}
    spacing = margins | {"top": 1 - 0.35 / height, "hspace": 0.4, "wspace": 0.55}
    plot_data(study, ax=figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing))
    style.save(figure, path, dpi=90)
