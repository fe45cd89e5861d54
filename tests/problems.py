"""Posteriors whose moments and evidence are known without sampling."""

import runpy
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import logsumexp

import thermal_pymc as tp
from tests.quadrature import log_box_normal, rise_per_flux
from tests.studies import outside_file, slab_study


@dataclass
class Problem:
    """`mean` and `sd` are those of the free variables, flattened in order."""

    model: pm.Model
    mean: np.ndarray
    sd: np.ndarray
    log_evidence: float

    def draws(self, result):
        """Chains × draws × elements."""
        values = (result.posterior[rv.name].values for rv in self.model.free_RVs)
        return np.concatenate([v.reshape(*v.shape[:2], -1) for v in values], axis=2)

    def errors(self, draws):
        """The worst gap in a mean, in posterior sd, and the worst relative gap in a width."""
        flat = draws.reshape(-1, draws.shape[-1])
        gaps = (flat.mean(0) - self.mean) / self.sd, flat.std(0) / self.sd - 1
        return tuple(np.abs(gap).max() for gap in gaps)


def on_grid(model, log_mass, means, variances=0.0):
    log_evidence = logsumexp(log_mass)
    weights = np.exp(log_mass - log_evidence).ravel()
    means = np.reshape(means, (len(means), -1))
    variances = np.broadcast_to(
        np.reshape(variances, (np.size(variances) // weights.size or 1, -1)), means.shape
    )
    mean = means @ weights
    return Problem(
        model, mean, np.sqrt(((means - mean[:, None]) ** 2 + variances) @ weights), log_evidence
    )


def gaussian():
    """Sixteen correlated parameters, with scales from 1e-2 to 1e6."""
    scales = np.geomspace(1e-2, 1e6, 16)
    correlation = 0.9 ** np.abs(np.subtract.outer(np.arange(16), np.arange(16)))
    seen = np.random.default_rng(0).normal(0, 5, 16)
    with pm.Model() as model:
        x = pm.Normal("x", 0, 10 * scales)
        pm.MvNormal("y", x / scales, correlation, observed=seen)
    covariance = np.linalg.inv(np.linalg.inv(correlation) + np.eye(16) / 100)
    mean = covariance @ np.linalg.solve(correlation, seen)
    log_evidence = stats.multivariate_normal(cov=correlation + 100 * np.eye(16)).logpdf(seen)
    return Problem(model, scales * mean, scales * np.sqrt(np.diag(covariance)), log_evidence)


def banana():
    with pm.Model() as model:
        x = pm.Normal("x", 0, [1.0, 5.0])
        pm.Normal("y", x[1] - x[0] ** 2, 0.2, observed=0.0)
    a = np.linspace(-8, 8, 4001)
    log_mass = (
        stats.norm.logpdf(a) + stats.norm.logpdf(a**2, 0, np.hypot(5, 0.2)) + np.log(a[1] - a[0])
    )
    shrink = 25 / 25.04
    return on_grid(model, log_mass, [a, shrink * a**2], [0 * a, 0 * a + 0.04 * shrink])


def two_modes(dimensions=4):
    """Weights of 0.2 and 0.8, forty standard deviations apart and of unequal widths."""
    weights, centres, widths = np.array([[0.2, 0.8], [-4.0, 4.0], [0.3, 0.5]])
    with pm.Model() as model:
        x = pm.Uniform("x", -10, 10, shape=dimensions)
        terms = [
            np.log(weight) + pm.logp(pm.Normal.dist(centre, width), x).sum()
            for weight, centre, width in zip(weights, centres, widths, strict=True)
        ]
        pm.Potential("likelihood", pt.logaddexp(*terms))
    log_mass = np.log(weights) - dimensions * np.log(20)
    return on_grid(model, log_mass, [centres] * dimensions, [widths**2] * dimensions)


def against_bounds():
    """Twenty-six parameters, each piled against one end of its range."""
    seen, noise = np.resize([-0.1, 1.1], 26), 0.15
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("x", 0, 1, shape=26), noise, observed=seen)
    low, high = -seen / noise, (1 - seen) / noise
    exact = stats.truncnorm(low, high, seen, noise)
    log_evidence = np.log(stats.norm.cdf(high) - stats.norm.cdf(low)).sum()
    return Problem(model, exact.mean(), exact.std(), log_evidence)


def hierarchical(centred=False):
    """Eight schools (Rubin, 1981), with the effects integrated out for the reference."""
    seen = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    noise = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 10)
        if centred:
            effect = pm.Normal("effect", mu, tau, shape=8)
        else:
            effect = mu + tau * pm.Normal("offset", shape=8)
        pm.Normal("y", effect, noise, observed=seen)
    m, t = (g.ravel() for g in np.meshgrid(np.arange(-40, 50, 0.25), np.arange(0.05, 60, 0.1)))
    total = t**2 + noise[:, None] ** 2
    log_mass = stats.norm.logpdf(seen[:, None], m, np.sqrt(total)).sum(0) + np.log(0.025)
    log_mass += stats.norm.logpdf(m, 0, 10) + stats.halfnorm.logpdf(t, 0, 10)
    means, variances = t * (seen[:, None] - m) / total, noise[:, None] ** 2 / total
    if centred:
        means, variances = m + t * means, t**2 * variances
    return on_grid(model, log_mass, [m, t, *means], [0 * m, 0 * m, *variances])


def belief_network():
    """Case 2 of SAND2005-5980, on a grid over q, k and ρC."""
    axes = [np.linspace(*ends) for ends in ((890, 1050, 81), (0.04, 0.09, 400), (3.3e5, 5.1e5, 61))]
    q, k, rho_c = np.meshgrid(*axes, indexing="ij", sparse=True)
    rise = q * rise_per_flux(k, rho_c, 0.0254, 0, 100)
    log_mass = sum(np.log(axis[1] - axis[0]) for axis in axes) + stats.norm.logpdf(q, 1000, 30)
    log_mass = (
        log_mass + stats.norm.logpdf(k, 0.0639, 0.0087) + stats.norm.logpdf(rho_c, 4.2e5, 0.172e5)
    )
    log_mass += log_box_normal(958.2 - q, 15, 15) + log_box_normal(68 - rise, 0.005 * rise, 1.7)
    kept = log_mass > log_mass.max() - 20
    q, k, rho_c = (np.broadcast_to(v, kept.shape)[kept] for v in (q, k, rho_c))
    biases = [
        _truncated_moments(958.2 - q, 15, 15),
        _truncated_moments(68 - rise[kept], 0.005 * rise[kept], 1.7),
    ]
    means = [q, k, rho_c, *(bias[0] for bias in biases)]
    variances = [0 * q] * 3 + [bias[1] for bias in biases]
    return on_grid(tp.network(slab_study()), log_mass[kept], means, variances)


def _truncated_moments(centre, sd, half_width):
    low, high = (-half_width - centre) / sd, (half_width - centre) / sd
    mass = stats.norm.cdf(high) - stats.norm.cdf(low)
    shift = (stats.norm.pdf(low) - stats.norm.pdf(high)) / mass
    edge = (low * stats.norm.pdf(low) - high * stats.norm.pdf(high)) / mass
    return centre + sd * shift, sd**2 * (1 + edge - shift**2)


PROBLEMS = [gaussian, banana, two_modes, against_bounds, hierarchical, belief_network]


def ridge(**size):
    """Sixteen bounded parameters seen through five outputs of a kernel surrogate.

    There is no closed form. Moments are from a long NUTS run, and the evidence is left unknown.
    """
    model = runpy.run_path(outside_file("benchmarks", "ridge.py"))["ridge"](**size)
    run = tp.sample(model, "nuts", draws=8000, random_seed=0, predictive=False, progressbar=False)
    theta = run.posterior["theta"].values
    return Problem(model, theta.mean((0, 1)), theta.std((0, 1)), np.nan)
