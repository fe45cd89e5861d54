"""Importance weights: their spread, the next inflation, and the evidence."""

import numpy as np
from scipy.special import expit

from thermal_pymc.inference.estimate import Estimate


def normalised(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights that sum to one, and the log of their mean before that."""
    peak = log_weights.max()
    weights = np.exp(log_weights - peak)
    total = weights.sum()
    return weights / total, peak + np.log(total / len(weights))


def effective_size(weights: np.ndarray) -> float:
    """ESS = 1 / Σ w², for weights that sum to one."""
    return 1 / (weights @ weights)


def r_statistic(log_weights: np.ndarray) -> float:
    """R = var(w) / E(w)² + 1, which is also N / ESS."""
    weights = np.exp(log_weights - log_weights.max())
    return len(weights) * (weights @ weights) / weights.sum() ** 2


def mean_weight(log_mean: float, r: float, count: int) -> Estimate:
    """The evidence as the mean of `count` independent weights. Its variance is (R − 1) / N."""
    return Estimate(log_mean, np.sqrt(max(r - 1, 0.0) / count))


def next_beta(log_likelihood: np.ndarray, beta: float, largest_r: float) -> tuple[float, float]:
    """The next power of the likelihood, which ends at exactly one, and the step to it."""
    step = largest_step(log_likelihood, 1 - beta, largest_r)
    return (1.0 if step == 1 - beta else beta + step), step


def largest_step(log_ratios: np.ndarray, most: float, limit: float) -> float:
    """The largest power of the ratios, up to `most`, at which R is about `limit`."""
    if r_statistic(most * log_ratios) <= limit:
        return most
    # Start from the power that puts the quartiles of the log weights one apart.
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


def bridged(of_posterior: np.ndarray, of_proposal: np.ndarray, start: float) -> Estimate:
    """The evidence Z by Meng and Wong's bridge (Statistica Sinica 6, 1996).

    With w = prior × likelihood / proposal, Z is the fixed point at which

        mean over the proposal's draws of w / (w + Z) = mean over the posterior's of Z / (w + Z)

    `of_posterior`, shape (members, draws), and `of_proposal`, shape (draws,), are log w at the two
    sets of draws, and `start` is a guess at log Z. The error is infinite if they barely overlap.
    """
    no_overlap = Estimate(start, np.inf)
    log_evidence = start
    for _ in range(50):
        ahead = expit(of_proposal - log_evidence)
        # A member's draws are correlated, so their mean counts as one term.
        back = expit(log_evidence - of_posterior).mean(1)
        if min(ahead.mean(), back.mean()) < 1e-200:
            return no_overlap
        change = np.log(ahead.mean() / back.mean())
        log_evidence += change
        if abs(change) < 1e-3:
            break
    if min(ahead.sum(), back.sum()) < 20:
        return no_overlap
    variance = sum(terms.var() / terms.mean() ** 2 / len(terms) for terms in (ahead, back))
    return Estimate(log_evidence, np.sqrt(variance))
