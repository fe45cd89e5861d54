"""What all figures share."""

import warnings
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.study.study import Study

# Okabe and Ito's colours, told apart by the colour-blind; markers and dashes do it in print.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "os^Dv<>"
_DASHES = ["-", "--", "-.", ":"]
GREY = "#666666"
_TEMPERATURES = {"degC": "°C", "K": "K", "degF": "°F"}


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 3.8)) -> Axes:
    ax = ax or new_figure(size).subplots()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def symbol(unit: str) -> str:
    return _TEMPERATURES.get(unit, unit).replace("^2", "²").replace("^3", "³").replace("*", "·")


def with_unit(name: str, unit: str, gap: str = " ") -> str:
    return literal(f"{name}{gap}({symbol(unit)})" if unit else name)


def axis_label(study: Study) -> str:
    return with_unit(study.axis.capitalize(), study.time_unit)


def label_traces(ax: Axes, study: Study) -> None:
    quantity = "Temperature" if study.temperature_unit in _TEMPERATURES else "Output"
    ax.set(xlabel=axis_label(study), ylabel=with_unit(quantity, study.temperature_unit))


def grid(count: int, ax: np.ndarray | None, columns: int = 4, height: float = 2.2) -> np.ndarray:
    """`count` axes in rows, made unless they are given."""
    if ax is None:
        columns = min(count, columns)
        rows = -(-count // columns)
        size = (max(11 / 4, 11 / max(columns, 2)) * columns, height * rows)
        ax = new_figure(size).subplots(rows, columns, squeeze=False)
    panels = np.ravel(np.array(ax))
    for panel in panels[count:]:
        panel.set_visible(False)
    return np.array([axes(panel) for panel in panels[:count]])


def new_figure(size: tuple[float, float]) -> Figure:
    from matplotlib import pyplot  # slow, and not needed for figures that go to a file

    return pyplot.figure(figsize=size, layout="constrained")


def square_grid(figure: Figure, count: int) -> np.ndarray:
    figure.set_layout_engine("none")  # fitting margins around 256 panels takes many seconds
    edge = 1.3 / figure.get_figwidth()
    spacing = {
        "left": edge,
        "bottom": edge,
        "right": 0.99,
        "top": 0.99,
        "hspace": 0.1,
        "wspace": 0.1,
    }
    return figure.subplots(count, count, squeeze=False, gridspec_kw=spacing)


def save(figure: Figure, file: Any, **options: Any) -> None:
    # In SVG text stays text, so the browser's fonts draw what matplotlib's lack.
    with mpl.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(file, **options)


def legend(ax: Axes) -> None:
    """Beside the axes if it is long."""
    is_long = len(ax.get_legend_handles_labels()[1]) > 4
    beside: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "x-small"}
    ax.legend(frameon=False, **(beside if is_long else {"fontsize": "small"}))


def line_style(index: int, points: int = 2) -> dict[str, Any]:
    look = {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}
    return look | ({"marker": MARKERS[index % len(MARKERS)]} if points < 2 else {})


def rows_of(table: pd.DataFrame, experiment: int | str) -> pd.DataFrame:
    """One experiment's rows, by its name or its position."""
    names = list(table.experiment.unique())
    name = experiment if experiment in names else dict(enumerate(names)).get(experiment)  # type: ignore[arg-type]
    if name is None:
        raise InputError(f"there is no experiment {experiment!r}; {suggestion(experiment, names)}")
    return table[table.experiment == name]


def literal(text: object) -> str:
    """`text`, safe from being read as mathematics or hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def series_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
