"""The slab network by deterministic quadrature. Shares no code with the package.

The rise is flux × g(k, ρC), so for each (k, ρC) on a grid the flux follows from the temperature.
"""

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import erfc, log_ndtr, logsumexp
from scipy.stats import norm


def rise_per_flux(k, rho_c, thickness, depth, time):
    """By the method of images alone, with enough of them for any Fourier number used here."""
    reach = 2 * np.sqrt(k / rho_c * time)
    total = 0.0
    for n in range(-30, 31):
        x = np.abs(2 * n * thickness - depth) / reach
        total = total + np.exp(-x * x) / np.sqrt(np.pi) - x * erfc(x)
    return reach / k * total


def log_box_normal(residual, sigma, half_width):
    if not np.any(half_width):
        return norm.logpdf(residual, scale=sigma)
    near = log_ndtr((half_width - np.abs(residual)) / sigma)
    far = log_ndtr((-half_width - np.abs(residual)) / sigma)
    return near + np.log1p(-np.exp(far - near)) - np.log(2 * half_width)


def slab_factors(
    reading=93.0,
    *,
    time=100.0,
    depth=0.0,
    thickness=0.0254,
    flux=958.2,
    spread=1.0,
    flux_spread=30.0,
    tolerance=2.0,
    sigma=0.005,
    bias=1.7,
    floor=0.0,
    nodes=400,
):
    """log10 of the point factor, the interval's odds and its factor; the posterior mean and sd."""
    log_k = np.linspace(np.log(1e-3), np.log(0.0639 + 16 * 0.0087 * spread), nodes)[:, None]
    rho_c = 4.2e5 + 0.172e5 * spread * np.linspace(-9, 9, nodes // 5)
    k = np.exp(log_k)
    log_weight = norm.logpdf(k, 0.0639, 0.0087 * spread) + log_k
    log_weight = (log_weight + norm.logpdf(rho_c, 4.2e5, 0.172e5 * spread)).ravel()
    g = np.maximum(rise_per_flux(k, rho_c, thickness, depth, time).ravel(), 1e-100)
    log_weight = log_weight - logsumexp(log_weight) - np.log(g)
    fluxes = np.linspace(0, 2000, 20001)
    flux_read = 0 * fluxes if flux is None else log_box_normal(flux - fluxes, 15, 15)

    def log_density(rises, measured):
        table = norm.logpdf(fluxes, 1000, flux_spread) + measured * flux_read
        terms = (np.interp(rise / g, fluxes, table, -1e4, -1e4) + log_weight for rise in rises)
        return np.array([logsumexp(term) for term in terms])

    def log_likelihood(rise):
        return log_box_normal(reading - 25 - rise, np.hypot(sigma * rise, floor), bias)

    predicted = (flux or 1000) * rise_per_flux(0.0639, 4.2e5, thickness, depth, time)
    top = 3 * max(predicted, reading - 25) + 5 * tolerance
    knots = np.geomspace(min(predicted, max(reading - 25, predicted / 30)) / 30, top, 500)
    prior, informed = (log_density(knots, measured) for measured in (0, 1))
    slivers = np.outer([-1, 1], tolerance * np.geomspace(1e-9, 0.1, 2000))
    ends = np.add.outer(predicted + np.array([-tolerance, tolerance]), slivers)
    edges = np.union1d(np.geomspace(knots[0], top, 100_001), ends[ends > knots[0]])
    rises = (edges[1:] + edges[:-1]) / 2
    prior, informed = (_smooth(knots, values, rises) for values in (prior, informed))
    width = np.log(np.diff(edges))
    prior, posterior = prior + width, informed + width + log_likelihood(rises)
    inside = np.abs(rises - predicted) < tolerance
    point = log_likelihood(predicted) - logsumexp(posterior)
    point += log_density([predicted], 1)[0] - log_density([predicted], 0)[0]
    odds, prior_odds = (logsumexp(p[inside]) - logsumexp(p[~inside]) for p in (posterior, prior))
    weights = np.exp(posterior - logsumexp(posterior))
    mean = weights @ rises
    return {
        "log10_bayes_factor": point / np.log(10),
        "log10_interval_odds": odds / np.log(10),
        "log10_interval_bayes_factor": (odds - prior_odds) / np.log(10),
        "mean": 25 + mean,
        "sd": np.sqrt(weights @ (rises - mean) ** 2),
    }


def _smooth(knots, values, at):
    return PchipInterpolator(np.log(knots), values)(np.log(at))
