"""How often 90 % intervals cover the truth, over simulated calibrations of a surrogate.

Each truth is read at a few settings, and predicted at one between them and one beyond them. One
chain is run for each.
"""

import sys
import warnings

import numpy as np

import thermal_pymc as tp
from tests.simulator import PRIORS, campaign, table_of_runs

# Runs, the size of the discrepancy, and the settings that are read.
REGIMES = {
    "few runs": (16, 0.0, [0, 40]),
    "plenty of runs": (200, 0.0, [0, 40]),
    "real discrepancy, two experiments": (200, 2.0, [0, 40]),
    "real discrepancy, three experiments": (200, 2.0, [-15, 5, 40]),
}
PREDICTED = {"between": 20, "beyond": 55}
TRUTHS = {"latent": 100, "diagonal": 20}


def coverage(surrogate, discrepancy, starts, likelihood, seed):
    new_starts = list(PREDICTED.values())
    truth, observed = campaign(np.random.default_rng(seed), starts + new_starts, discrepancy)
    fitted, held_out = observed[: len(starts)], observed[len(starts) :]
    result = tp.calibrate(
        surrogate, fitted, settings={"start": starts}, priors=PRIORS, likelihood=likelihood,
        chains=1, cores=1, draws=512, random_seed=seed, progressbar=False, predictive=False,
    )  # fmt: skip
    table, new = result.parameters, result.predict({"start": new_starts}, draws=200)
    values = list(truth.values())
    parameters = np.mean((table.lower_90 < values) & (values < table.upper_90))
    traces = ((new.lower < held_out) & (held_out < new.upper)).mean(["sensor", "time"])
    return parameters, *traces.values


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for likelihood in sys.argv[1:] or TRUTHS:
        for regime, (runs, discrepancy, starts) in REGIMES.items():
            rows = []
            for seed in range(TRUTHS[likelihood]):
                if seed % 10 == 0:  # a fresh design, so that no one surrogate decides the result
                    surrogate = tp.fit_surrogate(*table_of_runs(runs, seed), progressbar=False)
                rows.append(coverage(surrogate, discrepancy, starts, likelihood, seed))
            means, errors = np.mean(rows, 0), np.std(rows, 0, ddof=1) / np.sqrt(len(rows))
            cells = zip(["parameters", *PREDICTED], means, errors, strict=True)
            text = ", ".join(f"{name} {mean:.1%} ± {error:.1%}" for name, mean, error in cells)
            print(f"{likelihood}, {regime}: {text}", flush=True)
