"""Peaks, windows, places and modes of failure, against closed forms. Every case is synthetic."""

import json

import numpy as np
import pytest
from scipy import stats
from scipy.special import erfc

import thermal_pymc as tp
from tests.studies import normal
from thermal_pymc.questions.compliance.smooth_posterior import SmoothPosterior
from thermal_pymc.report.compliance import plot_limit

K, RHO_C = 20.0, 3e6


def varying(mu, sigma):
    return normal(mu, sigma) | {"per_experiment": True}


def pulse_rise(time, depth, duration):
    """In a semi-infinite solid, for a unit flux that starts at time zero."""

    def step(elapsed):
        reach = 2 * np.sqrt(K / RHO_C * np.maximum(elapsed, 1e-30))
        z = np.minimum(depth / reach, 30)
        return reach / K * (np.exp(-z * z) / np.sqrt(np.pi) - z * erfc(z))

    return step(time) - step(time - duration)


def pulsed_wall(start, duration, q, **asked):
    flux = {"times": [start, start, start + duration, start + duration], "values": [0, "q", "q", 0]}
    layer = {"thickness": 0.05, "k": K, "rho_c": RHO_C}
    return tp.Study(
        model={"kind": "wall", "layers": [layer], "front": {"flux": flux}},
        inputs={"initial": 20, "q": varying(q, 0.04 * q)},
        compliance=asked,
    )


def scores_study(function, are_varying, **asked):
    """The inputs a, b and c are standard normals, and the function gives the temperature."""
    model = {"kind": "python", "function": function, "times": [0, 1], "surrogate": "none"}
    inputs = {
        name: normal(0, 1) | {"per_experiment": each}
        for name, each in zip("abc", are_varying, strict=False)
    }
    return tp.Study(model={"sensors": ["T"]} | model, inputs=inputs, compliance={"time": 1} | asked)


def test_a_brief_pulse_in_a_day_peaks_at_depth_after_it_ends():
    delays = np.geomspace(0.01, 10, 20001)
    rises = 3e7 * pulse_rise(delays, 0.003, 0.05)
    limit = 20 + rises.max() * (1 + 0.04 * stats.norm.isf(1e-5))
    asked = {"limit": limit, "peak_until": 86400, "depth": "3 mm", "requirement": 1e-6}
    result = tp.compliance(pulsed_wall(40000, 0.05, 3e7, **asked), random_seed=0)
    assert result.probability == pytest.approx(1e-5, rel=0.1)
    assert (result.verdict, result.confidence, result.peak_place) == ("fails", 0, 0.003)
    assert result.peak_time - 40000 == pytest.approx(delays[rises.argmax()], rel=0.05)
    assert result.margin == pytest.approx(limit - 20 - rises.max(), abs=0.1)
    assert result.peak_sd == pytest.approx(0.04 * rises.max(), rel=0.03)
    ends = 20 + rises.max() * (1 + 0.04 * stats.norm.ppf([0.05, 0.95]))
    assert result.peak_interval == pytest.approx(ends, abs=0.15)
    ax = plot_limit(result)
    assert ax.lines[0].get_ydata().max() == pytest.approx(result.peak, abs=0.2) and ax.child_axes


@pytest.mark.parametrize(("depth", "worst"), [(["6 mm", 0.002], 0.002), ("anywhere", 0.0)])
def test_a_window_leaves_out_the_peak_before_it(depth, worst):
    rise = 1e6 * pulse_rise(6.0, worst, 2.0)
    asked = {"limit": 20 + 1.12 * rise, "peak_from": 7, "peak_until": 12, "depth": depth}
    result = tp.compliance(pulsed_wall(1, 2, 1e6, **asked), random_seed=0)
    assert result.probability == pytest.approx(stats.norm.sf(3), rel=0.1)
    assert (result.peak_time, result.peak_place) == (7, worst)


def test_anywhere_finds_a_hot_spot_between_the_faces():
    """A steady source between faces held at 20 and 30 peaks off the middle, on a parabola."""
    layer = {"thickness": 0.01, "k": 1, "rho_c": 1e4, "source": "g"}
    faces = {"front": {"temperature": 20}, "back": {"temperature": 30}}
    x = np.linspace(0, 0.01, 10001)
    typical, rare = (20 + 1000 * x + g * x * (0.01 - x) / 2 for g in (1.2e6, 1.2e6 + 3 * 2e4))
    study = tp.Study(
        model={"kind": "wall", "layers": [layer]} | faces,
        inputs={"initial": 20, "g": varying(1.2e6, 2e4)},
        compliance={"limit": rare.max(), "time": 10, "depth": "anywhere"},
    )
    result = tp.compliance(study, random_seed=0)
    assert result.probability == pytest.approx(stats.norm.sf(3), rel=0.1)
    assert result.peak_place == pytest.approx(x[typical.argmax()], abs=3e-4)


@pytest.mark.parametrize("are_varying", [(True, True, True), (False,) * 3, (True, False, True)])
def test_three_modes_add_up_though_one_leads_at_the_median(are_varying):
    def function(a, b, c):
        return [0, max(90 + 10 * a / 5.7, 50 + 50 * b / 5.6, 100 * -c / 5.8)]

    result = tp.compliance(scores_study(function, are_varying, limit=100), random_seed=0)
    assert result.probability == pytest.approx(stats.norm.sf([5.7, 5.6, 5.8]).sum(), rel=0.1)
    assert len(result.modes) == 3


def test_a_boundary_that_surrounds_the_median():
    study = scores_study(lambda a, b: [0, a * a + b * b], (True, False), limit=30)
    assert tp.compliance(study, random_seed=0).probability == pytest.approx(np.exp(-15), rel=0.1)


def test_each_state_counts_both_limits():
    asked = {"limit": 3.0, "lower_limit": -2.8, "requirement": 0.01}
    study = scores_study(
        lambda a, b, c: [0, 0.6 * a + 0.8 * b + 0.2 * c], (True, True, False), **asked
    )
    result = tp.compliance(study, random_seed=0)
    shifts = 0.2 * stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000))
    exact = stats.norm.sf(3 - shifts) + stats.norm.sf(2.8 + shifts)
    assert result.interval == pytest.approx(np.quantile(exact, [0.05, 0.95]), rel=0.05)
    assert result.probability == pytest.approx(exact.mean(), rel=0.03)
    assert result.nearest_limit == "lower_limit"
    assert result.margin == pytest.approx(2.8, abs=0.02)


def test_anywhere_means_every_named_sensor():
    def function(a):
        return {"cool": [0, a], "warm": [0, 5 + a]}

    keys = {"kind": "python", "function": function, "times": [0, 1], "sensors": ["cool", "warm"]}
    for place in ({"depth": "anywhere"}, {"sensor": ["cool", "warm"]}):
        study = tp.Study(
            model=keys | {"surrogate": "none"},
            inputs={"a": varying(0, 1)},
            compliance={"limit": 7, "lower_limit": -2.5, "time": 1} | place,
        )
        result = tp.compliance(study, random_seed=0)
        assert result.probability == pytest.approx(stats.norm.sf([2, 2.5]).sum(), rel=0.03)
        assert result.modes.place.tolist() == ["warm", "cool"]


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.1, "meets"), (1.0001, "undecided"), (0.9, "fails")]
)
def test_noise_is_not_confidence(factor, verdict):
    keys = {"k": 0.06, "rho_c": 4e5, "thickness": 1, "q": varying(1000, 40)}
    rise = 2 * np.sqrt(100 / (np.pi * 0.06 * 4e5))
    limit = 20 + 1000 * rise + 4 * np.hypot(40 * rise, 2)
    asked = {"limit": limit, "time": 100, "requirement": factor * stats.norm.sf(4)}
    study = tp.Study(
        model={"kind": "slab"}, inputs=keys | {"initial": varying(20, 2)}, compliance=asked
    )
    result = tp.compliance(study, random_seed=0)
    assert result.verdict == verdict and result.confidence in (0, 1)


def test_confidence_alone_does_not_pass_a_design(tmp_path):
    study = scores_study(lambda a: [0, a], [False], lower_limit=-2.2, requirement=1e-4)
    result = tp.compliance(study, random_seed=0)
    assert result.confidence == pytest.approx(stats.norm.cdf(2.2), abs=0.001)
    assert result.verdict == "undecided" and "mean probability" in result.notes[0]
    assert json.loads(json.dumps(result.figures, allow_nan=False))["limit"] is None


@pytest.mark.parametrize("takes_times", [True, False])
def test_a_function_is_read_closely_enough_or_gives_no_verdict(takes_times):
    stated = np.linspace(0, 1000, 11)

    def following(q, gain, times):
        return 20 + gain * np.interp(times, q.index, q)

    def fixed(q, gain):
        return following(q, gain, stated)

    model = {"kind": "python", "function": following if takes_times else fixed, "surrogate": "none"}
    study = tp.Study(
        model=model | {"times": stated.tolist()},
        inputs={"q": {"times": [431, 432, 433], "values": [0, 100, 0]}, "gain": varying(1, 0.05)},
        compliance={"limit": 125, "peak_until": 1000, "requirement": 0.01},
    )
    result = tp.compliance(study, random_seed=0)
    if takes_times:
        assert result.verdict == "fails"
    else:
        assert result.verdict is None and "a pulse of q" in result.flags[0]


def test_a_smooth_posterior_keeps_a_ridge_and_a_heavy_tail():
    rng = np.random.default_rng(0)
    x = rng.standard_t(6, 4000)
    draws = {"x": x, "y": 3 * x + 0.1 * rng.standard_normal(4000)}
    smooth = SmoothPosterior(draws, dict.fromkeys(draws, (-np.inf, np.inf)))
    far = smooth.at(np.array([[3.5, 0], [0, 5]]))
    assert far["x"][0] > 1.15 * 3.5 * x.std()
    assert far["y"] - 3 * far["x"] == pytest.approx([0, 0.5], abs=0.06)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"time": 5}, "`limit` is missing"),
        ({"limit": 5, "lower_limit": 6, "time": 5}, "must be under `limit`"),
        ({"limit": 5, "peak_from": 1, "time": 5}, "give `peak_until`"),
        ({"limit": 5, "peak_from": 6, "peak_until": 5}, "under `peak_until`"),
        ({"limit": 5, "time": 5, "depth": []}, "empty list"),
        ({"limit": 5, "time": 5, "depth": [0, "anywhere"]}, "give it alone"),
        ({"limit": 5, "time": 5, "depth": [0, 0.2]}, "outside the specimen"),
    ],
)
def test_a_requirement_that_makes_no_sense_is_refused(asked, words):
    with pytest.raises(tp.InputError, match=f"compliance.*{words}"):
        pulsed_wall(1, 2, 1e6, **asked)
