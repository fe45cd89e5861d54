"""Figures of the joint factor, the pooled metrics and compliance."""

import numpy as np
from matplotlib.axes import Axes

from thermal_pymc.questions.compliance import Compliance
from thermal_pymc.questions.metrics import Metrics
from thermal_pymc.questions.verdict import JointFactor
from thermal_pymc.report.style import COLOURS, GREY, axes, line_style, series_style


def plot_joint(joint: JointFactor, *, ax: Axes | None = None) -> Axes:
    """The joint factor against the size of the rival's discrepancy, over each experiment's own."""
    ax, sizes = axes(ax), joint.sizes
    each = joint.experiments.pivot(
        index="factor", columns="experiment", values="log10_bayes_factor"
    )
    ax.plot(each.to_numpy(), color=GREY, linewidth=0.6)[0].set_label("each experiment")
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
    """Where the readings fell in their predictions. A right model follows the diagonal."""
    ax = axes(ax)
    for index, (regime, rows) in enumerate(metrics.readings.groupby("regime", sort=False)):
        ax.ecdf(rows.u, label=regime, **line_style(index))
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    ax.set(xlabel="Predicted chance of a lower reading", ylabel="Share of readings")
    ax.legend(frameon=False)
    return ax


def plot_compliance(compliance: Compliance, *, ax: Axes | None = None) -> Axes:
    """How sure it is that the failure probability is under each value."""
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
