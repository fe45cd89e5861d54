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
    """What one standard deviation of each leading component adds to `sensor`'s trace.

    Parameters
    ----------
    surrogate : Surrogate
        Up to five of its components are drawn.
    sensor : str, optional
        By default, the first.
    unit, time_unit : str
        For the axes' labels. Nothing is converted.
    ax : Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> import thermal_pymc as tp
    >>> inputs = tp.make_design({"rate": (0.01, 0.04)}, 16)
    >>> outputs = 100 * np.exp(-np.outer(inputs.rate, np.arange(5, 55, 5)))
    >>> surrogate = tp.fit_surrogate(inputs, outputs, progressbar=False)
    >>> tp.plot_directions(surrogate, unit="K").get_ylabel()
    'Change in output (K)'
    """
    ax, layout = axes(ax), surrogate.layout
    sensor = sensor or next(iter(layout.traces))
    times = layout.times(sensor)
    leading = surrogate.basis[: min(surrogate.components, 5), layout.traces[sensor]]
    for index, direction in enumerate(leading):
        ax.plot(times, direction, label=f"component {index + 1}", **line_style(index, len(times)))
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set(xlabel=with_unit("Time", time_unit), ylabel=with_unit("Change in output", unit))
    ax.set_title(literal(sensor), loc="left", fontsize="medium")
    ax.legend(frameon=False)
    return ax


def plot_component_errors(surrogate: Surrogate, *, ax: Axes | None = None) -> Axes:
    """The error on held-out runs against the number of components.

    One curve is for runs rebuilt from their own scores, and the other for predicted scores. Where
    the second levels off above the first, more runs would help and more components would not.

    Parameters
    ----------
    surrogate : Surrogate
        The fitted surrogate.
    ax : Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> import thermal_pymc as tp
    >>> inputs = tp.make_design({"rate": (0.01, 0.04)}, 16)
    >>> outputs = 100 * np.exp(-np.outer(inputs.rate, np.arange(5, 55, 5)))
    >>> surrogate = tp.fit_surrogate(inputs, outputs, progressbar=False)
    >>> tp.plot_component_errors(surrogate).get_xlabel()
    'Components'
    """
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
