"""Figures of the model's error, the joint factor and the pooled metrics."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from thermal_pymc.questions.metrics import Metrics
from thermal_pymc.questions.verdict import JointFactor
from thermal_pymc.report.style import (
    COLOURS,
    GREY,
    axes,
    line_style,
    literal,
    series_style,
    with_unit,
)

_MOST_TRACES = 16


def plot_error(joint: JointFactor, *, ax: Axes | None = None) -> Axes:
    """Draw the model's error in each trace, with its 90 % interval, against the size that matters.

    Parameters
    ----------
    joint : JointFactor
        What `joint_factor` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The worst 16 traces are drawn, on a logarithmic scale.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-2005", "my-study"))
    >>> tp.plot_error(tp.joint_factor(study, "3%", random_seed=1)).get_xlabel()
    'RMS error (% of the rise)'
    """
    ax, size = axes(ax), joint.discrepancy
    worst = joint.traces.nlargest(_MOST_TRACES, "mean")
    scale, rows = 100 if size.relative else 1, np.arange(len(worst))
    ax.hlines(rows, scale * worst.lower_90, scale * worst.upper_90, color=COLOURS[0])
    ax.plot(scale * worst["mean"], rows, linestyle="", **series_style(0))
    ax.axvline(scale * size.amount, color=COLOURS[1], linestyle="--", label="the size that matters")
    labels = [literal(f"{row.experiment}: {row.sensor}") for row in worst.itertuples()]
    ax.set_yticks(rows, labels, fontsize="x-small")
    unit = "% of the rise" if size.relative else joint.adequacy.posterior.study.temperature_unit
    ax.set(xscale="log", xlabel=with_unit("RMS error", unit), ylim=(len(worst) - 0.5, -0.5))
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.legend(frameon=False, fontsize="small", loc="lower right", bbox_to_anchor=(1, 1))
    return ax


def plot_joint(joint: JointFactor, *, ax: Axes | None = None) -> Axes:
    """Draw the Bayes factor of an exact model against the size of error that its rival has.

    The sizes are a third of the stated one, that one, and three times it. Grey lines are each
    experiment's own factor, and show which of them reveals an error.

    Parameters
    ----------
    joint : JointFactor
        What `joint_factor` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The scale of log₁₀ B is linear within ±1, and logarithmic beyond.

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
    >>> joint = tp.joint_factor(study, "3%", random_seed=1)
    >>> tp.plot_joint(joint).get_xlabel()
    'Size of the discrepancy'
    """
    ax, sizes = axes(ax), joint.sizes
    # This table is sizes × experiments, so plotting it gives a line for each experiment.
    each = joint.experiments.pivot(
        index="factor", columns="experiment", values="log10_bayes_factor"
    )
    lines = ax.plot(each.to_numpy(), color=GREY, linewidth=0.6)
    lines[0].set_label("each experiment")
    ax.errorbar(
        range(3), sizes.log10_bayes_factor, sizes.log10_mcse, label="all", **series_style(0)
    )
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set_yscale("symlog", linthresh=1)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set_xticks(range(3), sizes.discrepancy)
    ax.set(xlabel="Size of the discrepancy", ylabel="log₁₀ B; negative detects an error")
    ax.margins(x=0.15, y=0.1)
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
    return ax


def plot_u_pooling(metrics: Metrics, *, ax: Axes | None = None) -> Axes:
    """Draw where the readings fell in their predictions. A right model follows the diagonal.

    A curve above the diagonal means that readings run lower than predicted. One that is steep in
    the middle means that the predictions are too wide.

    Parameters
    ----------
    metrics : Metrics
        What `validation_metrics` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        With the distribution function of the readings' `u` for each regime.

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
    >>> metrics = tp.validation_metrics(study, random_seed=1)
    >>> tp.plot_u_pooling(metrics).get_ylabel()
    'Share of readings'
    """
    ax = axes(ax)
    for index, (regime, rows) in enumerate(metrics.readings.groupby("regime", sort=False)):
        ax.ecdf(rows.u, label=regime, **line_style(index))
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    ax.set(xlabel="Predicted chance of a lower reading", ylabel="Share of readings")
    ax.legend(frameon=False)
    return ax
