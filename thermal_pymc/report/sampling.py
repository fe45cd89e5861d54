"""Figures of a sampler's progress."""

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.report.style import axes, grid, series_style

# Each statistic's label, and the scale of its axis.
_PANELS = {
    "inflation": ("Inflation of the likelihood", "log"),
    "R": ("R against the posterior", "log"),
    "ess": ("ESS of the selection", "linear"),
    "acceptance": ("Acceptance", "linear"),
}


def plot_generations(idata: Result, *, ax: np.ndarray | None = None) -> np.ndarray:
    """Plot a population sampler's progress by generation, with a line for each chain.

    Parameters
    ----------
    idata : ArviZ result
        From `sample`, with the method "iisga" or "isa".
    ax : array of matplotlib.axes.Axes, optional
        Four sets of axes to draw on. By default a new figure is made.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        Four panels: the likelihood's inflation, which should end at one; R, the population over
        the ESS of weights that would go straight to the posterior; the ESS of each selection; and
        the moves' acceptance, which is empty for "isa".

    Examples
    --------
    >>> import pymc as pm
    >>> import thermal_pymc as tp
    >>> with pm.Model() as model:
    ...     flux = pm.Normal("flux", 0, 3)
    ...     reading = pm.Normal("reading", flux, 4, observed=5.0)
    >>> idata = tp.sample(model, "iisga", random_seed=1, progressbar=False)
    >>> panels = tp.plot_generations(idata)
    >>> panels[0].get_ylabel()
    'Inflation of the likelihood'
    """
    stats = groups_of(idata)["sample_stats"]
    if "generation" not in stats.dims:
        raise InputError("this result has no generations; sample with 'iisga' or 'isa'")
    panels = grid(4, ax, columns=2, height=2.6)
    for panel, (name, (label, scale)) in zip(panels, _PANELS.items(), strict=True):
        for chain, values in enumerate(stats[name].values):
            axes(panel).plot(stats.generation, values, markersize=3, lw=1, **series_style(chain))
        panel.set(xlabel="Generation", ylabel=label, yscale=scale)
        panel.xaxis.get_major_locator().set_params(integer=True)
    panels[-1].set_ylim(0, 1.05)
    return panels
