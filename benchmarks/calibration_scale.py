"""Large calibrations. Name one: `wide`, `many`, `battery` or `agreement`."""

import resource
import sys
import time
from pathlib import Path

import numpy as np

import thermal_pymc as tp
from tests.simulator import table_of_runs

BATTERY = Path(__file__).parents[1] / "models/thermal-battery/study.toml"


def wide():
    """2,000 runs × 12 sensors × 2,000 times, from runs to predictive bands."""
    times, depths = np.linspace(1, 200, 2000), np.linspace(0.5, 6, 12)[:, None]

    def simulate(heat, diffusion, loss):
        return heat * np.exp(-(depths**2) / (4 * diffusion * times) - loss * times)

    inputs = tp.make_design({"heat": (60, 140), "diffusion": (0.5, 2), "loss": (0.002, 0.02)}, 2000)
    surrogate = tp.fit_surrogate(inputs, np.array([simulate(*row) for row in inputs.to_numpy()]))
    result = tp.calibrate(surrogate, np.random.default_rng(0).normal(simulate(90, 1.2, 0.01), 0.5))
    print(result, result.scores, sep="\n")


def many():
    """10,000 runs with the default surrogate."""
    print(tp.fit_surrogate(*table_of_runs(10_000)))


def battery():
    """Three million draws of the battery example's posterior, from nothing."""
    study = tp.load_study(BATTERY)
    attrs = tp.calibrate(study, draws=750_000, thinned=False, predictive=False).posterior.attrs
    print({key: attrs[key] for key in ("convergence", "min_ess", "likelihood_calls")})


def agreement():
    """IISGA against NUTS on the battery example."""
    result = tp.calibrate(tp.load_study(BATTERY))
    nuts = tp.sample(result.model, "nuts", draws=1000, tune=500, target_accept=0.8, random_seed=0)
    print(result, result.scores, tp.compare_runs(result.idata, nuts, plot=False).to_string())


if __name__ == "__main__":
    start = time.perf_counter()
    globals()[sys.argv[1]]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{sys.argv[1]}: {time.perf_counter() - start:.0f} s, peak {peak:.2f} GiB")
