"""Figures of validation results. Each takes matplotlib axes, or makes them, and returns them."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.stats import norm, qmc

from thermal_pymc.inference.marginals import inputs_at_scores
from thermal_pymc.inference.results.convergence import scalars
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.report.style import (
    COLOURS,
    GREY,
    axes,
    grid,
    label_traces,
    literal,
    rows_of,
    series_style,
    symbol,
    with_unit,
)
from thermal_pymc.study.preparation import prepare
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study

# For each kind of factor, the columns that hold its logarithm and the error in that.
_FACTORS = {
    "point": ("log10_bayes_factor", "log10_mcse"),
    "interval": ("log10_interval_bayes_factor", "log10_interval_mcse"),
}


def plot_readings(
    study: Study | PreparedStudy, experiment: int | str = 0, *, ax: Axes | None = None
) -> Axes:
    """Draw an experiment's readings over the nominal prediction, before any calibration.

    The band holds 95 % of the temperatures that the priors and the measured inputs allow, and each
    bar 95 % of the measurement error. A trace of 100 readings or more has no bars.

    Parameters
    ----------
    study : Study
        The study, or what `prepare` made of it.
    experiment : int or str, default 0
        Its position from zero, or its name.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        With a line, a band and the readings for each sensor.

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
    >>> tp.plot_readings(study, "first").get_ylabel()
    'Temperature (°C)'
    """
    ax = axes(ax)
    prepared = prepare(study)
    study, chosen = prepared.study, prepared.study.experiment(experiment)
    model = prepared.model_of(chosen)
    # Evenly spread (Halton) draws give a steady band from few solves. `scores` is priors × draws.
    count = 2000 if study.is_closed_form else 200
    scores = norm.ppf(qmc.Halton(max(len(chosen.priors), 1), rng=0).random(count)).T
    at_scores = inputs_at_scores(model, chosen, chosen.measured, correlations=study.correlations)
    scatter = at_scores(scores[: len(chosen.priors)])
    last = chosen.readings.time.values.max()
    for index, (name, sensor) in enumerate(chosen.sensors.items()):
        style = series_style(index)
        times = _times_to_draw(model.output_times(sensor.depth), last)
        band = np.nanquantile(sensor.shown(model, scatter, times), [0.025, 0.975], axis=0)
        ax.fill_between(times, *band, color=style["color"], alpha=0.18, linewidth=0)
        ax.plot(times, prepared.nominal(chosen, name, times), color=style["color"], lw=1)
        trace = chosen.readings[chosen.readings.sensor == name]
        sparse = trace.size < 100
        bars = [sensor.error.range_95(value) for value in trace.values] if sparse else None
        size = 4 if sparse else 1
        ax.errorbar(trace.time, trace, bars, ls="", ms=size, label=literal(name), **style)
    label_traces(ax, study)
    ax.set_title(literal(chosen.name), loc="left", fontsize="medium")
    ax.legend(title="Line: prediction; band: 95 %", frameon=False, alignment="left")
    return ax


def plot_factors(
    validation: pd.DataFrame, experiment: int | str = 0, *, ax: Axes | None = None
) -> Axes:
    """Draw an experiment's Bayes factors against time, with their Monte Carlo errors.

    They are the interval factors if the study has a tolerance, and otherwise the point factors. A
    factor above the line at zero favours the prediction.

    Parameters
    ----------
    validation : pandas.DataFrame
        What `validate` returned.
    experiment : int or str, default 0
        Its position from zero, or its name.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        With a series for each sensor. The scale is linear within ±1, and logarithmic beyond.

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
    >>> validation = tp.validate(study, random_seed=1, progressbar=False)
    >>> tp.plot_factors(validation).get_ylabel()
    'log₁₀ point Bayes factor'
    """
    ax = axes(ax)
    rows = rows_of(validation, experiment)
    kind = "interval" if rows.tolerance.notna().any() else "point"
    value, error = _FACTORS[kind]
    for index, (sensor, trace) in enumerate(rows.groupby("sensor", sort=False)):
        ax.errorbar(
            trace.time, trace[value], trace[error], label=literal(sensor), **series_style(index)
        )
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set_yscale("symlog", linthresh=1)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set(
        xlabel=with_unit("Time", validation.attrs.get("time_unit", "s")),
        ylabel=f"log₁₀ {kind} Bayes factor",
    )
    ax.set_title(literal(rows.experiment.iloc[0]), loc="left", fontsize="medium")
    ax.legend(frameon=False)
    return ax


def plot_sensitivity(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw how a reading's Bayes factors change with the bias, or with the priors' width.

    Where a curve crosses zero, the verdict on that reading turns on the assumption.

    Parameters
    ----------
    table : pandas.DataFrame
        What `sensitivity` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        With the point factor, and the interval factor if the study has a tolerance.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-2005", "my-study"))
    >>> table = tp.sensitivity(study, 1, bias=[1, 2, 4], random_seed=1)
    >>> tp.plot_sensitivity(table).get_xlabel()
    'Half-width of the temperature bias (°C)'
    """
    ax = axes(ax)
    for index, (kind, (value, error)) in enumerate(_FACTORS.items()):
        if value in table:
            ax.errorbar(
                table.index,
                table[value],
                table[error],
                label=f"{kind} factor",
                **series_style(index),
            )
    ax.axhline(0, color=GREY, linewidth=0.8)
    if table.index.name == "bias":
        ax.set_xlabel(f"Half-width of the temperature bias ({_unit(table)})")
    else:
        ax.set_xlabel("Width of the priors (times the stated width)")
    ax.set_ylabel("log₁₀ Bayes factor")
    ax.legend(frameon=False)
    return ax


def plot_densities(
    idata: Result,
    var_name: str = "T",
    *,
    at: float | None = None,
    unit: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Draw the prior and the posterior of one variable.

    For the true temperature, the posterior over the prior `at` the prediction is the Bayes factor.

    Parameters
    ----------
    idata : xarray.DataTree or arviz.InferenceData
        Draws with a `prior` and a `posterior` group, as `sample` returns by default.
    var_name : str, default "T"
        The variable, or one element of it, as in "k[0]".
    at : float, optional
        The prediction, to mark with a vertical line.
    unit : str, optional
        The variable's unit, for the labels.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        With a histogram of each group, scaled as a density.

    Examples
    --------
    >>> import pymc as pm
    >>> import thermal_pymc as tp
    >>> with pm.Model() as model:
    ...     temperature = pm.Normal("T", 95, 5)
    ...     reading = pm.Normal("reading", temperature, 1, observed=93)
    >>> idata = tp.sample(model, draws=5000, random_seed=1, progressbar=False)
    >>> tp.plot_densities(idata, "T", at=95, unit="°C").get_ylabel()
    'Density (per °C)'
    """
    ax = axes(ax)
    groups = groups_of(idata)
    for group, colour, dashes in (("prior", COLOURS[1], "--"), ("posterior", COLOURS[0], "-")):
        _density(ax, _draws(groups[group], var_name), label=group, color=colour, linestyle=dashes)
    if at is not None:
        ax.axvline(at, color="black", linestyle=":", label=f"prediction, {at:.1f} {unit}")
    ax.set_xlabel(literal(f"{var_name} ({unit})" if unit else var_name))
    ax.set_ylabel(f"Density (per {unit})" if unit else "Density")
    ax.legend(frameon=False)
    return ax


def plot_comparison(
    table: pd.DataFrame, first: Result, second: Result, ax: np.ndarray | None = None
) -> np.ndarray:
    """Two runs' posteriors overlaid, with a panel for each row of their comparison `table`."""
    panels = grid(len(table), ax)
    posteriors = [groups_of(result)["posterior"] for result in (first, second)]
    for panel, label in zip(panels, table.index, strict=False):
        for posterior, colour, dashes in zip(posteriors, COLOURS, ("-", "--"), strict=False):
            method = posterior.attrs.get("method", "pm.sample")
            draws = _draws(posterior, label)
            _density(axes(panel), draws, label=method, color=colour, linestyle=dashes)
        panel.set(xlabel=literal(label), yticks=[])
        panel.locator_params(axis="x", nbins=4)
        panel.set_title(f"means differ by {abs(table.mean_z[label]):.1f} errors", fontsize="medium")
    panels[0].legend(frameon=False, fontsize="small")
    return panels


def _times_to_draw(output_times: np.ndarray | None, last: float) -> np.ndarray:
    """Times up to `last`: the model's own, if it gives output only at fixed ones."""
    if output_times is not None:
        return output_times[output_times <= last]
    # A heated face rises as √t, so the times crowd the start.
    return max(last, 0) * np.linspace(0, 1, 41) ** 2


def _draws(group: Result, label: str) -> np.ndarray:
    """The draws of a scalar variable, or of one element with a label like "k[0]"."""
    variable = label if label in group else label.partition("[")[0]
    return dict(scalars(group, [variable]))[label]


def _density(ax: Axes, draws: np.ndarray, **style: Any) -> None:
    """Draws a histogram without the furthest draws, which still count towards its scale."""
    counts, edges = np.histogram(draws, 60, tuple(np.quantile(draws, [0.0005, 0.9995])))
    ax.stairs(counts / draws.size / np.diff(edges), edges, linewidth=1.5, **style)


def _unit(table: pd.DataFrame) -> str:
    return symbol(table.attrs.get("temperature_unit", "degrees"))
