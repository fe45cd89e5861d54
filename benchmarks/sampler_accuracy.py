"""IISGA with its defaults over many seeds, and the histogram weighting against dimension."""

import warnings

import arviz as az
import numpy as np
import pymc as pm
from scipy import stats

import thermal_pymc as tp
from tests.problems import PROBLEMS, Problem, ridge

QUIET = {"cores": 1, "progressbar": False, "predictive": False}


def over_seeds(name, problem, seeds=20):
    rows, means, sizes = [], [], []
    for seed in range(seeds):
        result = tp.sample(problem.model, "iisga", random_seed=seed, **QUIET)
        draws, attrs = problem.draws(result), result.posterior.attrs
        rows.append((*problem.errors(draws), attrs["log_evidence"], attrs["log_evidence_se"]))
        means.append(draws.mean((0, 1)))
        sizes.append([az.ess(draws[..., i]) for i in range(draws.shape[2])])
    mean_gap, width_gap, evidence, error = np.transpose(rows)
    # Where the evidence is unknown, the seeds are compared with their own mean.
    gap = np.abs(evidence - np.nan_to_num(problem.log_evidence, nan=evidence.mean()))
    implied = problem.sd**2 / np.var(means, axis=0, ddof=1)
    print(
        f"{name}: {np.sum((mean_gap < 0.1) & (width_gap < 0.1) & (gap < 0.2))} of {seeds} right; "
        f"worst mean {mean_gap.max():.3f} sd, width {width_gap.max():.1%}, "
        f"evidence {gap.max():.3f} "
        f"(mean {evidence.mean():.3f}); within two errors {np.sum(gap < 2 * error)}; "
        f"implied over reported ESS {stats.gmean(implied / np.mean(sizes, axis=0)):.2f}",
        flush=True,
    )


def histogram(dimensions):
    with pm.Model() as model:
        x = pm.Uniform("x", 0, 1, shape=dimensions)
        pm.Normal("y", x, 0.05, observed=np.full(dimensions, 0.4))
    problem = Problem(model, 0.4, 0.05, 0.0)
    result = tp.sample(model, "iisga", weighting="histogram", random_seed=0, **QUIET)
    mean_gap, width_gap = problem.errors(problem.draws(result))
    attrs = result.posterior.attrs
    print(
        f"histogram, {dimensions} dimensions: means {mean_gap:.2f} sd, widths {width_gap:.0%}, "
        f"evidence {attrs['log_evidence']:+.2f}, converged {attrs['converged']}",
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for dimensions in (1, 2, 3, 4, 6, 8, 16):
        histogram(dimensions)
    for build in PROBLEMS:
        over_seeds(build.__name__, build())
    for size in ({}, {"seed": 4, "parameters": 8, "runs": 200}, {"seed": 5, "parameters": 24}):
        over_seeds(f"ridge {size}", ridge(**size))
