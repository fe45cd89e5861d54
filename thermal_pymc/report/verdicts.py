"""Figures of the joint factor, the pooled metrics and compliance."""

import numpy as np
from matplotlib.axes import Axes

from thermal_pymc.questions.compliance import Compliance
from thermal_pymc.questions.metrics import Metrics
from thermal_pymc.questions.verdict import JointFactor
from thermal_pymc.report.style import COLOURS, GREY, axes, line_style, series_style


def plot_joint(joint: JointFactor, *, ax: Axes | None = None) -> Axes:
    """Draw the joint Bayes factor against the size of discrepancy that the rival is allowed.

    The sizes are a third of the stated one, that one, and three times it. Grey lines are each
    experiment's own factor, and show whether one of them decides the verdict.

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
    ax.set(xlabel="Size of the discrepancy", ylabel="log₁₀ B; positive favours the model")
    ax.margins(x=0.15, y=0.1)
    ax.legend(frameon=False)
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


def plot_compliance(compliance: Compliance, *, ax: Axes | None = None) -> Axes:
    """Draw how sure it is that the probability of exceeding the limit is under each value.

    The curve's height at the dashed line is the confidence that the requirement is met.

    Parameters
    ----------
    compliance : Compliance
        What `compliance` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The probability is on a logarithmic scale, which shows any under 10⁻¹² at that value.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> k = {"dist": "Normal", "mu": 0.06, "sigma": 0.005, "per_experiment": True}
    >>> q = {"dist": "Normal", "mu": 1000, "sigma": 30}
    >>> study = tp.Study(
    ...     model={"kind": "slab"},
    ...     inputs={"initial": 25, "q": q, "k": k, "rho_c": 4e5, "thickness": "25 mm"},
    ...     compliance={"limit": 290, "time": 1000, "requirement": 0.01},
    ... )
    >>> tp.plot_compliance(tp.compliance(study, random_seed=1)).get_xlabel()
    'Probability of exceeding the limit'
    """
    ax = axes(ax)
    ax.ecdf(np.maximum(compliance.draws, 1e-12), color=COLOURS[0])
    if compliance.requirement:
        ax.axvline(compliance.requirement, color=COLOURS[1], linestyle="--", label="requirement")
        ax.legend(frameon=False)
    ax.set(
        xscale="log",
        xlabel="Probability of exceeding the limit",
        ylabel="Confidence that it is lower",
    )
    return ax
