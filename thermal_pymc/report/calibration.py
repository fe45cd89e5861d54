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


def plot_marginals(calibration: Calibration, *, ax: np.ndarray | None = None) -> np.ndarray:
    """Each parameter's posterior over its prior, on the prior's range."""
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
    """Every pair of parameters, on the priors' ranges. `ax` is a square array of axes."""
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
            panel.get_xticklabels()[0].set_ha("left"), panel.get_xticklabels()[1].set_ha("right")
            panel.set_xlabel(labels[x], rotation=45, ha="right", fontsize=8)
        if column == 0 and row:
            panel.set_ylabel(labels[y], rotation=0, ha="right", fontsize=8)
    return ax


def plot_bands(
    calibration: Calibration, experiment: int | str = 0, *, ax: Axes | None = None
) -> Axes:
    """Readings over the predictive band and the calibrated model. Held-out readings are crosses."""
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
        for is_held, part in trace.iloc[:: len(trace) // 45 + 1].groupby("held_out"):
            ax.plot(
                part[calibration.study.axis],
                part.observed,
                "x" if is_held else ".",
                ms=4,
                color=look["color"],
            )
    style.label_traces(ax, calibration.study)
    key = f"band: {calibration.level:.0%}" + "; ×: held out" * bool(rows.held_out.any())
    ax.set_title(f"{literal(rows.experiment.iloc[0])} ({key})", loc="left", fontsize="medium")
    style.legend(ax)
    return ax


def plot_discrepancy(
    calibration: Calibration, experiment: int | str = 0, *, ax: Axes | None = None
) -> Axes:
    """Each reading less the calibrated model."""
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
    """A new specimen's property against temperature, with its 90 % band and any material tests."""
    ax, campaign, draws = axes(ax), calibration.campaign, calibration.thinned(500)
    study, typical = campaign.study, campaign.study.conditions[0]
    tests = [each for each in study.materials if (each.name, each.layer) == (name, layer - 1)]
    seen = np.concatenate(
        [*(e.readings.values for e in study.experiments), *(t.temperatures for t in tests)]
    )
    temperatures = np.linspace(seen.min(), seen.max(), 60)
    specimen = replace(typical, own=frozenset(campaign.own(typical)))
    inputs = new_inputs(campaign, specimen, draws, np.random.default_rng(0))
    one = {key: pt.dscalar() for key in inputs}
    many = {symbol: pt.dvector() for symbol in one.values()}
    graph = vectorized(
        [campaign.prepared.model_of(typical).material(name, layer - 1, one, temperatures)], many
    )
    [values] = NumpyFunction(list(many.values()), graph)(
        *(np.resize(v, 500) for v in inputs.values())
    )
    lower, median, upper = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
    ax.fill_between(temperatures, lower, upper, color=COLOURS[0], alpha=0.25, lw=0, label="90 %")
    ax.plot(temperatures, median, color=COLOURS[0], label="median")
    for each in tests:
        ax.plot(each.temperatures, each.values, "o", ms=3, color=COLOURS[1], label="material tests")
    ax.set_xlabel(with_unit("Temperature", calibration.study.temperature_unit))
    ax.set_ylabel(with_unit(name, MATERIAL_UNITS.get(name, "")))
    ax.legend(frameon=False)
    return ax


def _span(calibration: Calibration, name: str) -> np.ndarray:
    """The prior's range, widened to take in the posterior."""
    ends = calibration.priors[name].at_scores(np.array([-3.0, 3.0]))
    lower, upper = np.quantile(calibration.posterior[name], [0.002, 0.998])
    return np.array([min(ends[0], lower), max(ends[1], upper)])


def _marginal(ax: Axes, calibration: Calibration, name: str) -> None:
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
