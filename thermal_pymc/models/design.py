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
    """Scrambled Sobol points through the priors' quantiles. More runs extend fewer, unchanged."""
    parsed = parse_priors(priors)
    varied = [name for name, value in parsed.items() if isinstance(value, Prior)]
    if not varied or runs < 1:
        raise InputError("a design needs at least one run, and one input with a prior")
    if runs > MOST_RUNS:
        raise InputError(f"{runs:,} runs are over the limit of {MOST_RUNS:,}; ask for fewer")
    unit = qmc.Sobol(len(varied), rng=random_seed).random_base2((int(runs) - 1).bit_length())[:runs]
    scores = dict(zip(varied, norm.ppf(unit.clip(1e-9, 1 - 1e-9)).T, strict=True))
    return pd.DataFrame(
        {
            name: v.at_scores(scores[name]) if isinstance(v, Prior) else v
            for name, v in parsed.items()
        }
    )
