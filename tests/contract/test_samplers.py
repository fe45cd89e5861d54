"""The sampler changes the cost, and never the posterior."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

import thermal_pymc as tp
from tests.contract.problem import SENSOR, assert_mean_and_sd, uniform
from tests.studies import normal

OPTIONS = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False, "predictive": False}
EFFORT = {
    "metropolis": {"draws": 5000},
    "nuts": {"draws": 2500, "tune": 300},
    "slice": {"draws": 1000, "tune": 100},
    "smc": {"draws": 1000},
}


def quadrature(posed, nodes):
    """The mean and sd of each unknown, and the log evidence.

    `nodes` are values of the other unknowns, with their prior weights. Given them, q is normal.
    """
    means, sds, logs = np.transpose([posed.regression(values=values) for values, _ in nodes])
    weights = np.array([weight for _, weight in nodes]) * np.exp(logs)
    evidence, weights = weights.sum(), weights / weights.sum()
    columns = {name: (np.array([v[name] for v, _ in nodes]), 0.0) for name in nodes[0][0]}
    moments = {}
    for name, (values, spread) in (columns | {"q": (means, sds)}).items():
        mean = weights @ values
        moments[name] = mean, np.sqrt(weights @ ((values - mean) ** 2 + spread**2))
    return moments, np.log(evidence)


def legendre(lower, upper, count):
    places, weights = np.polynomial.legendre.leggauss(count)
    return list(zip(lower + (upper - lower) * (places + 1) / 2, weights / 2, strict=True))


def assert_has_the_posterior(posed, method, moments, log_evidence, **effort):
    effort = EFFORT.get(method, {}) | effort
    result = tp.calibrate(posed.prepared, method=method, **OPTIONS, **effort)
    attrs = result.posterior.attrs
    assert method is None or attrs["method"] == method
    assert {rv.name for rv in result.model.free_RVs} == set(moments)
    for name, (mean, sd) in moments.items():
        assert_mean_and_sd(result.posterior[name].values, mean, sd)
    if method == "nested":  # the others take their error from only two chains
        assert abs(attrs["log_evidence"] - log_evidence) < 4 * attrs["log_evidence_se"] < 0.2


@pytest.fixture(scope="module")
def with_unknown_discrepancy(problem):
    @cache
    def of(algorithm):
        posed = problem("pytensor", algorithm=algorithm, initials=(20.0, 70.0))
        posed = posed.fixed(discrepancy=uniform(0.002, 0.08))
        nodes = [({"error_discrepancy": d}, weight) for d, weight in legendre(0.002, 0.08, 32)]
        return posed, *quadrature(posed, nodes)

    return of


# Those that compile are spread over the algorithms. NUTS and Metropolis meet the binned one below.
@pytest.mark.filterwarnings("ignore::thermal_pymc.ConvergenceWarning")
@pytest.mark.parametrize(
    ("algorithm", "method"),
    [
        *((a, m) for a in ("binned", "spectral") for m in (None, "nested", "iisga", "isa")),
        ("binned", "smc"),
        ("spectral", "slice"),
        ("spectral", "nuts"),
        ("spectral", "metropolis"),
    ],
)
def test_every_sampler_gives_the_same_posterior(with_unknown_discrepancy, algorithm, method):
    posed, *exact = with_unknown_discrepancy(algorithm)
    assert_has_the_posterior(posed, method, *exact)


@pytest.fixture(scope="module")
def called_through_a_sensor(problem):
    posed = problem("python", lag=uniform(0.3, 3), start=normal(0, 0.5)).fixed()
    starts = [(t, 5 * w * stats.norm.pdf(t, 0, 0.5)) for t, w in legendre(-2.5, 2.5, 16)]
    nodes = [
        ({f"lag_{SENSOR}": lag, "start_time": start}, of_lag * of_start)
        for lag, of_lag in legendre(0.3, 3, 10)
        for start, of_start in starts
    ]
    return posed, *quadrature(posed, nodes)


@pytest.mark.filterwarnings("ignore::thermal_pymc.ConvergenceWarning")
@pytest.mark.parametrize("method", [None, "nuts", "metropolis"])
def test_a_called_function_with_a_lag_and_an_uncertain_start(called_through_a_sensor, method):
    posed, *exact = called_through_a_sensor
    assert not posed.prepared.surrogates
    effort = {"draws": 600, "tune": 200, "target_accept": 0.8} if method == "nuts" else {}
    assert_has_the_posterior(posed, method, *exact, **effort)
