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

    `mean_z` and `sd_z` are the gaps between the runs in units of Monte Carlo error. `agree` is
    false where chance cannot explain them, and NA where either run has not converged. `ax` takes
    one set of axes for each row.
    """
    table = compare_draws(first, second, var_names)
    if plot:
        plot_comparison(table, first, second, ax)
    return table
