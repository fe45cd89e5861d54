"""Bayes factors against quadrature: random readings, and repeated runs of case 2."""

import warnings

import numpy as np

import thermal_pymc as tp
from tests.quadrature import rise_per_flux, slab_factors
from tests.studies import slab_study


def random_case(rng):
    """A specimen up to six prior standard deviations out, read at the face or below it."""
    thickness, time = rng.uniform(0.0127, 0.0254), rng.uniform(200, 1000)
    depth = thickness * rng.choice([0, rng.uniform(0, 0.7)])
    direction = rng.normal(size=3)
    scores = rng.uniform(0, 6) * direction / np.linalg.norm(direction)
    q, k, rho_c = [1000, 0.0639, 4.2e5] + scores * [30, 0.0087, 0.172e5]
    return {
        "reading": 25 + q * rise_per_flux(k, rho_c, thickness, depth, time),
        "flux": rng.choice([None, q + rng.normal(0, 15)]),
        "bias": rng.choice([0, rng.uniform(0.5, 3)]),
        "thickness": thickness,
        "time": time,
        "depth": depth,
        "floor": 0.1,
    }


def from_the_likelihood(cases=100):
    rng = np.random.default_rng(2027)
    gaps, errors = [], []
    for _ in range(cases):
        case = random_case(rng)
        row = tp.validate(slab_study(**case), random_seed=rng).iloc[0]
        gaps.append(row.log10_bayes_factor - slab_factors(**case, nodes=600)["log10_bayes_factor"])
        errors.append(row.log10_mcse)
    report("validate", np.array(gaps), np.array(errors))


def from_draws(runs=100):
    model, truth = tp.network(slab_study()), slab_factors()["log10_bayes_factor"]
    for options in ({"chains": 1}, {}, {"method": "nuts"}):
        results = (
            tp.sample(model, random_seed=seed, progressbar=False, **options) for seed in range(runs)
        )
        factors = [tp.bayes_factor(result, "T", at=91.0) for result in results]
        gaps, errors = np.array([(f.log10 - truth, f.log10_mcse) for f in factors]).T
        report(f"bayes_factor {options}", gaps, errors)


def report(label, gaps, errors):
    print(
        f"{label}: RMS gap {np.sqrt(np.mean(gaps**2)):.4f}, largest {np.abs(gaps).max():.4f}; "
        f"median error {np.median(errors):.4f}, largest {errors.max():.4f}; "
        f"within two errors {np.mean(np.abs(gaps) < 2 * errors):.0%}"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    from_the_likelihood()
    from_draws()
