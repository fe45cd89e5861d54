"""The figure of ASME V&V 20's comparison."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.questions.comparison import Comparison
from thermal_pymc.report.style import (
    COLOURS,
    axes,
    legend,
    line_style,
    literal,
    rows_of,
    with_unit,
)

# A trace of more rows has no markers, and one of more still is kept as pixels in a vector file.
_MOST_MARKED, _MOST_AS_VECTORS = 40, 500
_BAND_OPACITIES = {2: 0.12, 1: 0.25}  # by the multiple of u_val


def plot_vv20(
    result: Comparison,
    *,
    experiment: int | str | None = None,
    sensor: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one trace's comparison error E, inside bands of ± u_val and ± 2 u_val.

    Where E leaves the bands, the model has an error that the uncertainties do not explain. The
    lines of u_num, u_input and u_D show which of them makes the bands wide.

    Parameters
    ----------
    result : Comparison
        What `vv20` returned.
    experiment : int or str, optional
        By name, or by position from zero.
    sensor : str, optional
        Of the traces that these two leave, the one with the largest |E| / u_val is drawn.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-challenge", "my-study"))
    >>> result = tp.vv20(study)
    >>> tp.plot_vv20(result, experiment="synthetic accreditation", sensor="back").get_ylabel()
    'E = S − D (°C)'
    """
    rows = _trace_of(result, experiment, sensor)
    ax, time, count = axes(ax), rows[result.axis], len(rows)
    rasterized = count > _MOST_AS_VECTORS
    marker = "o" if count <= _MOST_MARKED else None
    error_look: dict[str, Any] = {
        "color": "black",
        "linewidth": 1.0,
        "marker": marker,
        "markersize": 3.5,
    }
    ax.plot(time, rows.E, label="E", zorder=3, rasterized=rasterized, **error_look)
    for multiple, opacity in _BAND_OPACITIES.items():
        reach, label = multiple * rows.u_val, "± 2 u_val" if multiple == 2 else "± u_val"
        look: dict[str, Any] = {
            "color": COLOURS[0],
            "alpha": opacity,
            "label": label,
            "rasterized": rasterized,
        }
        if count > 1:
            ax.fill_between(time, -reach, reach, linewidth=0, **look)
        else:
            ax.vlines(time, -reach, reach, linewidth=12, **look)
    for index, term in enumerate(["u_num", "u_input", "u_D"], start=1):
        look = line_style(index, count) | {"linewidth": 1.3, "rasterized": rasterized}
        ax.plot(time, rows[term], label=term, **look)
    ax.axhline(0, color="black", linewidth=0.5, zorder=1)
    ax.set_title(literal(f"{rows.experiment.iloc[0]}: {rows.sensor.iloc[0]}"), fontsize="medium")
    ax.set_xlabel(with_unit(result.axis.capitalize(), result.time_unit))
    ax.set_ylabel(with_unit("E = S − D", result.temperature_unit))
    legend(ax)
    return ax


def _trace_of(result: Comparison, experiment: int | str | None, sensor: str | None) -> pd.DataFrame:
    traces, readings = result.worst_first, result.readings
    if experiment is not None:
        traces = traces[traces.index.isin(rows_of(result.traces, experiment).index)]
    if sensor is not None:
        if sensor not in (names := list(traces.sensor.unique())):
            raise InputError(f"there is no sensor {sensor!r}; {suggestion(sensor, names)}")
        traces = traces[traces.sensor == sensor]
    worst = traces.iloc[0]
    return readings[(readings.experiment == worst.experiment) & (readings.sensor == worst.sensor)]
