"""Every kind of model against every question, and every key against the questions that read it.

With its error terms stated the problem is a linear regression, so each answer has a closed form.
"""

from functools import cache

import numpy as np
import pytest
from scipy import integrate, stats

import thermal_pymc as tp
from tests.contract import dense
from tests.contract.problem import (
    GRID,
    KINDS,
    SENSOR,
    SURROGATES,
    assert_mean_and_sd,
    size,
    uniform,
)
from tests.studies import normal
from thermal_pymc.questions.calibration.result import Calibration

VERDICT = {"noise_share": 0.35, "noise_time": 0.05}
JOINT = VERDICT | {"joint_time": 0.9}
ERROR = {"sigma": 0.3, "bias": 0.6}
QUIET = {"random_seed": 0, "progressbar": False}
LN10 = np.log(10)


@pytest.fixture(scope="module")
def posed_as(problem):
    """Two replicates and a limit, which lies where the chance of exceeding it is moderate."""

    @cache
    def of(kind):
        plain = problem(kind, error=ERROR, initials=(20.0, 20.0), count=6).fixed(joint_time=0.9)
        limit = 20.3 + plain.true_rise(np.array([96.0]))[0]
        place = {"depth": plain.place} if kind in ("slab", "wall") else {"sensor": SENSOR}
        more = {"compliance": {"limit": limit, "time": 96} | place, "validate": {"times": [48]}}
        return plain.but(more=more, model={"runs": 40} if kind in ("python-gp", "command") else {})

    return of


@pytest.fixture(scope="module")
def calibrated(posed_as):
    return cache(lambda kind: tp.calibrate(posed_as(kind).prepared, chains=2, cores=1, **QUIET))


def on_the_mesh_of(campaign, posed):
    """The battery's first mesh is coarse, so the oracle reads the one that an answer ended with."""
    if posed.kind == "battery":
        posed = posed.but()
        vars(posed)["prepared"] = campaign.prepared
    return posed


@pytest.fixture(scope="module")
def as_calibrated(posed_as, calibrated):
    """The problem and its calibration."""

    def of(kind):
        result = calibrated(kind)
        return on_the_mesh_of(result.campaign, posed_as(kind)), result

    return of


def assert_log10(ours, mcse, exact):
    """Four Monte Carlo errors, and 0.002 for a solver's or a surrogate's departure from a line."""
    assert mcse < 0.03 and abs(ours - exact) < 4 * mcse + 0.002


def assert_reading_has_its_factor(posed, row, scores=None):
    """B = p(reading | nominal prediction) / p(reading), with the uniform bias integrated out.

    `scores` are the nodes and weights of a quadrature over a sensor's own unknown.
    """
    times, readings, column = posed.trace(0)
    [index] = np.flatnonzero(np.isclose(times, row.time))
    time, rise_read = times[[index]], readings[index] - 20

    def density(rise):
        sd = posed.noise_sd({}, rise, column[index], rounding=0.0)
        half = np.maximum(size(posed.error.get("bias", 0.0), rise), 1e-4)
        miss = abs(rise_read - rise)
        return (stats.norm.sf(miss - half, 0, sd) - stats.norm.sf(miss + half, 0, sd)) / (2 * half)

    normals, evidence = np.linspace(-6, 6, 2001), 0.0
    for values, weight in scores or [({}, 1.0)]:
        rises = posed.shown(values, time) * (1 + normals * posed.prior_sd / posed.prior_mean)
        evidence += weight * integrate.trapezoid(density(rises) * stats.norm.pdf(normals), normals)
    predicted = posed.shown({}, time)
    assert row.predicted == pytest.approx(20 + predicted[0], abs=posed.accuracy)
    assert_log10(row.log10_bayes_factor, row.log10_mcse, np.log10(density(predicted)[0] / evidence))


def assert_has_the_joint_factors(posed, result, nodes=None):
    def log_evidence(terms):
        each = nodes or [({}, 1.0)]
        return np.log(sum(w * np.exp(posed.regression(terms, v)[2]) for v, w in each))

    assert result.converged and len(result.sizes) == 3
    plain = log_evidence(VERDICT)
    for row in result.sizes.itertuples():
        rival = log_evidence(JOINT | {"joint": 0.8 * row.factor})
        assert_log10(row.log10_bayes_factor, row.log10_mcse, (plain - rival) / LN10)


@pytest.mark.parametrize("kind", KINDS)
def test_validate(posed_as, kind):
    table = tp.validate((posed := posed_as(kind)).prepared, **QUIET)
    assert table.time.tolist() == [48, 48] and table.converged.all()
    assert_reading_has_its_factor(posed, table.iloc[0])


@pytest.mark.parametrize("kind", KINDS)
def test_joint_factor(posed_as, kind):
    result = tp.joint_factor((posed := posed_as(kind)).prepared, 0.8, random_seed=0)
    assert_has_the_joint_factors(on_the_mesh_of(result.adequacy.posterior.campaign, posed), result)


@pytest.mark.parametrize("kind", KINDS)
def test_compare_models(posed_as, kind):
    """The rival is a graph whose rise is 15 % less, so it needs an unlikely value to fit."""
    posed = posed_as(kind)
    times = posed.trace(0)[0]
    slope = 0.85 * posed.rise(posed.prior_mean, times) / posed.prior_mean
    rival = tp.Study(
        model={"kind": "pytensor", "function": lambda x, initial: initial + x * slope}
        | {"times": times.tolist()},
        inputs={"x": normal(posed.prior_mean, posed.prior_sd), "initial": 20},
        experiments=[{"data": t, "sensors": {SENSOR: {}}, "error": ERROR} for t in posed.tables],
        errors=VERDICT,
    )
    [row] = tp.compare_models(posed.prepared, rival, random_seed=0).itertuples()
    ours, slope = posed.normal({}, VERDICT), np.tile(slope, 2)
    residuals = ours.observed - 20 - posed.prior_mean * slope
    theirs = dense.regression(residuals, slope, ours.covariance, posed.prior_sd)[2]
    exact = (theirs - posed.regression(VERDICT)[2]) / LN10
    assert row.converged and exact < -1
    assert_log10(row.log10_bayes_factor, row.log10_mcse, exact)


@pytest.mark.parametrize("kind", KINDS)
def test_validation_metrics(posed_as, kind):
    """Each `u` is the chance of a lower reading, given the other experiment alone."""
    posed = posed_as(kind)
    metrics, exact = tp.validation_metrics(posed.prepared, random_seed=0), []
    biases = ERROR["bias"] * np.linspace(-0.995, 0.995, 200)[:, None]
    for index, other in enumerate([slice(6, None), slice(6)]):
        mean, sd, _ = posed.regression(VERDICT, keep=other)
        times, readings, _ = posed.trace(index)
        rise = posed.rise(mean, times)
        spread = np.hypot(rise * sd / mean, ERROR["sigma"])
        exact += [*stats.norm.cdf(readings, 20 + rise + biases, spread).mean(0)]
    # A share of 2,000 draws, resampled from weights that are worth some hundreds.
    error = np.sqrt(np.multiply(exact, np.subtract(1, exact)) / 500)
    assert (abs(metrics.readings.u - exact) < 4 * error + 1 / 2000).all()
    area = stats.wasserstein_distance(exact, (np.arange(10_000) + 0.5) / 10_000)
    assert metrics.regimes.u_pooling[0] == pytest.approx(area, abs=4 * error.mean())


@pytest.mark.parametrize("kind", KINDS)
def test_calibrate(as_calibrated, kind):
    posed, result = as_calibrated(kind)
    assert isinstance(result, Calibration) and result.converged
    assert (result.surrogate is not None) == (kind in SURROGATES) and not result.assumed_terms
    mean, sd, _ = posed.regression()
    assert_mean_and_sd(result.posterior[posed.unknown].values, mean, sd)


def new_reading(posed, draws, times):
    """The mean and the variances of the model and of its error, at those draws of the unknown."""
    rise = posed.rise(draws.mean(), times)
    terms = posed.errors
    level = (terms["ripple"] ** 2 + terms.get("offset", 0) ** 2) * rise.max() ** 2
    return (
        rise,
        (rise * draws.std() / draws.mean()) ** 2,
        (terms["discrepancy"] * rise) ** 2 + level,
    )


@pytest.mark.parametrize("kind", KINDS)
def test_predict(as_calibrated, kind):
    """At the calibration's own draws, which `test_calibrate` holds to the closed form."""
    (posed, result), times = as_calibrated(kind), np.array([20.0, 60.0, 90.0])
    band = result.predict(times=times, level=0.9, draws=200)
    rise, of_model, of_error = new_reading(posed, result.thinned(200)[posed.unknown], times)
    sd = np.sqrt(of_model + of_error + 0.3**2 + 0.6**2 / 3)
    # A solver is meshed afresh for a prediction, and each mesh has its error.
    slack = 1e-3 + 2 * result.discretisation_error
    np.testing.assert_allclose(band["mean"][0], 20 + rise, atol=slack)
    np.testing.assert_allclose(band["sd"][0], sd, rtol=slack / rise.min())
    np.testing.assert_allclose(band["model_sd"][0], of_model**0.5, rtol=slack / rise.min())
    # Each end is a quantile of 1,200 values, whose error is 0.06 sd.
    for end, score in (("lower", -1.645), ("upper", 1.645)):
        assert (abs(band[end][0] - band["mean"][0] - score * sd) < 4 * 0.06 * sd).all()


@pytest.mark.parametrize("kind", KINDS)
def test_compliance(as_calibrated, kind):
    """The true temperature has the model's error, and none of the sensor's."""
    posed, result = as_calibrated(kind)
    answer = tp.compliance(posed.prepared, result, random_seed=0)
    rise, *variances = new_reading(posed, result.thinned(4096)[posed.unknown], np.array([96.0]))
    [exact] = stats.norm.sf(answer.limit, 20 + rise, np.sqrt(sum(variances)))
    assert 0.05 < exact < 0.95 and not answer.flags
    assert abs(answer.probability - exact) < 4 * np.sqrt(exact * (1 - exact) / 4096)


def test_compliance_takes_a_spectral_discrepancy_at_the_largest_rise_that_was_read(problem):
    more = {"compliance": {"limit": 36.8, "time": 40}}
    posed = problem("pytensor", algorithm="spectral", more=more).fixed()
    result = tp.calibrate(posed.prepared, chains=2, cores=1, **QUIET)
    rises = result.thinned(4096)["q"] * posed.exact(40.0)
    sd = posed.errors["discrepancy"] * (posed.trace(0)[1].max() - 20)
    exact = stats.norm.sf(36.8 - 20, rises, sd).mean()
    answer = tp.compliance(posed.prepared, result, random_seed=0)
    assert 0.05 < exact < 0.4
    assert abs(answer.probability - exact) < 4 * np.sqrt(exact * (1 - exact) / 4096)


def normal_nodes(name, mean, sd):
    scores, weights = np.polynomial.hermite_e.hermegauss(15)
    return [
        ({name: mean + sd * z}, w / weights.sum()) for z, w in zip(scores, weights, strict=True)
    ]


def uniform_nodes(name, lower, upper):
    places, weights = np.polynomial.legendre.leggauss(12)
    values = lower + (upper - lower) * (places + 1) / 2
    return [({name: value}, w / 2) for value, w in zip(values, weights, strict=True)]


# The keys, and a quadrature over the unknown that they add.
KEYS = {
    "sigma as a share": ({"error": {"sigma": "2%"}}, None),
    "sigma from a column": ({"error": {"sigma": {"column": "u"}}}, None),
    "floor": ({"error": {"sigma": 0.3, "floor": 0.4}}, None),
    "bias as a share": ({"error": {"sigma": 0.3, "bias": "4%"}}, None),
    "gain": (
        {"error": {"sigma": 0.3, "gain": "6%"}},
        normal_nodes(f"gain_{SENSOR}", 1, 0.06 / 3**0.5),
    ),
    "known lag": ({"lag": 1.0}, None),
    "unknown lag": ({"lag": uniform(0.3, 2)}, uniform_nodes(f"lag_{SENSOR}", 0.3, 2)),
    "uncertain start": ({"start": normal(0, 0.7)}, normal_nodes("start_time", 0, 0.7)),
    "end": ({"end": 70}, None),
}


@pytest.mark.parametrize("key", KEYS)
def test_each_key_reaches_a_readings_factor(problem, key):
    keys, nodes = KEYS[key]
    posed = problem("slab", count=6, more={"validate": {"times": [16, 96]}}, **keys)
    table = tp.validate(posed.prepared, **QUIET)
    assert table.time.tolist() == [16, posed.trace(0)[0][-1]]
    for row in table.itertuples():
        assert_reading_has_its_factor(posed, row, nodes)


@pytest.mark.parametrize("key", [*KEYS, "sigma as a prior"])
def test_each_key_reaches_the_joint_factor(problem, key):
    learnt = (
        {"error": {"sigma": uniform(0.2, 0.8)}},
        uniform_nodes(f"error_sigma_{SENSOR}", 0.2, 0.8),
    )
    keys, nodes = KEYS.get(key, learnt)
    posed = problem("slab", count=6, errors=JOINT, **keys)
    assert_has_the_joint_factors(posed, tp.joint_factor(posed.prepared, 0.8, random_seed=0), nodes)


@pytest.mark.parametrize("kind", KINDS)
def test_a_verdict_is_refused_if_the_noise_could_be_anything(problem, kind):
    study = problem(kind, error=None).prepared
    for ask in (
        tp.validate,
        tp.validation_metrics,
        lambda study: tp.joint_factor(study, 0.8),
        lambda study: tp.compare_models(study, study),
    ):
        with pytest.raises(tp.InputError, match="needs the sensor's `error`"):
            ask(study)
    with pytest.raises(tp.InputError, match="needs a known sigma"):
        tp.validate(problem(kind, error={"sigma": uniform(0.2, 0.8)}).study)


@pytest.mark.parametrize(
    "keys",
    [
        {"error": {"sigma": "2%", "floor": 0.2, "bias": "4%"}},
        {"error": {"sigma": 0.3}, "lag": 2.0},
        {"error": {"sigma": 0.3, "bias": 0.6, "gain": "6%"}},
    ],
    ids=["shares and floor", "offset and lag", "gain"],
)
def test_each_key_reaches_a_prediction(problem, keys):
    posed = problem("pytensor", **keys).fixed()
    result = tp.calibrate(posed.prepared, chains=2, cores=1, **QUIET)
    band = result.predict(times=(times := GRID[[5, 20, 45]]), level=0.9, draws=2000)
    draws, terms = result.thinned(2000)["q"], posed.errors
    rise = posed.shown({"q": draws.mean()}, times)
    # A new sensor has a gain of its own, whose draws meet those of q at random.
    of_gain = size(posed.error.get("gain", 0.0), 1.0) ** 2 / 3
    variance = rise**2 * (draws.var() / draws.mean() ** 2 + of_gain + terms["discrepancy"] ** 2)
    variance += (terms["ripple"] ** 2 + terms.get("offset", 0) ** 2) * rise.max() ** 2
    variance += (
        posed.noise_sd({}, rise, None) ** 2 + size(posed.error.get("bias", 0.0), rise) ** 2 / 3
    )
    np.testing.assert_allclose(band["mean"][0], 20 + rise, atol=1e-3 + 4e-3 * bool(of_gain))
    np.testing.assert_allclose(
        band["sd"][0], variance**0.5, rtol=4 / 2000**0.5 / 2 if of_gain else 1e-3
    )
    np.testing.assert_allclose(band["model"][0], 20 + posed.rise(draws.mean(), times), atol=1e-6)


@pytest.mark.parametrize("own", [1.0, 0.25])
def test_a_spectral_discrepancy_is_carried_to_a_replicate_as_far_as_it_is_shared(problem, own):
    """Kriging of the new experiment on the two that were run, with the unknown integrated out."""
    posed = problem("pytensor", algorithm="spectral", initials=(20.0, 20.0)).fixed(own=own)
    result = tp.calibrate(posed.prepared, chains=2, cores=1, **QUIET)
    band, draws = result.predict(draws=1000), result.thinned(1000)["q"]
    times, at = posed.trace(0)[0], posed.normal({"q": draws.mean()})
    alone = at.covariance[:12, :12]
    cross = np.tile(at.covariance[:12, 12:], 2)
    gain, slope = cross @ np.linalg.inv(at.covariance), posed.exact(times)
    mean = at.mean[:12] + gain @ at.residuals
    variance = (
        np.diag(alone - gain @ cross.T) + (slope - gain @ np.tile(slope, 2)) ** 2 * draws.var()
    )
    # The errors are drawn once for each of the 1,000 draws.
    assert (abs(band["mean"][0] - mean) < 4 * np.sqrt(variance / 1000)).all()
    np.testing.assert_allclose(band["sd"][0], variance**0.5, rtol=4 / 2000**0.5)
