"""A dense trace's statistics against every reading, for uneven logging and cycled loads.

All readings here are synthetic: a slab's closed form, summed over the switchings of its heater.
"""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy.signal import lfilter
from scipy.special import erfc

import thermal_pymc as tp
from tests.contract import dense
from tests.contract.problem import evaluated, uniform
from tests.studies import normal
from thermal_pymc.networks.binned.block import Block
from thermal_pymc.networks.campaign import calibration_campaign, verdict_campaign
from thermal_pymc.questions.calibration import binning_check
from thermal_pymc.study.logging_pattern import is_evenly_logged
from thermal_pymc.study.measurement import Size

K, RHO_C, THICKNESS, FLUX, END, SIGMA = 0.5, 1e6, 0.02, 5000.0, 400.0, 0.1
TRUTH = {"k": K, "rho_c": RHO_C}
PRIORS = {"k": normal(0.6, 0.1), "rho_c": normal(8.5e5, 1.5e5)}
EVEN = np.arange(0.5, END + 0.1, 0.5)
CLOCKS = {
    "fast": np.arange(0.02, END, 0.02),
    "gap": np.r_[0.25:40:0.25, 200:END:0.25],
    "burst": np.r_[0.01:30:0.01, 30:END:4],
    "irregular": np.sort(np.random.default_rng(0).uniform(0, END, 900)),
}
SWITCHINGS = {
    "steady": [0],
    "off": [0, 237],
    "spike": [301, 303],
    "cycled": np.arange(0, END, 10.0),
}
TERMS = {
    "noise_share": 0.3,
    "noise_time": 0.02,
    "discrepancy": 0.002,
    "discrepancy_time": 0.15,
    "ripple": 0.0005,
    "ripple_time": 0.15,
    "offset": 0.001,
}


def face_rise(times, switchings, k=K, rho_c=RHO_C):
    """By images of a half-space, of which two are enough up to `END`."""
    total = np.zeros(len(times))
    for count, switching in enumerate(switchings):
        reach = 2 * np.sqrt(k / rho_c * np.maximum(times - switching, 1e-12))
        z = np.outer([2, 4], THICKNESS / reach)
        images = 2 * (np.exp(-(z**2)) / np.pi**0.5 - z * erfc(z)).sum(0)
        total += (-1) ** count * FLUX / k * reach * (np.pi**-0.5 + images)
    return total


def experiment(times, rise, sensor=None, seed=0, **keys):
    readings = np.random.default_rng(seed).normal(25 + rise, SIGMA)
    data = pd.DataFrame({"time": times, "face": readings})
    sensors = {"face": {"depth": 0} | (sensor or {})}
    return {"data": data, "sensors": sensors, "error": {"sigma": SIGMA}} | keys


def wall(switchings, experiments, inputs=PRIORS, **keys):
    levels = [FLUX * (1 - count % 2) for count in range(len(switchings))]
    times, values = np.repeat([0, *switchings, END + 20], 2)[1:-1], np.repeat([0, *levels], 2)
    begin = 2 if switchings[0] == 0 else 0
    flux = {"times": times[begin:].tolist(), "values": values[begin:].tolist()}
    layer = {"thickness": THICKNESS, "k": "k", "rho_c": "rho_c"}
    model = {"kind": "wall", "layers": [layer], "front": {"flux": flux}}
    study = tp.Study(model=model, inputs={"initial": 25} | inputs, experiments=experiments, **keys)
    return tp.prepare(study, progressbar=False)


def trace_of(campaign, index=0):
    return campaign.covariance.members[index].traces["face"]


def at_every_reading(campaign, values, index=0):
    tested = campaign.study.experiments[index]
    model, times = campaign.prepared.model_of(tested), trace_of(campaign, index).times
    return tested.sensors["face"].shown(model, tested.nominal | values, times)[0]


def error_in_noises(campaign, values):
    """The length of the statistics' errors, in sd of their white noise."""
    trace, [block] = trace_of(campaign), campaign.covariance.blocks
    ours = block.outputs({name: np.array(value) for name, value in values.items()}, np)
    errors = ours.ravel() - trace.summary @ at_every_reading(campaign, values)
    white = SIGMA**2 * (trace.summary @ trace.summary.T).toarray()
    return np.sqrt(errors @ np.linalg.solve(white, errors))


@pytest.fixture(scope="module")
def cycled():
    rise = face_rise(EVEN, SWITCHINGS["cycled"])
    return wall(SWITCHINGS["cycled"], [experiment(EVEN, rise)])


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("load", SWITCHINGS)
def test_the_statistics_are_those_of_the_model_at_every_reading(clock, load):
    times, switchings = CLOCKS[clock], SWITCHINGS[load]
    prepared = wall(switchings, [experiment(times, face_rise(times, switchings))])
    campaign = calibration_campaign(prepared)
    assert error_in_noises(campaign, TRUTH) < 0.1
    assert len(trace_of(campaign).observed) <= 40
    assert len(trace_of(campaign).points) < (0.5 * len(times) if load == "steady" else np.inf)


def test_they_are_so_through_a_lag_and_an_uncertain_start():
    times, switchings = CLOCKS["fast"][::5], SWITCHINGS["off"]
    tested = experiment(
        times, face_rise(times, switchings), {"lag": uniform(0.1, 2)}, start=normal(0, 1)
    )
    campaign = calibration_campaign(wall(switchings, [tested]))
    assert error_in_noises(campaign, TRUTH | {"lag_face": 0.6, "start_time": 0.7}) < 0.15


def test_the_covariance_is_that_of_every_reading_and_keeps_what_a_cycle_tells(cycled):
    campaign, switchings = calibration_campaign(cycled), SWITCHINGS["cycled"]
    trace, rise = trace_of(campaign), face_rise(EVEN, switchings)
    summary = trace.summary.toarray()
    slopes = [face_rise(EVEN, switchings, **{n: 1.001 * v}) - rise for n, v in TRUTH.items()]
    slopes = np.transpose(slopes)

    def sds(covariance, rows):
        """Of each with the other unknown, and then of each with the other known."""
        seen = rows @ slopes
        precision = seen.T @ np.linalg.solve(rows @ covariance @ rows.T, seen)
        return np.r_[np.diag(np.linalg.inv(precision)), 1 / np.diag(precision)] ** 0.5

    covariance = dense.noise(EVEN, SIGMA + 0 * EVEN, TERMS)
    rhythm = dense.rhythm_of(summary[32:])
    covariance += dense.model_error(EVEN, END, trace.rise_at_readings, TERMS, rhythm)
    weights = trace.terms.weights({f"error_{key}": np.array(v) for key, v in TERMS.items()}, np)
    ours, exact = np.tensordot(weights, trace.parts, 1), summary @ covariance @ summary.T
    np.testing.assert_allclose(np.linalg.eigvals(np.linalg.solve(exact, ours)), 1, atol=1e-5)
    for errors in (covariance, SIGMA**2 * np.eye(len(EVEN))):
        assert (sds(errors, summary) < 1.15 * sds(errors, np.eye(len(EVEN)))).all()
    assert sds(covariance, summary[:32])[2] > 1.3 * sds(covariance, summary)[2]


def test_a_cycle_is_not_taken_for_noise():
    switchings = SWITCHINGS["cycled"]
    times = np.arange(0.2, END, 0.2)
    tested = experiment(times, face_rise(times, switchings)) | {"error": {"bias": 0}}
    squares, freedom, _ = trace_of(calibration_campaign(wall(switchings, [tested]))).scatter
    assert freedom > 300
    assert squares / freedom == pytest.approx(SIGMA**2, rel=4 * (2 / freedom) ** 0.5)


def test_a_lag_that_the_model_lacks_neither_misleads_nor_escapes_the_bands():
    """A lag of 1 s takes a quarter from the swing of a 20 s cycle, and little from its mean."""
    switchings, fine = SWITCHINGS["cycled"], np.arange(0, END + 0.01, 0.05)
    lagged = lfilter([0.025, 0.025], [1.025, -0.975], face_rise(fine, switchings))
    tested = experiment(EVEN, np.interp(EVEN, fine, lagged))
    others = {key: value for key, value in TERMS.items() if not key.startswith("ripple")}
    prepared = wall(switchings, [tested], {"k": PRIORS["k"], "rho_c": RHO_C}, errors=others)
    result = tp.calibrate(prepared, random_seed=0, progressbar=False, predictive=False)
    k = result.parameters.loc["k"]
    assert abs(k["mean"] - K) < 3 * k["sd"]
    assert result.scores.coverage["fitted"] > 0.9


def test_bands_follow_the_readings_though_the_model_cannot():
    """The prior holds k at twice the truth, so the model's rise is far under the one read."""
    times = EVEN[::4]
    inputs = {"k": normal(2 * K, 0.001), "rho_c": RHO_C}
    errors = TERMS | {"discrepancy": 0.2}
    prepared = wall([0], [experiment(times, face_rise(times, [0]))], inputs, errors=errors)
    result = tp.calibrate(prepared, random_seed=0, progressbar=False, predictive=False)
    fitted = result.scores.loc["fitted"]
    assert fitted.rms_model > 100 * SIGMA and fitted.rms_prediction < 2 * SIGMA


def test_traces_with_other_points_and_contrasts_share_a_block():
    # The last clock ends before the heater has switched.
    clocks, switchings = [CLOCKS["burst"], CLOCKS["gap"], EVEN / 50], SWITCHINGS["cycled"]
    tests = [experiment(t, face_rise(t, switchings), seed=n) for n, t in enumerate(clocks)]
    campaign = calibration_campaign(wall(switchings, tests))
    [block] = campaign.covariance.blocks
    assert len(set(block.lengths.ravel())) > 1
    values = TRUTH | {f"error_{key}": value for key, value in TERMS.items()}
    expected = 0.0
    for member in block.members:
        trace, alone = member.traces["face"], Block(block.model, [member], block.terms)
        weights = alone.weights({name: np.array(v) for name, v in values.items()}, np)
        model = at_every_reading(campaign, TRUTH, member.index)[trace.reduction.quadrature.picks]
        covariance = np.tensordot(weights.ravel(), trace.parts, 1)
        expected += dense.log_density(trace.observed - trace.binned(model), covariance)
    assert evaluated(campaign.model)(values)[0] == pytest.approx(expected, abs=1e-5)
    model = campaign.model
    [slope] = evaluated(model, [pt.grad(model.potentials[0], model["k"])])(values)
    above, below = (evaluated(model)(values | {"k": K + step})[0] for step in (1e-5, -1e-5))
    assert slope == pytest.approx((above - below) / 2e-5, rel=1e-3)


def test_points_that_fail_at_the_posterior_are_chosen_again():
    """The test began far later than its prior allows for, so the heater goes off elsewhere."""
    times, switchings = CLOCKS["fast"][::2], SWITCHINGS["off"]
    tested = experiment(times, face_rise(times - 9, switchings), start=normal(0, 0.3))
    first, truth = calibration_campaign(wall(switchings, [tested])), TRUTH | {"start_time": 9.0}
    values = truth | {f"error_{key}": value for key, value in TERMS.items()}
    draws, sampled = {name: np.full(2, value) for name, value in values.items()}, []
    assert error_in_noises(first, truth) > 1
    before = evaluated(first.model)(values)
    last, _ = binning_check.refined(first, None, sampled.append, lambda *_: draws)
    assert sampled == [last] and error_in_noises(last, truth) < 0.05
    assert len(trace_of(last).points) < len(times) / 4
    assert np.array_equal(trace_of(last).observed, trace_of(first).observed)
    assert evaluated(last.model)(values) != before
    other = binning_check.with_points_of(last, verdict_campaign(first.prepared))
    assert error_in_noises(other, truth) < 0.05
    assert binning_check.refined(last, None, sampled.append, lambda *_: draws)[0] is last


def test_models_that_are_compared_see_the_same_statistics(cycled):
    plain, discrepant = (verdict_campaign(cycled, size) for size in (None, Size(1.0)))
    assert np.array_equal(trace_of(plain).observed, trace_of(discrepant).observed)
    tested = experiment(EVEN, face_rise(EVEN, SWITCHINGS["cycled"]))
    steady = verdict_campaign(wall([0], [tested]))
    assert not np.array_equal(trace_of(steady).observed, trace_of(plain).observed)
    steady, plain = binning_check.with_common_statistics([steady, plain])
    assert np.array_equal(trace_of(steady).observed, trace_of(plain).observed)
    assert max(error_in_noises(each, TRUTH) for each in (steady, plain)) < 0.1
    # The steady model came first, and the statistics still show it the swing that it lacks.
    assert abs(trace_of(steady).observed[32:]).max() > 1


def test_only_even_logging_suits_cosines_of_the_index():
    assert is_evenly_logged(EVEN) and is_evenly_logged(np.delete(EVEN, [5, 90, 91]))
    assert is_evenly_logged(np.array([3.0])) and is_evenly_logged(np.r_[0:100:0.5, 100:END])
    assert not is_evenly_logged(np.delete(EVEN, slice(100, 125)))
    assert not any(is_evenly_logged(CLOCKS[name]) for name in ("gap", "burst"))
    assert not is_evenly_logged(np.geomspace(1, END, 30))
