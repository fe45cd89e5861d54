"""Space-filling designs."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy.stats import norm, qmc

from thermal_pymc.errors import InputError
from thermal_pymc.models.inputs import parse_priors
from thermal_pymc.models.priors import Prior

MOST_RUNS = 20_000


def make_design(priors: Mapping[str, Any], runs: int, random_seed: int = 0) -> pd.DataFrame:
    """Scrambled Sobol points through the priors' quantiles. More runs extend fewer, unchanged.

    Parameters
    ----------
    priors : mapping
        By input: a number, `(lower, upper)` for a uniform prior, or a prior's keys.
    runs : int
        How many points, up to 20,000. A power of two spreads them most evenly.
    random_seed : int
        Chooses the scrambling.

    Returns
    -------
    DataFrame
        Runs × inputs. An input given as a number has that value in every run.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> priors = {"rate": (0.01, 0.04), "start": {"dist": "Normal", "mu": 150, "sigma": 20}}
    >>> design = tp.make_design(priors, 8)
    >>> design.shape
    (8, 2)
    >>> tp.make_design(priors, 16).head(8).equals(design)
    True
    """
    parsed = parse_priors(priors)
    varied = [name for name, value in parsed.items() if isinstance(value, Prior)]
    if not varied or runs < 1:
        raise InputError("a design needs at least one run, and one input with a prior")
    if runs > MOST_RUNS:
        raise InputError(f"{runs:,} runs are over the limit of {MOST_RUNS:,}; ask for fewer")

    # Sobol points come in powers of two, so draw the next one up and keep the first.
    exponent = (int(runs) - 1).bit_length()
    quantiles = qmc.Sobol(len(varied), rng=random_seed).random_base2(exponent)[:runs]
    scores = dict(zip(varied, norm.ppf(quantiles.clip(1e-9, 1 - 1e-9)).T, strict=True))
    return pd.DataFrame(
        {
            name: entry.at_scores(scores[name]) if isinstance(entry, Prior) else entry
            for name, entry in parsed.items()
        }
    )
