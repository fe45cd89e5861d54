"""Figures of compliance: the temperature against its limits, and the chance of passing them."""

import numpy as np
from matplotlib.axes import Axes

from thermal_pymc.questions.compliance import Compliance
from thermal_pymc.report.style import COLOURS, GREY, axes, with_unit

# A peak that stays above half its height for less than this share of the plot gets a closer view.
_NARROW = 0.01


def plot_limit(compliance: Compliance, *, ax: Axes | None = None) -> Axes:
    """Draw the temperature against the limit, with a band that holds 90 % of specimens.

    The band has all that is not known, and the model's own error. With several places, the curve
    follows the hottest at each time, and for a lower limit the coldest. The limit is drawn over the
    times at which it holds. A very brief peak is shown again in an inset.

    Parameters
    ----------
    compliance : Compliance
        What `compliance` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The marker is the peak, with its 90 % interval.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> k = {"dist": "Normal", "mu": 0.06, "sigma": 0.005, "per_experiment": True}
    >>> study = tp.Study(
    ...     model={"kind": "slab"},
    ...     inputs={"initial": 25, "q": 1000, "k": k, "rho_c": 4e5, "thickness": "25 mm"},
    ...     compliance={"limit": 290, "peak_until": 1000, "requirement": 0.01},
    ... )
    >>> tp.plot_limit(tp.compliance(study, random_seed=1)).get_xlabel()
    'Time (s)'
    """
    ax, axis = axes(ax), "time" if "time" in compliance.band else "position"
    _draw_limit(compliance, ax, axis)
    ax.set(
        xlabel=with_unit(axis.capitalize(), compliance.time_unit),
        ylabel=with_unit("Temperature", compliance.temperature_unit),
    )
    ax.legend(frameon=False, fontsize="small", ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    if span := _brief_peak(compliance, axis):
        is_early = span[0] < np.mean(ax.get_xlim())
        inset = ax.inset_axes((0.55 if is_early else 0.1, 0.3, 0.38, 0.4))
        _draw_limit(compliance, inset, axis)
        inset.set_xlim(span)
        inset.locator_params(nbins=3)
        inset.ticklabel_format(useOffset=False)
        inset.tick_params(labelsize="x-small")
    return ax


def _draw_limit(compliance: Compliance, ax: Axes, axis: str) -> None:
    curves = {str(key): rows for key, rows in compliance.band.groupby("against")}
    means = [rows["mean"] for rows in curves.values()]
    # At one place, the hottest and the coldest are the same curve.
    names = {"limit": "hottest", "lower_limit": "coldest"}
    if np.allclose(means[0], means[-1]):
        names = {compliance.nearest_limit: "mean and 90 % band"}
    for colour, (key, name) in zip(COLOURS[::2], names.items(), strict=False):
        rows = curves[key]
        ax.fill_between(rows[axis], rows.lower_90, rows.upper_90, color=colour, alpha=0.25, lw=0)
        ax.plot(rows[axis], rows["mean"], color=colour, linewidth=1.2, label=name)
    for index, key in enumerate(curves):
        limit, label = getattr(compliance, key), None if index else "limit"
        ax.axhline(limit, color=GREY, linewidth=0.6, linestyle=":")
        ax.plot(compliance.window, [limit] * 2, "|--", color=COLOURS[1], markersize=9, label=label)
    at = compliance.peak_place if compliance.peak_time is None else compliance.peak_time
    ax.plot([at, at], compliance.peak_interval, color="black", linewidth=1, marker="_")
    ax.plot(at, compliance.peak, "o", color="black", markersize=4, label="peak")


def _brief_peak(compliance: Compliance, axis: str) -> tuple[float, float] | None:
    """The span to show more closely, if the peak is too brief to be seen in the whole."""
    rows = compliance.band[compliance.band.against == compliance.nearest_limit]
    times = rows[axis].to_numpy()
    heights = rows["mean"].to_numpy() * (1 if compliance.nearest_limit == "limit" else -1)
    if compliance.peak_time is None or len(times) < 3:
        return None
    top = abs(times - compliance.peak_time).argmin()
    low = np.flatnonzero(heights < (heights[top] + heights.min()) / 2)
    start, end = (
        times[low[low < top].max(initial=0)],
        times[low[low > top].min(initial=len(times) - 1)],
    )
    if not 0 < (width := end - start) < _NARROW * np.ptp(times):
        return None
    return max(start - 0.3 * width, times[0]), min(end + 0.7 * width, times[-1])


def plot_compliance(compliance: Compliance, *, ax: Axes | None = None) -> Axes:
    """Draw how sure it is that the probability of passing a limit is under each value.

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
