"""Figures of a calibration. Each takes matplotlib axes, or makes them, and returns them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from matplotlib.axes import Axes

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.simulation import new_inputs
from thermal_pymc.report import style
from thermal_pymc.report.style import COLOURS, GREY, axes, literal, with_unit
from thermal_pymc.study.wall import MATERIAL_UNITS
from thermal_pymc.tensors.graphs import NumpyFunction, vectorized

_MOST_MARKERS = 45  # More on one trace would hide the line beneath them.
_PROPERTY_DRAWS = 500


def plot_marginals(calibration: Calibration, *, ax: np.ndarray | None = None) -> np.ndarray:
    """Draw each parameter's posterior over its prior, on the prior's range.

    A posterior that looks like its prior belongs to a parameter that the readings did not inform.

    Parameters
    ----------
    calibration : Calibration
        What `calibrate` returned.
    ax : array of matplotlib.axes.Axes, optional
        At least one for each parameter; any others are hidden. By default, a new figure.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        A panel for each row of `calibration.parameters`.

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
    >>> calibration = tp.calibrate(study, random_seed=1, progressbar=False)
    >>> [panel.get_xlabel() for panel in tp.plot_marginals(calibration)]
    ['k (W/m/K)']
    """
    panels = style.grid(len(calibration.priors), ax, height=1.7)
    for panel, name in zip(panels, calibration.priors, strict=True):
        _marginal(panel, calibration, name)
        panel.set(xlabel=with_unit(name, calibration.units.get(name, "")), yticks=[])
        panel.locator_params(axis="x", nbins=3)
    panels[0].legend(frameon=False, fontsize="small")
    return panels


def plot_pairs(
    calibration: Calibration,
    var_names: Sequence[str] | None = None,
    *,
    ax: np.ndarray | None = None,
) -> np.ndarray:
    """Draw the posterior of every pair of parameters, on the priors' ranges.

    A thin, slanted cloud means that the readings fix a combination of the two better than either.

    Parameters
    ----------
    calibration : Calibration
        What `calibrate` returned.
    var_names : sequence of str, optional
        The parameters to show. By default, every row of `calibration.parameters`.
    ax : array of matplotlib.axes.Axes, optional
        A square array with a row and a column for each parameter. By default, a new figure.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        Parameters × parameters. The diagonal has the marginals, and the panels above it are hidden.

    Raises
    ------
    InputError
        If a name is not one of the parameters.

    Examples
    --------
    >>> import pandas as pd
    >>> import thermal_pymc as tp
    >>> k = {"dist": "Normal", "mu": 0.06, "sigma": 0.01}
    >>> rho_c = {"dist": "Normal", "mu": 4e5, "sigma": 3e4}
    >>> readings = pd.DataFrame({"time": [100, 200, 300], "face": [98.0, 128.0, 151.0]})
    >>> test = {"name": "first", "data": readings, "sensors": {"face": {"depth": 0}}}
    >>> study = tp.Study(
    ...     model={"kind": "slab"},
    ...     inputs={"initial": 25, "q": 1000, "k": k, "rho_c": rho_c, "thickness": "25 mm"},
    ...     experiments=[test | {"error": {"sigma": 0.5}}],
    ... )
    >>> calibration = tp.calibrate(study, random_seed=1, progressbar=False)
    >>> tp.plot_pairs(calibration, ["k", "rho_c"]).shape
    (2, 2)
    """
    names = list(var_names or calibration.priors)
    if unknown := [name for name in names if name not in calibration.priors]:
        raise InputError(
            f"no parameter {unknown[0]!r}; {suggestion(unknown[0], calibration.priors)}"
        )
    if ax is None:
        side = max(0.8 * len(names), 5)
        ax = style.square_grid(style.new_figure((side, side)), len(names))
    draws, spans = calibration.thinned(600), {name: _span(calibration, name) for name in names}
    labels = {name: with_unit(name, calibration.units.get(name, ""), "\n") for name in names}
    for (row, column), panel in np.ndenumerate(ax):
        x, y = names[column], names[row]
        if column > row:
            panel.set_visible(False)
            continue
        if row == column:
            _marginal(panel, calibration, x)
        else:
            panel.plot(
                draws[x], draws[y], ".", ms=1.5, alpha=0.35, color=COLOURS[0], rasterized=True
            )
            panel.set(xlim=spans[x], ylim=spans[y])
        panel.set(xticks=[], yticks=[])
        if row == len(names) - 1:
            panel.set_xticks(spans[x], [f"{end:.3g}" for end in spans[x]], rotation=90, fontsize=6)
            # Turning the labels inwards keeps them clear of the next panel's.
            low_label, high_label = panel.get_xticklabels()
            low_label.set_ha("left")
            high_label.set_ha("right")
            panel.set_xlabel(labels[x], rotation=45, ha="right", fontsize=8)
        if column == 0 and row:
            panel.set_ylabel(labels[y], rotation=0, ha="right", fontsize=8)
    return ax


def plot_bands(
    calibration: Calibration, experiment: int | str = 0, *, ax: Axes | None = None
) -> Axes:
    """Draw an experiment's readings over the calibrated model and the predictive band.

    The line is the model alone. The band includes every error, so it need not be centred on the
    line. Fitted readings are dots and held-out ones are crosses; a long trace shows only some.

    Parameters
    ----------
    calibration : Calibration
        What `calibrate` returned.
    experiment : int or str, default 0
        Its position from zero, or its name.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        With a line and a band for each sensor.

    Raises
    ------
    InputError
        If there is no such experiment.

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
    >>> calibration = tp.calibrate(study, random_seed=1, progressbar=False)
    >>> tp.plot_bands(calibration, "first").get_ylabel()
    'Temperature (°C)'
    """
    ax, rows = axes(ax), style.rows_of(calibration.bands, experiment)
    for index, (sensor, trace) in enumerate(rows.groupby("sensor", sort=False)):
        look = style.line_style(index, len(trace))
        ax.fill_between(
            trace[calibration.study.axis],
            trace.lower,
            trace.upper,
            color=look["color"],
            alpha=0.25,
            lw=0,
        )
        ax.plot(
            trace[calibration.study.axis],
            trace.simulator,
            label=literal(sensor),
            linewidth=1,
            **look,
        )
        stride = len(trace) // _MOST_MARKERS + 1
        for is_held, part in trace.iloc[::stride].groupby("held_out"):
            ax.plot(
                part[calibration.study.axis],
                part.observed,
                "x" if is_held else ".",
                ms=4,
                color=look["color"],
            )
    style.label_traces(ax, calibration.study)
    key = f"band: {calibration.level:.0%}"
    if rows.held_out.any():
        key += "; ×: held out"
    ax.set_title(f"{literal(rows.experiment.iloc[0])} ({key})", loc="left", fontsize="medium")
    style.legend(ax)
    return ax


def plot_discrepancy(
    calibration: Calibration, experiment: int | str = 0, *, ax: Axes | None = None
) -> Axes:
    """Draw each of an experiment's readings less the calibrated model.

    Noise scatters about zero. An offset or a trend is error that the calibration has not removed.

    Parameters
    ----------
    calibration : Calibration
        What `calibrate` returned.
    experiment : int or str, default 0
        Its position from zero, or its name.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        With a line for each sensor.

    Raises
    ------
    InputError
        If there is no such experiment.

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
    >>> calibration = tp.calibrate(study, random_seed=1, progressbar=False)
    >>> tp.plot_discrepancy(calibration).get_ylabel()
    'Reading − model (°C)'
    """
    ax, rows = axes(ax), style.rows_of(calibration.bands, experiment)
    for index, (sensor, trace) in enumerate(rows.groupby("sensor", sort=False)):
        look = style.line_style(index, len(trace))
        ax.plot(
            trace[calibration.study.axis],
            trace.discrepancy,
            label=literal(sensor),
            linewidth=1,
            **look,
        )
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set_xlabel(style.axis_label(calibration.study))
    ax.set_ylabel(with_unit("Reading − model", calibration.study.temperature_unit))
    ax.set_title(literal(rows.experiment.iloc[0]), loc="left", fontsize="medium")
    style.legend(ax)
    return ax


def plot_property(
    calibration: Calibration, name: str = "k", layer: int = 1, *, ax: Axes | None = None
) -> Axes:
    """Draw a new specimen's property against temperature, with any material tests of it.

    The temperatures span those of the readings and the tests. The 90 % band includes the scatter
    between specimens as well as the doubt in the parameters.

    Parameters
    ----------
    calibration : Calibration
        What `calibrate` returned.
    name : str, default "k"
        The property: "k" or "rho_c" for a wall, and otherwise one of the model's inputs.
    layer : int, default 1
        Which layer of a wall, counted from one at the front.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        With the median, the band and a dot for each material test.

    Raises
    ------
    InputError
        If the model has no such property or layer.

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
    >>> calibration = tp.calibrate(study, random_seed=1, progressbar=False)
    >>> tp.plot_property(calibration, "k").get_ylabel()
    'k (W/m/K)'
    """
    ax, study = axes(ax), calibration.study
    tests = [each for each in study.materials if (each.name, each.layer) == (name, layer - 1)]
    measured = [experiment.readings.values for experiment in study.experiments]
    seen = np.concatenate([*measured, *(each.temperatures for each in tests)])
    temperatures = np.linspace(seen.min(), seen.max(), 60)
    values = _property_draws(calibration, name, layer - 1, temperatures)
    lower, median, upper = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
    ax.fill_between(temperatures, lower, upper, color=COLOURS[0], alpha=0.25, lw=0, label="90 %")
    ax.plot(temperatures, median, color=COLOURS[0], label="median")
    for each in tests:
        ax.plot(each.temperatures, each.values, "o", ms=3, color=COLOURS[1], label="material tests")
    ax.set_xlabel(with_unit("Temperature", calibration.study.temperature_unit))
    ax.set_ylabel(with_unit(name, MATERIAL_UNITS.get(name, "")))
    ax.legend(frameon=False)
    return ax


def _property_draws(
    calibration: Calibration, name: str, layer: int, temperatures: np.ndarray
) -> np.ndarray:
    """Draws × temperatures of a new specimen's property. Here `layer` counts from zero."""
    campaign = calibration.campaign
    typical = campaign.study.conditions[0]
    specimen = replace(typical, own=frozenset(campaign.own(typical)))
    draws = calibration.thinned(_PROPERTY_DRAWS)
    inputs = new_inputs(campaign, specimen, draws, np.random.default_rng(0))

    # The model gives the property as a graph of scalars, which is then run on all draws at once.
    scalars = {key: pt.dscalar() for key in inputs}
    vectors = {scalar: pt.dvector() for scalar in scalars.values()}
    of_one_draw = campaign.prepared.model_of(typical).material(name, layer, scalars, temperatures)
    function = NumpyFunction(list(vectors.values()), vectorized([of_one_draw], vectors))
    # A known input is one number, which resizing repeats for every draw.
    [values] = function(*(np.resize(value, _PROPERTY_DRAWS) for value in inputs.values()))
    return values


def _span(calibration: Calibration, name: str) -> np.ndarray:
    """The prior's range, widened to take in the posterior."""
    ends = calibration.priors[name].at_scores(np.array([-3.0, 3.0]))
    lower, upper = np.quantile(calibration.posterior[name], [0.002, 0.998])
    return np.array([min(ends[0], lower), max(ends[1], upper)])


def _marginal(ax: Axes, calibration: Calibration, name: str) -> None:
    """Draws one parameter's histogram and its prior's density, scaled to fit the histogram."""
    prior, span = calibration.priors[name], _span(calibration, name)
    draws = pd.Series(calibration.posterior[name].values.ravel())
    heights, edges = np.histogram(draws, 25, tuple(draws.quantile([0.002, 0.998])), density=True)
    ax.stairs(
        heights, edges, fill=True, color=COLOURS[0], edgecolor=COLOURS[0], lw=1, label="posterior"
    )
    x = np.linspace(span[0], span[1], 100)
    density = prior.uncut.pdf(x) / prior.share_within(prior.lower, prior.upper)
    ax.plot(x, density, color=COLOURS[1], linestyle="--", linewidth=1, label="prior")
    ax.set(xlim=span, ylim=(0, 1.15 * heights.max()))
