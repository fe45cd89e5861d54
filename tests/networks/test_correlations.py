"""Correlated populations, against closed forms, quadrature and SciPy. Readings are synthetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import thermal_pymc as tp
from tests.networks.linear import TIMES
from tests.studies import normal
from thermal_pymc.inference.coordinates import specimen_at
from thermal_pymc.inference.marginals import inputs_at_scores
from thermal_pymc.inference.population.density import Density
from thermal_pymc.inference.results.convergence import mean_error
from thermal_pymc.inference.target import target_of
from thermal_pymc.networks.unknowns import Unknowns
from thermal_pymc.tensors.graphs import NumpyFunction

SIGMA = 0.3
DESIGN = np.column_stack([TIMES / 100, np.ones(3)])  # the rise is DESIGN @ (a, b)
MEANS, SDS = np.array([5.0, 2.0]), np.array([0.5, 1.0])
ANY = {"dist": "Uniform", "lower": -1, "upper": 1}
OPTIONS = {"cores": 1, "progressbar": False, "predictive": False, "random_seed": 0}


def varying(dist="Normal", **keys):
    return {"dist": dist, "per_experiment": True} | keys


NORMALS = {"a": varying(mu=5, sigma=0.5), "b": varying(mu=2, sigma=1)}


def model_of(function):
    name = f"linear.py:{function}"
    return {"kind": "pytensor", "function": name, "times": list(TIMES), "sensors": ["T"]}


def study_of(pairs, rises, inputs=NORMALS, function="line", own=None, **keys):
    """`pairs` maps two letters to their correlation, and `own` an experiment to its inputs."""
    experiments = [
        {
            "name": f"test {index}",
            "data": pd.DataFrame({"time": TIMES, "T": 20 + rise}),
            "sensors": {"T": {}},
            "error": {"sigma": SIGMA},
            "inputs": (own or {}).get(index, {}),
        }
        for index, rise in enumerate(rises)
    ]
    return tp.Study(
        Path(__file__).parent,
        model=model_of(function),
        inputs=inputs,
        experiments=experiments,
        correlations=[{"inputs": list(pair), "correlation": v} for pair, v in pairs.items()],
        calibrate={"likelihood": "independent"},
        **keys,
    )


def covariance(correlation, sds=SDS):
    return np.array([[1, correlation], [correlation, 1]]) * np.outer(sds, sds)


def rise_of_specimens(correlation):
    spread = DESIGN @ covariance(correlation) @ DESIGN.T + SIGMA**2 * np.eye(3)
    return stats.multivariate_normal(DESIGN @ MEANS, spread)


def rises_of(count, correlation=0.8):
    return rise_of_specimens(correlation).rvs(count, np.random.default_rng(0)).reshape(count, 3)


def log_copula(scores, matrix):
    joint = stats.multivariate_normal(cov=matrix).logpdf(scores)
    return joint - stats.norm.logpdf(scores).sum(-1)


def log_densities(model, values):
    """The log prior and the log likelihood, with no Jacobians."""
    nodes = model.free_RVs
    prior = sum(pm.logp(node, node).sum() for node in nodes)
    function = NumpyFunction(nodes, [prior, sum(model.potentials)])
    return function(*(np.asarray(values[node.name], float) for node in nodes))


def assert_mean(draws, expected):
    assert float(draws.mean()) == pytest.approx(expected, abs=4 * mean_error(np.asarray(draws)))


THREE = NORMALS | {"c": varying(mu=0, sigma=1)}


@pytest.mark.parametrize(
    ("pairs", "inputs", "message"),
    [
        ({("a", "bb"): 0.5}, {}, r"correlations\[0\].*unknown input 'bb'"),
        ({"ab": 0.5}, {"b": 2.0}, "'b' is a known number"),
        ({"ab": 0.5}, {"b": normal(2, 1)}, "'b' has no population; add per_experiment"),
        ({"aa": 0.5}, {}, "names 'a' twice"),
        ({"ab": 0.5, "ba": 0.5}, {}, r"correlations\[1\].*correlations\[0\] already"),
        ({"ab": 1.0}, {}, "above -1 and below 1"),
        ({"ab": -60}, {}, "above -1 and below 1"),
        ({"ab": normal(60, 10)}, {}, "outside -1 to 1"),
        ({"ab": ANY | {"per_experiment": True}}, {}, "share one correlation"),
        ({"ab": 0.9, "ac": 0.9}, {}, "not positive definite.*not listed.*by 0.78"),
        ({"ab": 0.9, "ac": 0.9, "bc": -0.9}, {}, "not positive definite.*by 0.55"),
        ({"ab": 0.6, "ac": ANY}, {}, "the priors allow.*narrow the priors"),
    ],
)
def test_a_correlation_that_cannot_act_is_refused(pairs, inputs, message):
    with pytest.raises(tp.InputError, match=message):
        study_of(pairs, rises_of(1), THREE | inputs, "parabola")


# Each prior, and the same distribution in SciPy before it is cut.
FAMILIES = [
    (varying(mu=1, sigma=1, lower=0.5, upper=3), stats.norm(1, 1)),
    (varying("LogNormal", mu=0.3, sigma=0.4, upper=2), stats.lognorm(0.4, 0, np.exp(0.3))),
    (varying("Uniform", lower=1, upper=4), stats.uniform(1, 3)),
    (varying("Gamma", alpha=3, beta=2, lower=0.7), stats.gamma(3, 0, 0.5)),
    (varying("StudentT", nu=4, mu=1, sigma=2), stats.t(4, 1, 2)),
    (varying("Triangular", lower=0, c=1, upper=4), stats.triang(0.25, 0, 4)),
]


def cut(family):
    """The log density and the normal score of the distribution with its cuts."""
    keys, twin = family
    least, most = twin.cdf([keys.get("lower", -np.inf), keys.get("upper", np.inf)])
    return (
        lambda x: twin.logpdf(x) - np.log(most - least),
        lambda x: stats.norm.ppf((twin.cdf(x) - least) / (most - least)),
    )


@pytest.mark.parametrize("families", [FAMILIES[:3], FAMILIES[3:], FAMILIES[3::-1][:3]])
def test_any_priors_keep_their_shapes_and_get_the_correlations_of_their_scores(families):
    pairs = {"ab": 0.7, "ca": -0.5, "bc": -0.1}
    matrix = np.array([[1, 0.7, -0.5], [0.7, 1, -0.1], [-0.5, -0.1, 1]])
    inputs = {name: keys for name, (keys, _) in zip("abc", families, strict=True)}
    study = study_of(pairs, rises_of(2), inputs, "parabola")
    model, rng = tp.joint_network(study), np.random.default_rng(0)
    densities, scorers = zip(*map(cut, families), strict=True)

    def scores_of(values):
        return np.stack([score(values[n]) for n, score in zip("abc", scorers, strict=True)], -1)

    drawn = target_of(model).forward.prior(4000, rng)
    independent = dict(zip("abc", rng.normal(size=(3, 8000)), strict=True))
    new = specimen_at(Unknowns(study), study.experiments[0].priors, {}, independent)
    for values in (drawn, new):
        scores = scores_of(values).reshape(8000, 3)
        assert scores.T @ scores / 8000 == pytest.approx(matrix, abs=4 * np.sqrt(2 / 8000))
    assert abs(np.corrcoef(drawn["c"].T)[0, 1]) < 4 / np.sqrt(4000)

    point = {name: values[0] for name, values in drawn.items()}
    apart = sum(density(point[n]).sum() for n, density in zip("abc", densities, strict=True))
    expected = apart + log_copula(scores_of(point), matrix).sum()
    assert log_densities(model, point)[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("cuts", [{"lower": 1.5}, {"lower": 1.5, "upper": 3}])
def test_unknown_populations_that_are_cut_have_the_right_density_and_gradient(cuts):
    sigma = {"dist": "LogNormal", "mu": 0, "sigma": 0.3}
    unknown = varying(mu=normal(2, 0.3), sigma=sigma, **cuts)
    model = tp.joint_network(study_of({"ab": 0.7}, rises_of(2), NORMALS | {"b": unknown}))
    point = {"b_mu": 2.2, "b_sigma": 0.8, "a": np.array([5.5, 4.4]), "b": np.array([2.9, 1.6])}
    density, score = cut((cuts, stats.norm(2.2, 0.8)))
    scores = np.column_stack([(point["a"] - 5) / 0.5, score(point["b"])])
    expected = stats.norm(2, 0.3).logpdf(2.2) + stats.lognorm(0.3).logpdf(0.8)
    expected += (stats.norm(5, 0.5).logpdf(point["a"]) + density(point["b"])).sum()
    expected += log_copula(scores, covariance(0.7, np.ones(2))).sum()
    assert log_densities(model, point)[0] == pytest.approx(expected)

    target = target_of(model)
    flat = target.unconstrain({name: np.array([value]) for name, value in point.items()}).T
    of_flat, steps = Density(target), 1e-6 * np.eye(len(flat))
    slopes = (of_flat(flat + steps)[0].log_prior - of_flat(flat - steps)[0].log_prior) / 2e-6
    assert of_flat(flat, gradients=True)[0].prior_gradient[:, 0] == pytest.approx(slopes, rel=1e-5)


def test_a_specimen_with_a_known_input_keeps_the_correlation_of_its_others():
    pairs = {"ab": 0.7, "ac": -0.5, "bc": -0.1}
    own = {0: {"a": 5.0}, 2: {"b": varying(mu=3, sigma=2)}}
    model = tp.joint_network(study_of(pairs, rises_of(3), THREE, "parabola", own))
    point = {"a": [5.5, 4.0], "b": [1.0, 2.5, 6.0], "c": [0.3, -1.0, 0.8]}
    matrix = np.array([[1, 0.7, -0.5], [0.7, 1, -0.1], [-0.5, -0.1, 1]])
    expected = stats.multivariate_normal([2, 0], matrix[1:, 1:]).logpdf([1.0, 0.3])
    for means, sds, values in [
        ([5, 2, 0], [0.5, 1, 1], [5.5, 2.5, -1.0]),
        ([5, 3, 0], [0.5, 2, 1], [4.0, 6.0, 0.8]),
    ]:
        expected += stats.multivariate_normal(means, matrix * np.outer(sds, sds)).logpdf(values)
    assert log_densities(model, point)[0] == pytest.approx(expected)


@pytest.mark.parametrize("correlation", [0.6, -0.98])
def test_the_evidence_and_own_values_of_a_linear_model_are_gaussian(correlation):
    rises = rises_of(6, correlation)
    result = tp.calibrate(study_of({"ab": correlation}, rises), method="nested", **OPTIONS)
    attrs, readings = result.posterior.attrs, rise_of_specimens(correlation)
    assert attrs["converged"]
    exact = readings.logpdf(rises).sum()
    assert attrs["log_evidence"] == pytest.approx(exact, abs=4 * attrs["log_evidence_se"])
    gain = covariance(correlation) @ DESIGN.T @ np.linalg.inv(readings.cov)
    for name, mean in zip("ab", MEANS + gain @ (rises[0] - readings.mean), strict=True):
        assert_mean(result.posterior[name][..., 0], mean)


def test_the_evidence_with_a_cut_and_a_uniform_prior_matches_quadrature():
    families = (varying(mu=5, sigma=0.5, lower=4.6), stats.norm(5, 0.5)), FAMILIES[2]
    rises = np.array([[5.2, 2.8], [4.9, 1.9], [5.6, 3.3]]) @ DESIGN.T
    edges = np.linspace(4.6, 8, 401), np.linspace(1, 4, 401)
    grid = np.stack(np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in edges)), -1).reshape(-1, 2)
    columns = list(zip(map(cut, families), grid.T, strict=True))
    scores = np.column_stack([score(x) for (_, score), x in columns])
    prior = sum(density(x) for (density, _), x in columns) + np.log(3.4 * 3 / 400**2)
    prior += log_copula(scores, covariance(0.8, np.ones(2)))
    exact = sum(
        logsumexp(prior + stats.norm.logpdf(rise, grid @ DESIGN.T, SIGMA).sum(1)) for rise in rises
    )
    study = study_of({"ab": 0.8}, rises, {"a": families[0][0], "b": families[1][0]})
    attrs = tp.calibrate(study, method="nested", **OPTIONS).posterior.attrs
    assert attrs["log_evidence"] == pytest.approx(exact, abs=4 * attrs["log_evidence_se"])


@pytest.mark.parametrize("method", ["nested", "iisga"])
def test_a_learnt_correlation_has_the_posterior_that_quadrature_gives(method):
    rises, grid = rises_of(4), np.linspace(-1, 1, 401)[1::2]
    logs = np.array([rise_of_specimens(each).logpdf(rises).sum() for each in grid])
    weights = np.exp(logs - logsumexp(logs))
    result = tp.calibrate(study_of({"ab": ANY}, rises), method=method, **OPTIONS)
    draws = result.posterior["a_b_correlation"]
    assert result.converged
    assert_mean(draws, weights @ grid)
    assert_mean(draws**2, weights @ grid**2)
    # A new specimen's variance is linear in the correlation. The band is from a few hundred draws.
    predicted = result.predict(times=[100.0])
    assert predicted.sd.item() ** 2 == pytest.approx(
        rise_of_specimens(weights @ grid).cov[1, 1], rel=0.15
    )


def test_material_tests_on_one_row_are_of_one_specimen():
    table = pd.DataFrame({"temperature": 20.0, "a": [5.4, 4.1, np.nan], "b": [2.9, 0.7, 3.0]})
    together = [{"data": table, "columns": {"a": "a", "b": "b"}, "sigma": {"a": 0.2}}]
    apart = [together[0] | {"columns": {"a": "a"}}, {"data": table, "columns": {"b": "b"}}]
    point = {"a": [5.0], "b": [2.0], "a_b_correlation": 0.7}

    def log_likelihood(materials):
        study = study_of({"ab": ANY}, rises_of(1), materials=materials)
        return log_densities(tp.joint_network(study), point)[1]

    for materials, correlation in [(together, 0.7), (apart, 0.0)]:
        rows = stats.multivariate_normal(MEANS, covariance(correlation) + np.diag([0.2**2, 0]))
        expected = rows.logpdf(table[["a", "b"]][:2]).sum() + stats.norm(2, 1).logpdf(3.0)
        assert log_likelihood(materials) - log_likelihood([]) == pytest.approx(expected)


# Of a slab too thick for the heat to cross, whose face rises by 2 q √(t / (π k ρC)).
LOG_NORMALS = {
    "k": varying("LogNormal", mu=np.log(0.06), sigma=0.15),
    "rho_c": varying("LogNormal", mu=np.log(4e5), sigma=0.1),
}
THICK = {"initial": 25, "q": 1000, "thickness": 0.2}
MEDIAN_RISE = 2000 * np.sqrt(100 / (np.pi * 0.06 * 4e5))
ONE_READING = {
    "data": pd.DataFrame({"time": [100.0], "face": [25 + MEDIAN_RISE]}),
    "sensors": {"face": {"depth": 0}},
    "error": {"sigma": 0.1},
}


def sd_of_log_rise(correlation):
    return np.sqrt(0.15**2 + 0.1**2 + 2 * correlation * 0.15 * 0.1) / 2


def thick_slab(correlation, **keys):
    correlations = [{"inputs": ["k", "rho_c"], "correlation": correlation}]
    return tp.Study(model={"kind": "slab"}, correlations=correlations, **keys)


@pytest.mark.parametrize(
    ("correlation", "values"),
    [(0.6, 0.6), (-0.6, -0.6), (ANY | {"lower": 0, "upper": 0.8}, np.linspace(0, 0.8, 201)[1::2])],
)
def test_the_chance_of_failure_with_log_normals_given_only_for_the_design(correlation, values):
    asked = {"limit": 25 + 1.35 * MEDIAN_RISE, "time": 100, "inputs": LOG_NORMALS}
    result = tp.compliance(thick_slab(correlation, inputs=THICK, compliance=asked), random_seed=0)
    exact = np.mean(stats.norm.sf(np.log(1.35) / sd_of_log_rise(values)))
    assert result.probability == pytest.approx(exact, rel=0.05)


def test_a_readings_own_factor_and_its_network_are_correlated_too():
    study = thick_slab(0.6, inputs=THICK | LOG_NORMALS, experiments=[ONE_READING])
    [upper] = tp.validate(study, random_seed=0, progressbar=False).predictive_upper
    assert np.log((upper - 25) / MEDIAN_RISE) == pytest.approx(1.96 * sd_of_log_rise(0.6), rel=0.02)
    drawn = target_of(tp.network(study)).forward.prior(4000, np.random.default_rng(0))
    assert np.corrcoef(np.log([drawn["k"], drawn["rho_c"]]))[0, 1] == pytest.approx(0.6, abs=0.04)


def test_measuring_one_input_tells_of_the_other():
    inputs = THICK | {"k": varying(mu=0.06, sigma=0.005), "rho_c": varying(mu=4e5, sigma=3e4)}
    measured = {"rho_c": {"value": 4.5e5, "sigma": 4e4}}
    study = thick_slab(0.6, inputs=inputs, experiments=[ONE_READING | {"measured": measured}])
    [each] = study.experiments
    at_scores = inputs_at_scores(study.model, each, each.measured, correlations=study.correlations)
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    k = at_scores(np.reshape(np.meshgrid(nodes, nodes), (2, -1)))["k"]
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    # The measurement has the sd 5e4, and the correlation 0.6 × 3 / 5 with k.
    assert weights @ k == pytest.approx(0.06 + 0.36 * 0.005, rel=1e-4)
    assert weights @ (k - weights @ k) ** 2 == pytest.approx(0.005**2 * (1 - 0.36**2), rel=1e-3)


def test_a_rival_keeps_the_correlations_of_the_inputs_that_vary_in_it():
    layer = {"thickness": "thickness", "k": "k", "rho_c": 4e5}
    wall = {"kind": "wall", "layers": [layer], "front": {"flux": "q"}}
    flux = varying(mu=1000, sigma=30)
    rivals = [
        {"name": "lacks rho_c", "model": wall},
        {"name": "knows k", "model": {"kind": "slab"}, "inputs": {"k": 0.06}},
        {"name": "varies q", "model": {"kind": "slab"}, "inputs": {"q": flux}},
    ]
    study = tp.Study(
        model={"kind": "slab"},
        inputs=THICK | LOG_NORMALS,
        experiments=[ONE_READING],
        correlations=[
            {"inputs": ["k", "rho_c"], "correlation": 0.5},
            {"inputs": ["q", "rho_c"], "correlation": ANY | {"lower": 0, "upper": 0.8}},
        ],
        rivals=rivals,
    )
    kept = [[each.inputs for each in s.correlations] for s in (study, *study.rivals.values())]
    assert kept == [[("k", "rho_c")], [], [], [("k", "rho_c"), ("q", "rho_c")]]
