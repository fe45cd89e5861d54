"""Predictions of tests that were not run, against closed forms."""

import warnings

import numpy as np
import pandas as pd
import pytest

import thermal_pymc as tp
from tests.questions.specimens import (
    FLUX,
    TIMES,
    calibrated,
    face_rise,
    face_test,
    lump,
    lump_test,
    table_of_runs,
    thick_wall,
    uniform,
)
from tests.studies import normal
from thermal_pymc.models.surrogates.neighbourhood import Neighbourhood


@pytest.fixture(scope="module")
def wall():
    return calibrated(thick_wall([face_test(FLUX)]))


def assert_model_is(predicted, exact):
    """Four of the posterior's sd, which is under 1 % of the rise, and the solver's tolerance."""
    model, sd = predicted["model"].values[0], predicted["model_sd"].values[0]
    assert (sd < 0.01 * (exact - 25)).all()
    assert (abs(model - exact) < 4 * sd + 0.002 * (exact - 25).max()).all()


def test_a_new_load_for_far_longer(wall):
    times = np.array([50.0, 2000, 20_000])
    predicted = wall.predict({"q": 300}, times=times)
    assert_model_is(predicted, 25 + face_rise(300, times))
    assert predicted.attrs["extrapolated"] and "time by 9900%" in predicted.attrs["flags"]


def test_a_new_history(wall):
    """A pulse is one flux that starts, less another that starts when it ends."""
    times = np.array([60.0, 150])
    predicted = wall.predict({"q": {"times": [50, 50], "values": [FLUX, 0]}}, times=times)
    assert_model_is(predicted, 25 + face_rise(FLUX, times) - face_rise(FLUX, times - 50))


def test_the_tested_conditions_are_no_extrapolation(wall):
    assert not wall.predict(times=[100]).attrs["extrapolated"]


@pytest.mark.parametrize(
    "asked",
    [
        {"inputs": {"q": 2 * FLUX}, "sensors": {"deep": {"depth": 0.02}}},
        {"inputs": {"q": {"times": [80, 80], "values": [2 * FLUX, 0]}}},
    ],
    ids=["a cool place", "a cool end"],
)
def test_heat_elsewhere_or_earlier_is_an_extrapolation(wall, asked):
    predicted = wall.predict(**asked, times=[200])
    assert predicted["model"].item() < 25 + face_rise(FLUX, 200)
    assert "temperature reached" in predicted.attrs["flags"]


def test_times_and_loads_that_are_held_out_were_not_tested():
    experiments = [face_test(FLUX), face_test(2 * FLUX, name="hot")]
    hold_out = {"experiments": ["hot"], "after": 100}
    result = calibrated(thick_wall(experiments, hold_out=hold_out))
    assert "q by 100%" in result.predict({"q": 2 * FLUX}, times=[20]).attrs["flags"]
    assert "time by 100%" in result.predict({"q": FLUX}, times=[200]).attrs["flags"]


def test_draws_that_fail_are_flagged_and_left_out():
    def fragile(h, q):
        return lump(h, q) * (np.inf if q > 600 else 1)

    model = {"kind": "python", "function": fragile, "times": list(TIMES), "surrogate": "none"}
    result = calibrated(tp.Study(model=model, **lump_test()))
    with pytest.warns(RuntimeWarning, match=r"failed on 15\.\d% of the draws"):  # 1 − Φ(1)
        predicted = result.predict({"q": normal(500, 100)}, times=[200])
    assert "failed on" in predicted.attrs["flags"]
    assert np.isfinite(predicted.to_dataarray()).all()
    with pytest.raises(tp.InputError, match=r"every (call|draw)"):
        result.predict({"q": 700}, times=[200])


@pytest.fixture(scope="module")
def along_a_line(tmp_path_factory):
    """A table whose runs all have q near 50 h, and a limit that q = 2000 at h = 10 exceeds."""
    design = tp.make_design({"h": (5, 50), "ratio": (45, 55)}, 48)
    design["q"] = design.h * design.pop("ratio")
    model = table_of_runs(tmp_path_factory.mktemp("line"), design)
    asked = {"limit": 185, "time": 200, "requirement": 0.01, "inputs": {"q": 2000}}
    assert lump(10, 2000)[-1] > 185
    return calibrated(tp.Study(model=model, compliance=asked, **lump_test(uniform(6, 40))))


@pytest.mark.parametrize(("q", "reason"), [(2000, "no run is near"), (5000, "outside the runs")])
def test_a_table_is_flagged_away_from_its_runs(along_a_line, q, reason):
    with pytest.warns(RuntimeWarning, match=reason):
        predicted = along_a_line.predict({"q": q}, times=[200])
    assert predicted.attrs["extrapolated"] and reason in predicted.attrs["flags"]


def test_a_table_gives_no_verdict_away_from_its_runs(along_a_line):
    result = tp.compliance(along_a_line.study, along_a_line, random_seed=0)
    assert result.verdict is None and "no run is near" in result.flags[0]


def test_the_models_band_has_the_surrogates_error(along_a_line):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        predicted = along_a_line.predict({"h": 10, "q": 560}, times=[200])
    own = along_a_line.surrogate.predict({"h": 10, "q": 560})["sd"].values.ravel()[-1]
    assert predicted["model_sd"].item() == pytest.approx(own, rel=0.01)
    width = predicted["model_upper"] - predicted["model_lower"]
    assert width.item() == pytest.approx(2 * 1.96 * own, rel=0.02)
    model = tp.forward_model(along_a_line.campaign.prepared)
    assert not model.outside_domain({"h": 10, "q": 500})


@pytest.mark.parametrize("inputs", range(2, 11))
@pytest.mark.parametrize("prior", [uniform(-1, 1), normal(0, 0.4)], ids=["uniform", "normal"])
def test_a_design_that_fills_its_space_is_near_to_all_of_it(inputs, prior):
    priors = dict.fromkeys("abcdefghij"[:inputs], prior)
    points = tp.make_design(priors, 1024, random_seed=1).to_numpy()
    for runs in (4 * inputs, 10 * inputs, 256):
        design = tp.make_design(priors, runs).to_numpy()
        assert Neighbourhood(design).is_far(points).mean() < 0.01


@pytest.mark.parametrize("inputs", [2, 5, 10])
def test_two_inputs_that_are_tied_are_noticed_among_many(inputs):
    design = tp.make_design(dict.fromkeys("abcdefghij"[:inputs], (-1, 1)), 100)
    design["b"] = design.a + 0.1 * design.b
    across = np.r_[-0.5, 0.5, np.zeros(inputs - 2)]
    assert Neighbourhood(design.to_numpy()).is_far(across)


def test_outputs_too_far_apart_give_no_verdict(tmp_path):
    """A chord from 0 to 100 s is 8 K under the curve at 50 s, which hides a failure."""
    design, times = tp.make_design({"h": (5, 20), "q": (900, 1100)}, 48), np.arange(0, 1001, 100)
    h, q = design.to_numpy().T[..., None]
    outputs = pd.DataFrame(20 + q / h * (1 - np.exp(-h * times / 1000)), columns=times)
    design.join(outputs.add_prefix("T_")).to_csv(tmp_path / "runs.csv", index=False)
    study = tp.Study(
        tmp_path,
        model={"kind": "runs", "file": "runs.csv", "outputs": ["T"]},
        inputs={"h": normal(10, 0.3) | {"per_experiment": True}, "q": 1000},
        compliance={"limit": 56, "time": 50, "requirement": 0.01},
    )
    result = tp.compliance(study, random_seed=0)
    assert 20 + 100 * (1 - np.exp(-0.5)) > 56 and result.probability < 0.01
    assert result.verdict is None and "interpolating" in result.flags[0]
