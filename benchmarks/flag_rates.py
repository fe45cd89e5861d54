"""How often a sound calibration is flagged, and how often its readings stop a verdict of "meets".

The campaigns are synthetic slabs whose truth is drawn from their own priors. They have 1 to 24
specimens, one or two sensors and 5 to 1,000 readings in a trace. In every third, the model also
errs by a smooth 1 to 3 % of the rise, which may be flagged but should stop no verdict.
"""

import time

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import thermal_pymc as tp
from benchmarks.seeded import main, print_rate
from tests.questions.slabs import DEPTHS, normal, rise, slab_study

_CENTRES = {"k": 0.06, "rho_c": 4e5}


def trial(seed):
    rng = np.random.default_rng([seed, 31])
    kind = rng.choice(["normal", "uniform", "population", "hyperpriors"])
    count = rng.choice([1, 1, 3] if kind in ("normal", "uniform") else [3, 8, 24])
    times = np.linspace(0, 1000, 1 + rng.choice([5, 20] if count > 3 else [5, 20, 200, 1000]))[1:]
    sensors = list(DEPTHS)[: rng.choice([1, 2])]
    noise, sd = rng.choice(["white", "correlated", "learnt"]), rng.choice([0.05, 0.3, 1.5])
    bias, model_error = rng.choice([0.0, 1.0]), rng.uniform(0.01, 0.03) * (seed % 3 == 2)
    priors, specimens = _priors_and_specimens(kind, count + 10, rng)
    tables = []
    for specimen in specimens.iloc[:count].to_dict("records"):
        table = {"time": times}
        for name in sensors:
            wave = np.sin(rng.uniform(3, 9) * times / 1000 + rng.uniform(0, 2 * np.pi))
            true = 25 + rise(times, DEPTHS[name], **specimen) * (1 + model_error * 2**0.5 * wave)
            table[name] = true + rng.uniform(-bias, bias) + sd * _noise(noise, times, rng)
        tables.append(pd.DataFrame(table))
    error = {"bias": bias} | ({} if noise == "learnt" else {"sigma": sd})
    keys = {}
    if kind in ("population", "hyperpriors") and rng.random() < 0.5:
        tests = specimens.iloc[count:].assign(temperature=20.0)
        keys["materials"] = [{"data": tests, "columns": {name: name for name in _CENTRES}}]
    study = slab_study(tables, priors, error, **keys)
    result = tp.calibrate(study, method="nested", random_seed=seed, progressbar=False)
    start = time.process_time()
    doubts = [doubt for doubt in result.doubts if doubt.kind != "combination"]
    return {
        "kind": kind,
        "model_error": model_error,
        "flags": [doubt.finding for doubt in doubts],
        "is_grave": any(doubt.is_grave for doubt in doubts),
        "is_unresolved": len(doubts) < len(result.doubts),
        "sensors": len(sensors),
        "cpu_checks": time.process_time() - start,
    }


def _priors_and_specimens(kind, count, rng):
    priors, values = {}, {}
    for name, centre in _CENTRES.items():
        if kind == "normal":
            priors[name], values[name] = normal(centre, centre / 8), rng.normal(centre, centre / 8)
        elif kind == "uniform":
            priors[name] = {"dist": "Uniform", "lower": 0.7 * centre, "upper": 1.3 * centre}
            values[name] = centre * rng.uniform(0.7, 1.3)
        else:
            mu, sigma, written = centre, 0.04 * centre, (centre, 0.04 * centre)
            if kind == "hyperpriors":
                mu, sigma = rng.normal(centre, centre / 10), abs(rng.normal(0, centre / 20))
                written = normal(centre, centre / 10), {"dist": "HalfNormal", "sigma": centre / 20}
            priors[name] = normal(*written, per_experiment=True)
            values[name] = rng.normal(mu, sigma, count)
    return priors, pd.DataFrame(values, index=range(count))


def _noise(kind, times, rng):
    """Of unit variance. Correlated noise has half of that in a process that lasts 30 s."""
    white, shocks = rng.standard_normal((2, len(times)))
    if kind != "correlated":
        return white
    kept = np.exp(-times[0] / 30)
    shocks[1:] *= np.sqrt(1 - kept**2)
    return (white + lfilter([1], [1, -kept], shocks)) / 2**0.5


def report(rows):
    rows = rows[rows.crash.isna()]
    exact, erring = rows[rows.model_error == 0], rows[rows.model_error > 0]
    print_rate(
        "An exact model is flagged", exact["flags"].map(bool), at_most=0.03, seeds=exact.seed
    )
    print_rate("Its verdict is stopped", exact.is_grave, at_most=0.02, seeds=exact.seed)
    print_rate(
        "With a model error, it is stopped", erring.is_grave, at_most=0.05, seeds=erring.seed
    )
    for sensors, part in rows.groupby("sensors"):
        print_rate(f"Fixed only in combination, with {sensors:.0f} sensors", part.is_unresolved)
    print(
        f"The checks take {rows.cpu_checks.median():.2f} s, and {rows.cpu_checks.max():.2f} at most"
    )


if __name__ == "__main__":
    main(__doc__, trial, report, "0:300")
