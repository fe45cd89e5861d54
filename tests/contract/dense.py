"""The likelihoods as dense matrices, in NumPy and SciPy alone."""

from itertools import pairwise

import numpy as np
from scipy import stats

NOISE_TIMES = np.array([0.004, 0.016, 0.06, 0.25])
JOINT_TIMES = np.array([0.05, 0.12, 0.3, 0.75, 1.9])
DISCREPANCY_TIMES = np.array([0.02, 0.04, 0.08, 0.16, 0.32])
BAND_STARTS = [0, 1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 64, 96]


def exponential(distance):
    return np.exp(-distance)


def matern(distance):
    return (1 + 5**0.5 * distance + 5 * distance**2 / 3) * np.exp(-(5**0.5) * distance)


def correlation(kernel, times, record, lasting, choices):
    """A blend of fixed correlation times, whose shares are log-normal about `lasting`."""
    shares = stats.norm.pdf(np.log(choices), np.log(lasting), 0.5)
    apart = abs(np.subtract.outer(times, times)) / record
    return np.average([kernel(apart / each) for each in choices], 0, shares)


def noise(times, sd, terms):
    among, share = np.eye(len(times)), terms.get("noise_share", 0)
    if share:
        lasting = correlation(exponential, times, times[-1], terms["noise_time"], NOISE_TIMES)
        among = (1 - share) * among + share * lasting
    return among * np.outer(sd, sd)


def ripple(times, record, peak, terms, rhythm=0.0):
    if "ripple" not in terms:
        return np.zeros((len(times), len(times)))
    among = correlation(exponential, times, record, terms["ripple_time"], DISCREPANCY_TIMES)
    shares = stats.norm.pdf(np.log(DISCREPANCY_TIMES), np.log(terms["ripple_time"]), 0.5)
    return (terms["ripple"] * peak) ** 2 * (among + shares[0] / shares.sum() * rhythm)


def rhythm_of(contrasts):
    """The covariance of errors in the contrasts' shapes u, each scaled so that Σ u⁴ = Σ u²."""
    return sum(np.outer(row, row) * np.sum(row**2) / np.sum(row**4) for row in contrasts)


def model_error(times, record, rise, terms, rhythm=0.0):
    """The offset, the ripple, and a smooth discrepancy: unknown, or of the verdict's size."""
    peak = abs(rise).max()
    total = (terms.get("offset", 0) * peak) ** 2 + ripple(times, record, peak, terms, rhythm)
    if "discrepancy" in terms:
        sd = terms["discrepancy"] * np.maximum.accumulate(abs(rise))
        among = correlation(matern, times, record, terms["discrepancy_time"], DISCREPANCY_TIMES)
        total = total + np.outer(sd, sd) * among
    if "joint" in terms:
        among = correlation(matern, times, record, terms["joint_time"], JOINT_TIMES)
        total = total + terms["joint"] ** 2 * (among + rhythm)
    return total


def averaging(count, precisions=None):
    """Bins × readings, for even logging. A short trace is left as it is."""
    if count <= 40:
        return np.eye(count)
    least = min(count // 32, 6)
    edges = [least * i + int((count - 32 * least) * (i / 32) ** 1.5) for i in range(33)]
    bins = np.zeros((32, count))
    for row, (first, last) in zip(bins, pairwise(edges), strict=True):
        row[first:last] = 1 if precisions is None else precisions[first:last]
    return bins / bins.sum(1, keepdims=True)


def scatter_log_density(times, readings, groups, covariance):
    """Of what a parabola leaves of each group of six neighbours, with one pooled variance."""
    squares = expected = freedom = 0
    for six in groups:
        powers = np.vander(times[six] - times[six].mean(), 3)
        leaves = np.eye(6) - powers @ np.linalg.pinv(powers)
        squares += np.sum((leaves @ readings[six]) ** 2)
        expected += np.trace(leaves @ covariance[np.ix_(six, six)])
        freedom += 3
    if not freedom:
        return 0.0
    return -0.5 * freedom * (np.log(2 * np.pi * expected / freedom) + squares / expected)


def cosines(count):
    rows = np.cos(np.pi * np.outer(np.arange(count), np.arange(count) + 0.5) / count)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def band_means(values):
    bands = [band for band in np.split(values, BAND_STARTS[1:]) if len(band)]
    return np.concatenate([np.full(len(band), band.mean()) for band in bands])


def stationary(powers):
    return cosines(len(powers)).T @ np.diag(powers) @ cosines(len(powers))


def spectral_correlation(count, corner, smoothness):
    frequency = band_means((np.arange(count) + 1.0) ** -2) ** -0.5 - 1
    powers = (1 + (frequency / corner) ** 2 + (frequency / 20) ** 2) ** -smoothness
    return stationary(powers / powers.mean())


def sharing(settings, common, own):
    """Among experiments, without the covariance between their mean and their contrasts."""
    count = len(settings)
    scaled = np.divide(settings, 0.55 * np.ptp(settings) or 1)
    near = np.exp(-0.5 * np.subtract.outer(scaled, scaled) ** 2)
    among = (1 - own) * (common + (1 - common) * near) + own * np.eye(count)
    mean = np.full((count, count), 1 / count)
    rest = np.eye(count) - mean
    return mean @ among @ mean + rest @ among @ rest


def log_density(residuals, covariance):
    squares = residuals @ np.linalg.solve(covariance, residuals)
    return -0.5 * (squares + np.linalg.slogdet(2 * np.pi * covariance)[1])


def left_out(residuals, covariance):
    """Each one's log density given the others, by conditioning on them."""
    logs = []
    for index in range(len(residuals)):
        rest = np.arange(len(residuals)) != index
        gain = np.linalg.solve(covariance[np.ix_(rest, rest)], covariance[rest, index])
        sd = np.sqrt(covariance[index, index] - gain @ covariance[rest, index])
        logs.append(stats.norm.logpdf(residuals[index], gain @ residuals[rest], sd))
    return np.array(logs)


def regression(residuals, slope, covariance, prior_sd):
    """The posterior's shift and sd, and the log evidence, for one unknown with a normal prior."""
    pull = np.linalg.solve(covariance, slope)
    variance = 1 / (prior_sd**-2 + pull @ slope)
    evidence = log_density(residuals, covariance + prior_sd**2 * np.outer(slope, slope))
    return variance * pull @ residuals, variance**0.5, evidence
