"""The compliance interval over simulated campaigns, and the cost of the joint verdict."""

import sys
import time
import warnings

import numpy as np
from scipy import stats

import thermal_pymc as tp
from tests.campaigns import REGULATORY, campaign, experiments
from tests.quadrature import rise_per_flux


def true_probability(k, rho_c):
    """By quadrature: for each ρC, the face passes the limit below one value of k."""
    capacities = rho_c[0] + rho_c[1] * stats.norm.ppf((np.arange(400) + 0.5) / 400)
    grid = np.geomspace(0.005, 0.3, 600)
    faces = 25 + 3500 * rise_per_flux(grid, capacities[:, None], 0.019, 0, 1000)
    return stats.norm(*k).cdf([np.interp(-900, -face, grid) for face in faces]).mean()


def coverage(count=200):
    """Each campaign has its own population, so that the true probability varies."""
    covered, unfinished = 0, 0
    for seed in range(count):
        rng = np.random.default_rng(seed)
        k = rng.normal(0.063, 0.004), rng.uniform(0.004, 0.011)
        rho_c = rng.normal(4e5, 2e4), rng.uniform(2e4, 4.5e4)
        study = campaign(experiments(rng, k=k, rho_c=rho_c), compliance=REGULATORY)
        result = tp.compliance(study, random_seed=seed)
        covered += result.interval[0] < true_probability(k, rho_c) < result.interval[1]
        unfinished += not result.converged
    print(f"90 % intervals cover {covered} of {count}; {unfinished} did not converge", flush=True)


def scaling():
    for specimens in (8, 8, 80):  # the first warms up
        seconds = []
        for seed in range(5):
            study = campaign(experiments(np.random.default_rng(seed), specimens))
            start = time.perf_counter()
            tp.joint_factor(study, random_seed=seed)
            seconds.append(time.perf_counter() - start)
        print(f"{specimens} experiments: median {np.median(seconds):.2f} s", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ("coverage", "scaling"):
        globals()[name]()
