"""A study's readings as they were read. It needs no model, so `check` can draw it quickly."""

from pathlib import Path

import numpy as np

from thermal_pymc.reporting import style
from thermal_pymc.study.study import Study

_MOST_EXPERIMENTS, _MOST_POINTS = 24, 2000


def plot_data(study: Study, *, ax: np.ndarray | None = None) -> np.ndarray:
    """A panel for each of the first 24 experiments."""
    experiments = study.experiments[:_MOST_EXPERIMENTS]
    panels = style.grid(len(experiments), ax, columns=3, height=3)
    for panel, experiment in zip(panels, experiments, strict=True):
        for index, (sensor, trace) in enumerate(experiment.traces.items()):
            if len(trace) > _MOST_POINTS:  # the extremes of each stretch, so that spikes show
                stretches = trace.observed.groupby(np.arange(len(trace)) * 1000 // len(trace))
                trace = trace.loc[np.union1d(stretches.idxmin(), stretches.idxmax())]
            look = style.line_style(index, len(trace))
            panel.plot(trace.time, trace.observed, label=style.literal(sensor), **look)
        style.label_traces(panel, study.temperature_unit, study.time_unit)
        panel.set_title(style.literal(experiment.name), loc="left", fontsize="medium")
        style.legend(panel)
    return panels


def save_data_plot(study: Study, path: Path) -> None:
    count = min(len(study.experiments), _MOST_EXPERIMENTS)
    rows, columns = -(-count // 3), min(count, 3)
    # Fixed margins, since fitting them takes longer than all the rest of `check`.
    figure = style.Figure(figsize=(width := 5.6 * columns, height := 3.4 * rows))
    margins = {"left": 0.8 / width, "right": 1 - 1.3 / width, "bottom": 0.55 / height}
    spacing = margins | {"top": 1 - 0.35 / height, "hspace": 0.4, "wspace": 0.55}
    plot_data(study, ax=figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing))
    style.save(figure, path, dpi=90)
