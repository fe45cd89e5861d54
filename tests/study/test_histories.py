"""Histories as inputs: where they come from, and how much of a test they must cover."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import thermal_pymc as tp
from tests.studies import normal
from thermal_pymc.study.describe import describe

TIMES = np.arange(20.0, 601, 20)
LOGGED = np.arange(0.0, 601, 2)
CAPACITY = 1e4  # J/m²/K, of a plate that conducts so well that it has one temperature
PLATE = {"kind": "wall", "layers": [{"thickness": 0.01, "k": 1e4, "rho_c": 1e6}]}


def experiment(q, **keys):
    data = pd.DataFrame({"time": TIMES, "face": 20.0})
    return {"data": data, "sensors": {"face": {"depth": 0}}, "inputs": {"q": q}} | keys


def plate(*experiments, folder=".", **keys):
    model = PLATE | {"front": {"flux": "q"}}
    return tp.Study(folder, model=model, inputs={"initial": 20}, experiments=experiments, **keys)


def record(times, values=1000.0, **keys):
    return {"data": pd.DataFrame({"time": times, "q": values}), "column": "q"} | keys


def without(first, last, as_blanks=False):
    is_lost = (first < LOGGED) & (last > LOGGED)
    return record(LOGGED, np.where(is_lost, np.nan, 1e3)) if as_blanks else record(LOGGED[~is_lost])


def heat_taken(study, index=0):
    model = tp.forward_model(study, index)
    return CAPACITY * (model.evaluate(study.experiments[index].nominal, 0.005, [600]).item() - 20)


def test_each_experiment_has_its_own_history():
    ramp = {"times": [0, "10 min"], "values": [0, "2 kW/m2"]}
    pulse = {"times": [0, 100, 100], "values": [500, 500, 0]}
    study = tp.prepare(plate(experiment(ramp), experiment(pulse), experiment(300)))
    for index, heat in enumerate([2000 * 600 / 2, 500 * 100, 300 * 600]):
        temperature = tp.forward_model(study, index).evaluate({"initial": 20, "q": 300}, 0, [600])
        assert CAPACITY * (temperature.item() - 20) == pytest.approx(heat, rel=2e-3)


def test_a_file_is_read_with_its_units_scale_and_start(tmp_path):
    (tmp_path / "q.csv").write_text("t (min),flux (kW/m2)\n1,0\n6,2\n11,0\n")
    written = {"file": "q.csv", "time": "t", "column": "flux", "scale": 1.5, "start": "1 min"}
    study = plate(experiment(written), folder=tmp_path)
    assert heat_taken(study) == pytest.approx(1.5 * 2000 * 300, rel=2e-3)
    assert not study.cautions
    with pytest.raises(tp.InputError, match=r'q: start: 1 could be in min.*"1 min" or "1 s"'):
        plate(experiment(written | {"start": 1}), folder=tmp_path)


@pytest.mark.parametrize(
    ("unit", "flux"), [("(KW/M2)", 1e3), ("[kw/m2]", 1e3), ("(W/CM2)", 1e4), ("（kW/m2）", 1e3)]
)
def test_a_flux_is_converted_however_its_unit_is_typed(unit, flux):
    data = pd.DataFrame({"TIME (S)": [0, 600], f"Q {unit}": 1.0})
    for column in ("q", f"Q {unit}"):
        study = plate(experiment({"data": data, "column": column}))
        assert dict(study.experiments[0].load.histories)["q"].values == (flux, flux)


def test_a_record_in_the_experiments_table_needs_a_start_that_is_stated():
    data = pd.DataFrame({"time": LOGGED, "face": 20.0, "q": 1000.0})
    own = {"time": "time", "column": "q"}
    [(_, history)] = plate(experiment(own, data=data, start=10)).experiments[0].load.histories
    assert history.times[0] == -10
    with pytest.raises(tp.InputError, match="a measured history cannot follow"):
        plate(experiment(own, data=data, start=normal(10, 1)))


@pytest.mark.parametrize(("kept", "words"), [(slice(3, None), "starts at 6"), (slice(-3), "594")])
def test_a_logger_that_is_a_few_samples_short_is_held_with_a_note(kept, words):
    study = plate(experiment(record(LOGGED[kept])))
    assert words in describe(study).split("Note:")[1]
    with pytest.warns(UserWarning, match=f"{words}.*nearest value is held"):
        assert heat_taken(study) == pytest.approx(1000 * 600, rel=2e-3)


@pytest.mark.parametrize("kept", [slice(40, None), slice(-40)])
def test_a_logger_that_is_shorter_is_refused(kept):
    with pytest.raises(tp.InputError, match=r"experiment 1: .* extend the history"):
        plate(experiment(record(LOGGED[kept])))


@pytest.mark.parametrize("as_blanks", [False, True])
def test_a_long_dropout_is_refused_where_it_matters(as_blanks):
    lost, words = without(200, 420, as_blanks), "no samples between 200 and 420 s"
    with pytest.raises(tp.InputError, match=words):
        plate(experiment(lost))
    with pytest.raises(tp.InputError, match=rf"compliance\.inputs\.q: .*{words}"):
        plate(compliance={"limit": 80, "peak_until": 600, "inputs": {"q": lost}})
    with pytest.raises(tp.InputError, match=words):
        model, read = PLATE | {"front": {"flux": lost}}, experiment(0) | {"inputs": {}}
        tp.Study(model=model, inputs={"initial": 20}, experiments=[read])
    assert not plate(experiment(lost, end=200)).cautions
    assert words in plate(experiment(lost | {"gaps": "bridge"})).cautions[0]


def test_blanks_after_the_first_sample_are_a_dropout():
    with pytest.raises(tp.InputError, match="no samples between 0 and 300 s"):
        plate(experiment(without(0, 300, as_blanks=True)))


def test_a_short_dropout_is_noted_but_many_are_refused():
    [note] = plate(experiment(without(200, 216))).cautions
    assert "no samples between 200 and 216 s" in note
    with pytest.raises(tp.InputError, match="the longest of 10 gaps"):
        plate(experiment(record(LOGGED[(LOGGED % 60 < 20) | (LOGGED % 60 > 34)])))


@pytest.mark.parametrize(
    "times",
    [
        [0, 1, 2, 300, 300, 301, 600],
        np.r_[0:100:1, 100:601:50],
        np.r_[0:100:1, 100:200:50, 200:601:1],
        np.r_[0:100:1, 110, 140, 230, 400, 600],
        np.sort(np.r_[0:601:30, 0.01:601:30]),
        np.r_[0, np.geomspace(0.01, 600, 40)],
        np.r_[0, np.cumsum(np.random.default_rng(0).uniform(1, 3, 320))],
    ],
    ids=["typed", "slower", "briefly slower", "on change", "pulses", "geometric", "jitter"],
)
def test_uneven_steps_are_no_dropout(times):
    assert not plate(experiment(record(times))).cautions


def test_a_slower_channel_of_one_table_has_no_dropout():
    assert not plate(experiment(record(LOGGED, np.where(LOGGED % 20, np.nan, 1e3)))).cautions


def test_typed_ramps_either_side_of_a_hold_are_not_refused():
    [note] = plate(experiment(record(np.r_[0:60:10, 550:601:10]))).cautions
    assert "straight line" in note


def test_a_coefficient_may_be_zero_as_a_number_or_in_a_history():
    front = {"flux": 1000, "convection": {"h": "h", "ambient": 20}}
    for h in (0, {"times": [0, 600], "values": [0, 0]}):
        read = experiment(0) | {"inputs": {"h": h}}
        study = tp.Study(model=PLATE | {"front": front}, inputs={"initial": 20}, experiments=[read])
        assert heat_taken(study) == pytest.approx(1000 * 600, rel=2e-3)


def test_a_study_is_frozen():
    read = experiment(record(LOGGED))
    study = plate(read)
    for owner, name in ((study, "temperature_unit"), (study.experiments[0], "name")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(owner, name, "K")
    read["data"].loc[:, "face"] = 99.0
    read["inputs"]["q"]["data"].loc[:, "q"] = 0.0
    assert (study.experiments[0].readings == 20).all()
    assert heat_taken(study) == pytest.approx(1000 * 600, rel=2e-3)
