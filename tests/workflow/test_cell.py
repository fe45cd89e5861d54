"""A lithium-ion cell, measured by Richardson and Howey (2015) under two loads."""

import json

import pytest

import thermal_pymc as tp
from tests.studies import outside_file
from thermal_pymc.cli import main


@pytest.mark.manual
def test_one_drive_cycle_predicts_the_other(tmp_path):
    path = outside_file("studies", "cell-two-cycles.toml")
    assert main(["run", str(path), "--out", str(tmp_path), "--seed", "0"]) == 0
    calibration = json.loads((tmp_path / "summary.json").read_text("utf-8"))["calibration"]
    [k] = [row for row in calibration["parameters"] if row["parameter"] == "k"]
    [held_out] = [row for row in calibration["scores"] if row["part"] == "held out"]
    assert k["mean"] == pytest.approx(0.43, abs=0.03)
    assert held_out["rms_model"] < 0.35
    assert held_out["coverage"] >= 0.9 and held_out["half_width"] < 1

    study = tp.load_study(path)
    result = tp.calibrate(study, idata=tp.load_results(tmp_path).files["calibration"])
    heat = {"file": "../data/oxford-cell/heat2.csv", "time": "time", "column": "q", "scale": 1.5}
    heavier = result.predict({"heat": heat}, sensors=["core"])
    assert 33 < heavier["model"].max() < 34 and heavier.attrs["extrapolated"]
