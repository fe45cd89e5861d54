"""Importance weights: their spread, the next inflation, and the evidence."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class Evidence:
    log: float
    variance: float


def normalised(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights that sum to one, and the log of their mean before that."""
    peak = log_weights.max()
    weights = np.exp(log_weights - peak)
    total = weights.sum()
    return weights / total, peak + np.log(total / len(weights))


def r_statistic(log_weights: np.ndarray) -> float:
    """var(w) / E(w)² + 1, which is also N / ESS."""
    weights = np.exp(log_weights - log_weights.max())
    return len(weights) * (weights @ weights) / weights.sum() ** 2


def largest_step(log_ratios: np.ndarray, most: float, limit: float) -> float:
    """The largest power of the ratios, up to `most`, at which R is about `limit`."""
    if r_statistic(most * log_ratios) <= limit:
        return most
    quarter = len(log_ratios) // 4
    ordered = np.partition(log_ratios, [quarter, -quarter - 1])
    step = min(most, 1 / (ordered[-quarter - 1] - ordered[quarter] + 1e-300))
    low, high = 0.0, most
    for _ in range(60):
        excess = np.log(r_statistic(step * log_ratios)) / np.log(limit)
        if abs(excess - 1) < 0.05:
            break
        low, high = (step, high) if excess < 1 else (low, step)
        # log R grows as the square of the step, for normal log weights.
        step /= np.sqrt(max(excess, 1e-6))
        if not low < step < high:
            step = np.sqrt(low * high) if low else high / 10
    return step


def pooled(estimates: list[Evidence]) -> Evidence:
    """The mean of independent estimates. Its error grows if they differ more than they claim."""
    logs = np.array([estimate.log for estimate in estimates])
    variance = np.mean([estimate.variance for estimate in estimates])
    if len(logs) > 1 and logs.var(ddof=1) > variance * (1 + 2 * np.sqrt(2 / (len(logs) - 1))):
        variance = logs.var(ddof=1)
    return Evidence(normalised(logs)[1], variance / len(logs))


def bridged(of_posterior: np.ndarray, of_proposal: np.ndarray, start: float) -> Evidence:
    """Meng and Wong's bridge (Statistica Sinica 6, 1996), from log weights under both densities.

    `of_posterior` is members × draws. The variance is infinite where the two barely overlap.
    """
    log = start
    for _ in range(50):
        ahead, back = expit(of_proposal - log), expit(log - of_posterior).mean(1)
        if min(ahead.mean(), back.mean()) < 1e-200:
            return Evidence(start, np.inf)
        log += (change := np.log(ahead.mean() / back.mean()))
        if abs(change) < 1e-3:
            break
    if min(ahead.sum(), back.sum()) < 20:
        return Evidence(start, np.inf)
    return Evidence(
        log, sum(terms.var() / terms.mean() ** 2 / len(terms) for terms in (ahead, back))
    )
