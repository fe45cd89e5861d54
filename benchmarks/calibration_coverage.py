"""How often 90 % intervals cover the truth, over simulated calibrations of a surrogate.

Each truth is read at two settings, and a third is predicted. One chain is run for each.
"""

import sys
import warnings

import numpy as np

import thermal_pymc as tp
from tests.simulator import PRIORS, campaign, table_of_runs

REGIMES = {"few runs": (16, 0.0), "plenty of runs": (200, 0.0), "real discrepancy": (200, 2.0)}
TRUTHS = {"latent": 100, "diagonal": 20}


def coverage(surrogate, discrepancy, likelihood, seed):
    truth, observed = campaign(np.random.default_rng(seed), [0, 40, 20], discrepancy)
    result = tp.calibrate(
        surrogate, observed[:2], settings={"start": [0, 40]}, priors=PRIORS, likelihood=likelihood,
        chains=1, cores=1, draws=512, random_seed=seed, progressbar=False, predictive=False,
    )  # fmt: skip
    table, new = result.parameters, result.predict({"start": 20}, draws=200).isel(experiment=0)
    values = list(truth.values())
    parameters = np.mean((table.lower_90 < values) & (values < table.upper_90))
    return parameters, float(((new.lower < observed[2]) & (observed[2] < new.upper)).mean())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for likelihood in sys.argv[1:] or TRUTHS:
        for regime, (runs, discrepancy) in REGIMES.items():
            rows = []
            for seed in range(TRUTHS[likelihood]):
                if seed % 10 == 0:  # a fresh design, so that no one surrogate decides the result
                    surrogate = tp.fit_surrogate(*table_of_runs(runs, seed), progressbar=False)
                rows.append(coverage(surrogate, discrepancy, likelihood, seed))
            means, errors = np.mean(rows, 0), np.std(rows, 0, ddof=1) / np.sqrt(len(rows))
            print(
                f"{likelihood}, {regime}: parameters {means[0]:.1%} ± {errors[0]:.1%}, "
                f"held-out traces {means[1]:.1%} ± {errors[1]:.1%}",
                flush=True,
            )
