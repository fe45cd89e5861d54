"""Figures of a surrogate's principal components."""

import numpy as np
from matplotlib.axes import Axes

from thermal_pymc.models.surrogates.surrogate import Surrogate
from thermal_pymc.report.style import GREY, axes, line_style, literal, series_style, with_unit


def plot_directions(
    surrogate: Surrogate,
    sensor: str | None = None,
    *,
    unit: str = "",
    time_unit: str = "",
    ax: Axes | None = None,
) -> Axes:
    """What one standard deviation of each leading component adds to `sensor`'s trace."""
    ax, layout = axes(ax), surrogate.layout
    sensor = sensor or next(iter(layout.traces))
    times = layout.times(sensor)
    for index, direction in enumerate(
        surrogate.basis[: min(surrogate.components, 5), layout.traces[sensor]]
    ):
        ax.plot(times, direction, label=f"component {index + 1}", **line_style(index, len(times)))
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set(xlabel=with_unit("Time", time_unit), ylabel=with_unit("Change in output", unit))
    ax.set_title(literal(sensor), loc="left", fontsize="medium")
    ax.legend(frameon=False)
    return ax


def plot_component_errors(surrogate: Surrogate, *, ax: Axes | None = None) -> Axes:
    """The error on held-out runs against the number of components."""
    ax = axes(ax)
    curves = {"reconstruction_curve": "rebuilt from them", "prediction_curve": "predicted"}
    for index, (name, label) in enumerate(curves.items()):
        errors = 100 * np.maximum(surrogate.arrays[name], 1e-8)
        ax.semilogy(errors, label=label, markersize=4, **series_style(index))
    ax.axvline(surrogate.components, color=GREY, linestyle=":", label="number kept")
    ax.set(xlabel="Components", ylabel="Held-out RMS error (% of the runs' spread)")
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)
    return ax
