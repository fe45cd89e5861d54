"""A study's readings as they were read. It needs no model, so `check` can draw it quickly."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from thermal_pymc.report import style
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.study import Study

_MOST_PANELS, _MOST_POINTS = 6, 2000


def plot_data(study: Study, *, ax: np.ndarray | None = None) -> np.ndarray:
    """Draw a study's readings as they were read, to check their units, times and sensors.

    Each experiment gets a panel. More than six share panels, in order. No model is run.

    Parameters
    ----------
    study : Study
        The study whose readings to draw.
    ax : array of matplotlib.axes.Axes, optional
        One for each panel; any others are hidden. By default, a new figure.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        The panels, each with a line for every sensor of its experiments.

    Examples
    --------
    >>> import pandas as pd
    >>> import thermal_pymc as tp
    >>> k = {"dist": "Normal", "mu": 0.06, "sigma": 0.01}
    >>> readings = pd.DataFrame({"time": [100, 200, 300], "face": [98.0, 128.0, 151.0]})
    >>> test = {"name": "first", "data": readings, "sensors": {"face": {"depth": 0}}}
    >>> study = tp.Study(
    ...     model={"kind": "slab"},
    ...     inputs={"initial": 25, "q": 1000, "k": k, "rho_c": 4e5, "thickness": "25 mm"},
    ...     experiments=[test | {"error": {"sigma": 0.5}}],
    ... )
    >>> [panel.get_title(loc="left") for panel in tp.plot_data(study)]
    ['first']
    """
    groups = _groups(study)
    panels = style.grid(len(groups), ax, columns=3, height=3)
    for panel, group in zip(panels, groups, strict=True):
        sensors = list(dict.fromkeys(name for experiment in group for name in experiment.traces))
        lines = {}
        for experiment in group:
            for sensor, trace in experiment.traces.items():
                shown = _thinned(trace)
                look = style.line_style(sensors.index(sensor), len(shown))
                [lines[sensor]] = panel.plot(shown.time, shown.observed, **look)
        # Only a sensor's last line is labelled, so that the legend names it once.
        for sensor, line in lines.items():
            line.set_label(style.literal(sensor))
        style.label_traces(panel, study)
        title = group[0].name
        if len(group) > 1:
            title += f" and {len(group) - 1} more"
        panel.set_title(style.literal(title), loc="left", y=1, fontsize="medium")
        style.legend(panel)
    return panels


def _thinned(trace: pd.DataFrame) -> pd.DataFrame:
    """A long trace cut down to the extremes of each short stretch, so that spikes still show."""
    if len(trace) <= _MOST_POINTS:
        return trace
    stretch_of_row = np.arange(len(trace)) * (_MOST_POINTS // 2) // len(trace)
    stretches = trace.observed.groupby(stretch_of_row)
    return trace.loc[np.union1d(stretches.idxmin(), stretches.idxmax())]


def _groups(study: Study) -> list[Sequence[Experiment]]:
    """The experiments that share each panel."""
    size = max(math.ceil(len(study.experiments) / _MOST_PANELS), 1)
    return [study.experiments[i : i + size] for i in range(0, len(study.experiments), size)]


def save_data_plot(study: Study, path: Path) -> None:
    """Write the figure of `plot_data` to a file, without importing pyplot."""
    count = len(_groups(study))
    rows, columns = math.ceil(count / 3), min(count, 3)
    width, height = 5.6 * columns, 3.4 * rows
    figure = style.Figure(figsize=(width, height))
    # The margins are fixed, since fitting them takes longer than all the rest of `check`.
    margins = {"left": 0.8 / width, "right": 1 - 1.3 / width, "bottom": 0.55 / height}
    spacing = margins | {"top": 1 - 0.35 / height, "hspace": 0.4, "wspace": 0.55}
    plot_data(study, ax=figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing))
    style.save(figure, path, dpi=90)
