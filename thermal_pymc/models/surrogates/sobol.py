"""Which inputs a surrogate's outputs depend on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm, qmc

from thermal_pymc.models.inputs import parse_priors
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.surrogates.surrogate import Surrogate

_REPLICATES, _POINTS = 8, 512


def sobol_indices(
    surrogate: Surrogate, priors: Mapping[str, Any] | None = None, *, sensor: str | None = None
) -> pd.DataFrame:
    """First-order and total Sobol indices of all outputs together, or of one `sensor`.

    Inputs without `priors` are uniform over the runs' ranges. The errors are those of the
    integration alone. Estimators: Saltelli et al., Comput. Phys. Commun. 181 (2010) 259.
    """
    names, given = surrogate.input_names, parse_priors(priors or {})
    inputs = [given.get(name, surrogate.range_prior(name)) for name in names]
    sensors = [sensor] if sensor else list(surrogate.layout.traces)
    surrogate.layout.times(sensors[0])  # names an unknown sensor
    basis = np.hstack(
        [surrogate.basis[:, surrogate.layout.traces[s]] / surrogate.spreads[s] for s in sensors]
    )
    metric = np.linalg.qr(basis.T, mode="r").T
    estimates = []
    for seed in range(_REPLICATES):
        scores = norm.ppf(qmc.Sobol(2 * len(names), rng=seed).random(_POINTS).clip(1e-9, 1 - 1e-9))
        columns = [
            v.at_scores(s) if isinstance(v, Prior) else 0 * s + v
            for v, s in zip(inputs * 2, scores.T, strict=True)
        ]
        first, second = np.hsplit(np.transpose(columns), 2)
        mixed = [np.where(np.arange(len(names)) == i, second, first) for i in range(len(names))]
        values = surrogate.latent_values(np.vstack([first, second, *mixed]))[0] @ metric
        a, b, *rest = (values - values.mean(0)).reshape(len(names) + 2, _POINTS, -1)
        changes, variance = np.array(rest) - a, (np.sum(a * a) + np.sum(b * b)) / 2
        estimates.append(
            np.array([(b * changes).sum((1, 2)), (changes**2).sum((1, 2)) / 2]) / variance
        )
    means, errors = np.mean(estimates, 0), np.std(estimates, 0, ddof=1) / np.sqrt(_REPLICATES)
    return pd.DataFrame(
        {"first": means[0], "first_se": errors[0], "total": means[1], "total_se": errors[1]}, names
    )
