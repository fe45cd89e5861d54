"""Cross-checking one sampler against another."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from thermal_pymc.inference.compare import compare_draws
from thermal_pymc.inference.results.stack import Result
from thermal_pymc.report.figures import plot_comparison


def compare_runs(
    first: Result,
    second: Result,
    var_names: Sequence[str] | None = None,
    *,
    plot: bool = True,
    ax: np.ndarray | None = None,
) -> pd.DataFrame:
    """Compare two runs variable by variable, and overlay their posteriors.

    Parameters
    ----------
    first, second : ArviZ result
        Two runs of the same model, by any samplers.
    var_names : sequence of str, optional
        The variables to compare, by default all that the runs share.
    plot : bool, default True
        Whether to draw the posteriors, with a panel for each row of the table.
    ax : array of matplotlib.axes.Axes, optional
        One set of axes for each row. By default a new figure is made.

    Returns
    -------
    pandas.DataFrame
        A row for each scalar, with these columns:

        - `mean_first`, `mean_second`, `sd_first`, `sd_second`: each run's moments.
        - `mean_mcse`, `sd_mcse`: the Monte Carlo errors of the gaps between them.
        - `mean_z`, `sd_z`: the gaps, in units of those errors.
        - `converged`: whether both runs have.
        - `agree`: false where chance cannot explain a gap, and NA where a run has not converged.
          Two correct runs disagree somewhere in the table about one time in 500.

    Examples
    --------
    >>> import pymc as pm
    >>> import thermal_pymc as tp
    >>> with pm.Model() as model:
    ...     flux = pm.Normal("flux", 0, 3)
    ...     reading = pm.Normal("reading", flux, 4, observed=5.0)
    >>> first = tp.sample(model, "iisga", random_seed=1, progressbar=False)
    >>> second = tp.sample(model, "isa", random_seed=2, progressbar=False)
    >>> table = tp.compare_runs(first, second, plot=False)
    >>> bool(table.agree["flux"])
    True
    """
    table = compare_draws(first, second, var_names)
    if plot:
        plot_comparison(table, first, second, ax)
    return table
