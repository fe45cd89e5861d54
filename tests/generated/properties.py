"""Priors on k and ρC, and a truth that is drawn from them."""

from dataclasses import dataclass

import numpy as np

from tests.generated.loads import log_uniform, pick

NAMES = ("k", "rho_c")


@dataclass(frozen=True)
class Population:
    """Of (k, ρC): normal, or normal in their logarithms. Without scatter, `sigma` is zero."""

    mu: np.ndarray
    sigma: np.ndarray
    is_logarithmic: bool
    correlation: float = 0.0

    def at(self, scores):
        """(k, ρC) on the last axis, from independent standard normal scores on it."""
        mixing = np.array([[1, self.correlation], [0, np.sqrt(1 - self.correlation**2)]])
        values = self.mu + self.sigma * (scores @ mixing)
        return np.exp(values) if self.is_logarithmic else values

    @property
    def median(self):
        return self.at(np.zeros(2))

    def specimen(self, rng):
        return self.at(rng.normal(size=2))


def draw_properties(rng, nominal, scatter, correlation=0.0):
    """The study's inputs, and the true population.

    `scatter` is "none" for shared unknowns, "known" for a stated population, or "unknown" for one
    whose mean and spread have priors.
    """
    family = pick(rng, Normal=1, LogNormal=1)
    is_logarithmic = family == "LogNormal"
    inputs, mus, sigmas = {}, [], []
    for name, value in zip(NAMES, nominal, strict=True):
        centre, unit = (float(np.log(value)), 1.0) if is_logarithmic else (float(value), value)
        doubt, spread = float(unit * rng.uniform(0.05, 0.12)), unit * log_uniform(rng, 0.015, 0.06)
        if scatter == "none":
            inputs[name] = {"dist": family, "mu": centre, "sigma": doubt}
            mu, sigma = rng.normal(centre, doubt), 0.0
        elif scatter == "known":
            inputs[name] = {"dist": family, "mu": centre, "sigma": spread, "per_experiment": True}
            mu, sigma = centre, spread
        else:
            inputs[name] = {
                "dist": family,
                "mu": {"dist": "Normal", "mu": centre, "sigma": doubt},
                "sigma": {"dist": "LogNormal", "mu": float(np.log(spread)), "sigma": 0.35},
                "per_experiment": True,
            }
            mu, sigma = rng.normal(centre, doubt), rng.lognormal(np.log(spread), 0.35)
        mus.append(mu)
        sigmas.append(sigma)
    return inputs, Population(np.array(mus), np.array(sigmas), is_logarithmic, correlation)
