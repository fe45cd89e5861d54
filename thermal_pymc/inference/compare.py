"""Whether two runs sampled the same distribution."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import norm

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.convergence import convergence_table, mean_error, scalars
from thermal_pymc.inference.results.stack import Result, groups_of

_FALSE_ALARMS = 0.002  # the chance that two correct runs disagree anywhere in the table


def compare_draws(
    first: Result, second: Result, var_names: Sequence[str] | None = None
) -> pd.DataFrame:
    """Each shared scalar's mean and sd in both runs, and their gaps in Monte Carlo errors.

    `agree` is NA where either run has not converged.
    """
    posteriors = [groups_of(result)["posterior"] for result in (first, second)]
    names = var_names or [str(name) for name in posteriors[0].data_vars if name in posteriors[1]]
    if not names:
        raise InputError("the two runs share no variable; compare runs of the same model")
    a, b = (
        pd.DataFrame({label: _moments(draws) for label, draws in scalars(posterior, names)}).T
        for posterior in posteriors
    )
    table = pd.DataFrame(index=a.index)
    for moment in ("mean", "sd"):
        table[f"{moment}_first"], table[f"{moment}_second"] = a[moment], b[moment]
        table[f"{moment}_mcse"] = np.hypot(a[f"{moment}_mcse"], b[f"{moment}_mcse"])
        table[f"{moment}_z"] = (a[moment] - b[moment]) / table[f"{moment}_mcse"]
    first_ok, second_ok = (convergence_table(p, names).converged for p in posteriors)
    table["converged"] = first_ok & second_ok
    # Each row has two tests of two tails each, and all of them share the chance of a false alarm.
    limit = norm.isf(_FALSE_ALARMS / (4 * len(table)))
    agree = (table.mean_z.abs() < limit) & (table.sd_z.abs() < limit)
    return table.assign(agree=agree.astype("boolean").where(table.converged))


def _moments(draws: np.ndarray) -> dict[str, float]:
    """The mean and sd with their errors. The sd's follows from d sd = d variance / (2 sd)."""
    sd = draws.std()
    return {
        "mean": draws.mean(),
        "mean_mcse": mean_error(draws),
        "sd": sd,
        "sd_mcse": mean_error((draws - draws.mean()) ** 2) / (2 * sd) if sd else 0.0,
    }
