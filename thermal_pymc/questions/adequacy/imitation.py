"""How much of a campaign's error its inputs could take up, if they were fitted for least RMS.

The posterior weighs the readings by the discrepancy's covariance, so its inputs are not the ones
that leave the least error. Those solve

    minimise Σ |meanⱼ − Σᵢ effectᵢⱼ · shiftᵢ|² / degreesⱼ²    with each |shiftᵢ| ≤ 3 sd

over all traces j at once. Traces that pull a shared input in opposite ways thus keep their error.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import optimize, sparse

from thermal_pymc.questions.adequacy.trace_error import REACH, TraceError


def imitated(traces: Sequence[TraceError], degrees: Sequence[float]) -> list[np.ndarray]:
    """For each trace, that part of its `mean`. Its error counts in units of its `degrees`."""
    columns: dict[Hashable, int] = {}
    blocks = []
    for trace in traces:
        own = [columns.setdefault(key, len(columns)) for key in trace.effects]
        blocks.append((own, np.reshape(list(trace.effects.values()), (-1, len(trace.mean))).T))
    if not columns:
        return [0 * trace.mean for trace in traces]
    picks = sparse.eye_array(len(columns), format="csr")
    matrices = [sparse.csr_array(effects) @ picks[own] for own, effects in blocks]
    target = np.concatenate([trace.mean / d for trace, d in zip(traces, degrees, strict=True)])
    matrix = sparse.vstack([each / d for each, d in zip(matrices, degrees, strict=True)])
    scale = np.linalg.norm(target) + 1e-300  # so that the solver's tolerances are relative
    fit = optimize.lsq_linear(
        matrix / scale, target / scale, (-REACH, REACH), tol=1e-6, lsmr_maxiter=1000
    )
    return [each @ fit.x for each in matrices]
