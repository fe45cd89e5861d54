"""The verdict on the size of the model's error, against errors that are known exactly."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

import thermal_pymc as tp
from tests.campaigns import campaign, experiments
from tests.quadrature import rise_per_flux
from tests.studies import normal
from thermal_pymc.questions.adequacy import adequacy_of
from thermal_pymc.questions.inquiry import Inquiry
from thermal_pymc.study.measurement import Size

KNOWN = {"q": 1000, "k": 0.06, "rho_c": 4e5, "thickness": 0.0254}
DENSE = np.arange(2.0, 1001, 2)


def rise(times, depth=0.0):
    coarse = np.linspace(0, 1000**0.5, 60)
    values = [1000 * rise_per_flux(0.06, 4e5, 0.0254, depth, max(t**2, 1e-9)) for t in coarse]
    return CubicSpline(coarse, values)(np.sqrt(times))


def entry(times, error, noise=0.3, stated=None, seed=0, **more):
    face = 25 + rise(times) + error + np.random.default_rng(seed).normal(0, noise, len(times))
    data = pd.DataFrame({"time": times, "face": face})
    return {
        "data": data,
        "sensors": {"face": {"depth": 0}},
        "error": {"sigma": stated or noise},
    } | more


def judged(entries, size, **inputs):
    study = campaign(entries, KNOWN | {"k": normal(0.06, 0.005)} | inputs)
    return adequacy_of(Inquiry.of(study, 0), Size.parse(size, "degC"))


def wave(times, rms, period):
    return rms * 2**0.5 * np.sin(2 * np.pi * times / period)


@pytest.mark.parametrize("period", [200, 50, 9])
def test_an_error_is_measured_however_quick_it_is(period):
    entries = [entry(DENSE, wave(DENSE, 1.0, period))]
    small, large = judged(entries, 1 / 3), judged(entries, 5)
    assert (small.verdict, large.verdict) == ("rejected", "supported")
    assert small.error.mean == pytest.approx(1, rel=0.12)
    assert large.error["mean"] == pytest.approx(1, rel=0.12)


@pytest.mark.parametrize("stated", [0.03, 0.3, 1.0])
def test_the_stated_noise_does_not_decide_the_verdict(stated):
    entries = [entry(DENSE, wave(DENSE, 0.5, 200), stated=stated)]
    assert judged(entries, 5).verdict == "supported"
    assert judged(entries, 0.1).verdict != "supported"


def test_an_overstated_noise_hides_no_wave_and_an_understated_one_rejects_no_exact_model():
    assert judged([entry(DENSE, wave(DENSE, 1.5, 9), 0.05, 2)], 0.5).verdict != "supported"
    exact = judged([entry(DENSE, 0, 1.0, 0.1)], 0.5)
    assert exact.verdict != "rejected"
    assert "scatter" in exact.flags[0] and "face" in exact.flags[0]


def test_the_error_is_over_time_and_not_over_readings():
    times = np.r_[np.arange(0.05, 50, 0.05), np.arange(50, 1001, 10.0)]
    found = judged([entry(times, wave(times, 2.0, 190) * (times > 50))], 1)
    assert found.error.mean == pytest.approx(2 * 0.95**0.5, rel=0.12)


def test_a_few_late_readings_stand_for_their_whole_stretch():
    times = np.r_[np.arange(1.0, 501), 750, 1000]
    found = judged([entry(times, np.maximum(times - 500, 0) / 100, 0.2)], 1.6, k=0.06)
    assert found.verdict != "supported"
    # The trapezoid rule on the squared error, 0, 2.5² and 5², over the second half.
    assert found.error.mean == pytest.approx((2.5**2 / 4 + 5**2 / 8) ** 0.5, rel=0.06)


def test_a_long_gap_is_named():
    times = np.r_[np.arange(2.0, 301, 2), np.arange(900.0, 1001, 2)]
    [flag] = judged([entry(times, 0)], 1).flags
    assert "'face'" in flag and "from 300 to 900 s" in flag
    assert not judged([entry(DENSE, 0)], 1).flags


def test_a_model_is_not_supported_on_readings_that_its_outputs_miss():
    def model(q):
        return {"face": 25 + q * np.linspace(0, 50, 51)}

    times = np.arange(5.0, 151, 5)
    face = 25 + np.minimum(times, 50) + np.random.default_rng(0).normal(0, 0.1, len(times))
    test = {"data": pd.DataFrame({"time": times, "face": face}), "error": {"sigma": 0.1}}
    keys = {"kind": "python", "function": model, "times": list(range(51)), "sensors": ["face"]}

    def verdict(**more):
        study = tp.Study(model=keys, inputs={"q": normal(1, 0.1)}, experiments=[test | more])
        return adequacy_of(Inquiry.of(study, 0), Size(1.0))

    whole = verdict()
    assert whole.verdict == "inconclusive" and "from 50 to 150 s" in whole.flags[0]
    assert verdict(end=50).verdict == "supported"


@pytest.mark.parametrize("seed", range(3))
def test_a_hundred_readings_show_that_their_noise_is_twice_the_stated(seed):
    exact = judged([entry(DENSE[4::5], 0, 0.4, 0.2, seed)], 0.2)
    assert exact.verdict != "rejected" and "scatter" in exact.flags[0]


def test_tests_that_pull_a_shared_input_apart_reject_the_model():
    """Either trace alone is fitted exactly by a change of flux, but the two share one flux."""
    times = np.linspace(100, 1000, 10)
    entries = [entry(times, share * rise(times), seed=s) for s, share in enumerate([0.1, -0.1])]
    found = judged(entries, "3%", q=normal(1000, 200))
    assert found.verdict == "rejected"
    assert found.error.mean == pytest.approx(0.1, rel=0.25)


def test_one_bad_experiment_among_many_is_not_averaged_away():
    entries = experiments(np.random.default_rng(1), specimens=12)
    data = entries[2]["data"]
    data["face"] += (data.face - 25) * wave(data.time, 0.06, 333)
    found = adequacy_of(Inquiry.of(campaign(entries), 0), Size(0.03, True))
    assert found.verdict == "rejected"
    assert found.sensors.experiment["face"] == "experiment 3"


def test_the_worst_sensor_decides_even_if_every_input_is_known():
    one = entry(DENSE, 0)
    noise = np.random.default_rng(1).normal(0, 0.3, len(DENSE))
    one["data"]["deep"] = 25 + rise(DENSE, 0.006) + 3 + noise
    one["sensors"]["deep"] = {"depth": 0.006}
    found = judged([one], 1, k=0.06)
    assert found.verdict == "rejected" and list(found.sensors.index) == ["deep", "face"]
    assert found.error.mean == pytest.approx(3, rel=0.05)
    assert found.sensors.upper_90["face"] < 0.3


@pytest.mark.parametrize("seed", range(4))
def test_readings_with_no_power_are_inconclusive(seed):
    times = np.array([500.0, 1000.0])
    assert judged([entry(times, 0, 25, seed=seed)], "3%").verdict == "inconclusive"
    # Two unknowns fit two readings exactly, however precise those are.
    free = {"k": normal(0.06, 0.015), "rho_c": normal(4e5, 1e5), "initial": normal(25, 30)}
    assert judged([entry(times, 0, 0.5, seed=seed)], 1, **free).verdict == "inconclusive"


def test_a_larger_size_never_gives_a_lower_probability():
    times = np.linspace(100, 1000, 10)
    entries = [entry(times, wave(times, 1.0, 333), 0.5)]
    chances = np.array([judged(entries, s).probability for s in (0.1, 0.5, 1, 2, 5, 50, 500)])
    assert (np.diff(chances) > -0.02).all() and chances[0] < 0.1 and chances[-1] > 0.95


def test_a_detected_error_that_is_small_enough_is_supported():
    study = campaign(
        [entry(DENSE, wave(DENSE, 0.5, 400), 0.05)], KNOWN | {"k": normal(0.06, 0.005)}
    )
    joint = tp.joint_factor(study, 3, random_seed=0)
    assert joint.detected and joint.log10_bayes_factor < 0
    assert joint.verdict == "supported" and joint.probability >= 0.95
