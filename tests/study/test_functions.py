"""A user's function is read at the right times, whatever it does with them or gives back."""

import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import thermal_pymc as tp
from tests.studies import normal
from thermal_pymc.study.preparation import direct_model

READ = np.arange(10.0, 201, 10)
COARSE = [0, 50, 100, 150, 200]


def lump(h, times):
    return 20 + 500 / h * -np.expm1(-h * np.asarray(times) / 1000)


def study_of(function, times=COARSE, sensor=None):
    data = pd.DataFrame({"time": READ, "T": lump(10, READ)})
    return tp.Study(
        model={"kind": "python", "function": function, "times": times, "surrogate": "none"},
        inputs={"h": normal(10, 1)},
        experiments=[{"data": data, "sensors": {"T": sensor or {}}, "error": {"sigma": 0.3}}],
    )


def read(study):
    return tp.forward_model(study).evaluate({"h": 10}, 0, READ)[0]


def in_minutes(h, times):
    times /= 60
    return lump(h, 60 * times)


@pytest.mark.parametrize(
    "function",
    [
        lump,
        in_minutes,
        lambda h, times: pd.DataFrame({"T": lump(h, times)}),
        lambda h, times: pd.Series(lump(h, times)),
        lambda h, times: xr.DataArray(lump(h, times), dims="time"),
        lambda h, times: pd.DataFrame({"time": times, "T": lump(h, times)}),
    ],
    ids=["array", "in place", "frame", "series", "DataArray", "own column"],
)
def test_a_function_is_called_at_the_readings_times(function):
    study = study_of(function)
    np.testing.assert_allclose(read(study), lump(10, READ), rtol=1e-12)
    assert tp.forward_model(study).discretisation_error(study.experiments[0].case()) == 0


def test_row_numbers_are_never_taken_for_times():
    with pytest.raises(tp.InputError, match="300 rows with no times, but 5 are stated"):
        read(study_of(lambda h: pd.DataFrame({"T": lump(h, np.arange(300) / 2)})))


def test_a_function_that_assumes_even_steps_keeps_them_and_its_error_is_estimated():
    def stepped(h, times):
        return lump(h, (times[1] - times[0]) * np.arange(len(times)))

    stated = np.linspace(0, 200, 7)
    study = study_of(stepped, stated.tolist())
    np.testing.assert_allclose(read(study), np.interp(READ, stated, lump(10, stated)))
    estimate = tp.forward_model(study).discretisation_error(study.experiments[0].case())
    assert estimate == pytest.approx(abs(read(study) - lump(10, READ)).max(), rel=0.2)


def test_a_lagging_sensor_sees_the_function_between_its_stated_times():
    study = study_of(lump, sensor={"lag": 15})
    shown = study.experiments[0].sensors["T"].shown(tp.forward_model(study), {"h": 10}, READ)
    exact = 70 - 50 * (np.exp(-READ / 100) - 0.15 * np.exp(-READ / 15)) / 0.85
    np.testing.assert_allclose(shown[0], exact, atol=2e-3)


def test_a_prediction_may_come_before_the_stated_times():
    study, asked = study_of(lump, READ.tolist()), np.array([2.0, 15.0])
    model = direct_model(study.model, [study.experiments[0].at(asked)])
    np.testing.assert_allclose(model.evaluate({"h": 10}, 0, asked)[0], lump(10, asked))


def test_a_function_may_change_its_history_in_place():
    def halved(q, times):
        q *= 0.5
        return np.interp(times, q.index, q)

    inputs = {"q": {"times": [0, 200], "values": [0, 400]}}
    model = {"kind": "python", "function": halved, "times": COARSE, "surrogate": "none"}
    study = tp.Study(model=model, inputs=inputs, compliance={"limit": 1, "time": 70})
    called = tp.forward_model(study)
    assert [called.run({}).values[0, -1] for _ in range(2)] == [200, 200]


def test_the_hottest_place_is_found_between_the_stated_positions():
    def spot(peak, positions):
        return 20 + (peak - 20) * np.exp(-(((positions - 0.45) / 0.12) ** 2))

    stated = np.linspace(0, 1, 11).tolist()
    study = tp.Study(
        model={"kind": "python", "function": spot, "positions": stated, "surrogate": "none"},
        inputs={"peak": normal(120, 4) | {"per_experiment": True}},
        compliance={"limit": 116, "requirement": 0.01},
    )
    result = tp.compliance(study, random_seed=0)
    assert result.probability == pytest.approx(stats.norm.cdf(1), abs=0.01)


@pytest.mark.parametrize("named", [{"sensor": "T"}, {}])
def test_a_program_needs_no_experiments_for_compliance(tmp_path, named):
    script = "print('time T\\n0 20\\n10', 20 + {q}, file=open('out.txt', 'w'))"
    model = {"kind": "command", "output_file": "out.txt", "runs": 12}
    asked = {"limit": 75, "time": 10, "inputs": {"q": normal(50, 5) | {"per_experiment": True}}}
    command = [sys.executable, "-S", "-c", script]
    study = tp.Study(tmp_path, model=model | {"command": command}, compliance=asked | named)
    result = tp.compliance(study, random_seed=0)
    assert result.probability == pytest.approx(stats.norm.sf(1), abs=0.01)
    with pytest.raises(tp.InputError, match=r"model\.command: .*write a list"):
        tp.Study(tmp_path, model=model | {"command": "solver deck.in"}, compliance=asked)
