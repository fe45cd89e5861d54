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


def plot_readings(
    study: Study | PreparedStudy, experiment: int | str = 0, *, ax: Axes | None = None
) -> Axes:
    """An experiment's readings over the nominal prediction.

    The band holds 95 % of the temperatures that the priors and the measured inputs allow, and each
    bar 95 % of the measurement error.
    """
    ax = axes(ax)
    prepared = prepare(study)
    study, chosen = prepared.study, prepared.study.experiment(experiment)
    model, count = prepared.model_of(chosen), 2000 if study.is_closed_form else 200
    scores = norm.ppf(qmc.Halton(max(len(chosen.priors), 1), rng=0).random(count)).T
    scatter = inputs_at_scores(model, chosen, chosen.measured)(scores[: len(chosen.priors)])
    last = chosen.readings.time.values.max()
    for index, (name, sensor) in enumerate(chosen.sensors.items()):
        style, times = series_style(index), model.output_times(sensor.depth)
        times = max(last, 0) * np.linspace(0, 1, 41) ** 2 if times is None else times[times <= last]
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
    """An experiment's Bayes factors against time: the interval factor if there is a tolerance."""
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
    """The curve that `sensitivity` returns."""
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
    """Prior and posterior of one variable. Their ratio `at` the prediction is the Bayes factor."""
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


_FACTORS = {
    "point": ("log10_bayes_factor", "log10_mcse"),
    "interval": ("log10_interval_bayes_factor", "log10_interval_mcse"),
}


def _draws(group: Result, label: str) -> np.ndarray:
    return dict(scalars(group, [label if label in group else label.partition("[")[0]]))[label]


def _density(ax: Axes, draws: np.ndarray, **style: Any) -> None:
    counts, edges = np.histogram(draws, 60, tuple(np.quantile(draws, [0.0005, 0.9995])))
    ax.stairs(counts / draws.size / np.diff(edges), edges, linewidth=1.5, **style)


def _unit(table: pd.DataFrame) -> str:
    return symbol(table.attrs.get("temperature_unit", "degrees"))
