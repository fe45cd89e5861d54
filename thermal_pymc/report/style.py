"""What all figures share."""

import math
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
    """`ax`, or new axes of `size` inches, without the top and right of the frame."""
    ax = ax or new_figure(size).subplots()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def symbol(unit: str) -> str:
    """A unit as it is printed, such as "°C" for "degC" and "W/m²" for "W/m^2"."""
    return _TEMPERATURES.get(unit, unit).replace("^2", "²").replace("^3", "³").replace("*", "·")


def with_unit(name: str, unit: str, gap: str = " ") -> str:
    """A label like "k (W/m/K)", with `gap` between the name and the unit."""
    return literal(f"{name}{gap}({symbol(unit)})" if unit else name)


def axis_label(study: Study) -> str:
    """The label of the axis that the readings run along, which is time or position."""
    return with_unit(study.axis.capitalize(), study.time_unit)


def label_traces(ax: Axes, study: Study) -> None:
    """Labels both axes of a plot of the study's readings."""
    quantity = "Temperature" if study.temperature_unit in _TEMPERATURES else "Output"
    ax.set(xlabel=axis_label(study), ylabel=with_unit(quantity, study.temperature_unit))


def grid(count: int, ax: np.ndarray | None, columns: int = 4, height: float = 2.2) -> np.ndarray:
    """`count` axes in rows, made unless they are given."""
    if ax is None:
        columns = min(count, columns)
        rows = math.ceil(count / columns)
        # Panels share a width of 11 inches, but none gets over a half of it or under a quarter.
        panel_width = 11 / min(max(columns, 2), 4)
        size = (panel_width * columns, height * rows)
        ax = new_figure(size).subplots(rows, columns, squeeze=False)
    panels = np.ravel(np.array(ax))
    for panel in panels[count:]:
        panel.set_visible(False)
    return np.array([axes(panel) for panel in panels[:count]])


def new_figure(size: tuple[float, float]) -> Figure:
    # Importing pyplot is slow, and figures that go straight to a file do not need it.
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def square_grid(figure: Figure, count: int) -> np.ndarray:
    """`count` × `count` axes, close together, with margins for labels at the left and below."""
    figure.set_layout_engine("none")  # Fitting margins around 256 panels takes many seconds.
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
    """Adds a legend, beside the axes if it is too long to fit inside them."""
    _, labels = ax.get_legend_handles_labels()
    if len(labels) > 4:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize="x-small")
    else:
        ax.legend(frameon=False, fontsize="small")


def line_style(index: int, points: int = 2) -> dict[str, Any]:
    """The look of line number `index`. One with a single point needs a marker to be seen."""
    look = {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}
    if points < 2:
        look["marker"] = MARKERS[index % len(MARKERS)]
    return look


def rows_of(table: pd.DataFrame, experiment: int | str) -> pd.DataFrame:
    """One experiment's rows, by its name or its position."""
    names = list(table.experiment.unique())
    by_position: dict[int | str, str] = dict(enumerate(names))
    name = experiment if experiment in names else by_position.get(experiment)
    if name is None:
        raise InputError(f"there is no experiment {experiment!r}; {suggestion(experiment, names)}")
    return table[table.experiment == name]


def literal(text: object) -> str:
    """`text`, safe from being read as mathematics or hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def series_style(index: int) -> dict[str, Any]:
    """The colour and the marker of series number `index`."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
