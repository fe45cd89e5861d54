"""Which inputs a surrogate's outputs depend on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm, qmc

from thermal_pymc.models.inputs import parse_priors
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.surrogates.surrogate import Surrogate

# The integration is repeated with this many scramblings, of that many points, to find its error.
_REPLICATES, _POINTS = 8, 512


def sobol_indices(
    surrogate: Surrogate, priors: Mapping[str, Any] | None = None, *, sensor: str | None = None
) -> pd.DataFrame:
    """First-order and total Sobol indices of all outputs together, or of one `sensor`.

    An input's first-order index is the share of the variance that it explains alone, and its total
    index includes its interactions. Each sensor is scaled by its spread over the runs.

    Parameters
    ----------
    surrogate : Surrogate
        The fitted surrogate.
    priors : mapping, optional
        By input: a number, `(lower, upper)` or a prior's keys. Any other input is uniform over
        the runs' range.
    sensor : str, optional
        The one sensor to use.

    Returns
    -------
    DataFrame
        By input: `first`, `total`, and their standard errors `first_se` and `total_se`. The errors
        are those of the integration alone.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> inputs = tp.make_design({"a": (0, 1), "b": (0, 1)}, 32)
    >>> surrogate = tp.fit_surrogate(inputs, inputs.a + 2 * inputs.b, progressbar=False)
    >>> tp.sobol_indices(surrogate)["total"].round(1).to_dict()
    {'a': 0.2, 'b': 0.8}
    """
    names, given = surrogate.input_names, parse_priors(priors or {})
    inputs = [given.get(name, surrogate.range_prior(name)) for name in names]
    sensors = [sensor] if sensor else list(surrogate.layout.traces)
    surrogate.layout.times(sensors[0])  # refuses an unknown sensor
    basis = np.hstack(
        [surrogate.basis[:, surrogate.layout.traces[s]] / surrogate.spreads[s] for s in sensors]
    )
    # Latent responses times `metric` have the same lengths and angles as the outputs do, so the
    # outputs need never be formed.
    metric = np.linalg.qr(basis.T, mode="r").T
    estimates = [_estimate(surrogate, inputs, metric, seed) for seed in range(_REPLICATES)]
    first, total = np.mean(estimates, 0)
    first_se, total_se = np.std(estimates, 0, ddof=1) / np.sqrt(_REPLICATES)
    return pd.DataFrame(
        {"first": first, "first_se": first_se, "total": total, "total_se": total_se}, names
    )


def _estimate(
    surrogate: Surrogate, inputs: list[float | Prior], metric: np.ndarray, seed: int
) -> np.ndarray:
    """First-order and total indices, as 2 × inputs, from one set of points.

    The estimators are in Saltelli et al., Comput. Phys. Commun. 181 (2010) 259. With independent
    samples A and B, and Aᵢ for A with input i taken from B,

        first[i] = mean(f(B) (f(Aᵢ) − f(A))) / variance,
        total[i] = mean((f(Aᵢ) − f(A))²) / (2 × variance).
    """
    width = len(inputs)
    scores = norm.ppf(qmc.Sobol(2 * width, rng=seed).random(_POINTS).clip(1e-9, 1 - 1e-9))
    columns = [
        entry.at_scores(column) if isinstance(entry, Prior) else np.full(_POINTS, entry)
        for entry, column in zip(inputs * 2, scores.T, strict=True)
    ]
    a, b = np.hsplit(np.transpose(columns), 2)
    mixed = [np.where(np.arange(width) == i, b, a) for i in range(width)]
    values = surrogate.latent_values(np.vstack([a, b, *mixed]))[0] @ metric
    at_a, at_b, *at_mixed = (values - values.mean(0)).reshape(width + 2, _POINTS, -1)

    changes = np.array(at_mixed) - at_a  # inputs × points × latent responses
    variance = (np.sum(at_a**2) + np.sum(at_b**2)) / 2
    return np.array([(at_b * changes).sum((1, 2)), (changes**2).sum((1, 2)) / 2]) / variance
