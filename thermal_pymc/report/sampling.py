"""Figures of a sampler's progress."""

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.report.style import axes, grid, series_style

_PANELS = {
    "inflation": ("Inflation of the likelihood", "log"),
    "R": ("R against the posterior", "log"),
    "ess": ("ESS of the selection", "linear"),
    "acceptance": ("Acceptance", "linear"),
}


def plot_generations(idata: Result, *, ax: np.ndarray | None = None) -> np.ndarray:
    """Each generation's inflation, R, ESS and acceptance, on four axes with a line per chain."""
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
