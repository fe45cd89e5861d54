"""Studies that bring their own model."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import thermal_pymc as tp
from tests.studies import outside_file
from thermal_pymc.cli import main

TIMES = np.arange(5.0, 101, 5)
MODELS = {
    "runs": 'file = "runs.csv"\noutputs = ["T"]',
    "python": f'function = "cooling.py:cool"\ntimes = {TIMES.tolist()}\nruns = 40',
    "pytensor": f'function = "cooling.py:graph"\ntimes = {TIMES.tolist()}',
    "command": f"""command = ['{sys.executable}', "-S", "solver.py", "{{rate}}", "{{initial}}"]
output_file = "out.txt"\nruns = 40""",
}
STUDY = """
inputs.rate = {{ dist = "Uniform", lower = 0.01, upper = 0.04 }}
calibrate.hold_out.after = 70
sampler.random_seed = 0
compliance = {{ limit = 70, time = 50, sensor = "probe", inputs.initial = 190, requirement = 0.5 }}

[model]
kind = "{kind}"
{keys}
""" + "".join(
    f'[[experiments]]\nfile = "{start}.csv"\nsensors.probe = {{{{}}}}\ninputs.initial = {start}\n'
    for start in (100, 200)
)
SOLVER = """
import math, sys
rate, initial = map(float, sys.argv[1:])
rows = [f"{t} {initial * math.exp(-rate * t)}" for t in range(5, 101, 5)]
open("out.txt", "w").write("\\n".join(["time probe", *rows]))
"""
FUNCTIONS = """
import numpy as np
TIMES = np.arange(5.0, 101, 5)
def cool(rate, initial):
    return initial * np.exp(-rate * TIMES)
def graph(rate, initial):
    import pytensor.tensor as pt
    return initial * pt.exp(-rate * TIMES)
"""


def write_study(folder, kind):
    (folder / "cooling.py").write_text(FUNCTIONS)
    (folder / "solver.py").write_text(SOLVER)
    design = tp.make_design({"rate": (0.01, 0.04), "initial": (90, 210)}, 40)
    traces = {f"T_{t:g}": design.initial * np.exp(-design.rate * t) for t in TIMES}
    design.assign(**traces).to_csv(folder / "runs.csv", index=False)
    for start in (100, 200):
        readings = np.random.default_rng(start).normal(start * np.exp(-0.022 * TIMES), 0.3)
        pd.DataFrame({"time": TIMES, "probe": readings}).to_csv(
            folder / f"{start}.csv", index=False
        )
    (folder / "study.toml").write_text(STUDY.format(kind=kind, keys=MODELS[kind]))
    return folder / "study.toml"


@pytest.mark.parametrize("kind", MODELS)
def test_each_kind_of_model_is_calibrated_from_a_study_file(tmp_path, capsys, kind):
    path = write_study(tmp_path, kind)
    assert main(["check", str(path)]) == 0
    assert ("RUNS CODE" in capsys.readouterr().out) == (kind != "runs")
    assert main(["run", str(path), "--out", str(tmp_path / "out")]) == 0
    summary = json.loads((tmp_path / "out" / "summary.json").read_text("utf-8"))
    [rate] = summary["calibration"]["parameters"]
    assert abs(rate["mean"] - 0.022) < min(3 * rate["sd"], 5e-4)
    assert summary["calibration"]["scores"][2]["coverage"] > 0.8
    assert summary["compliance"]["verdict"] == "meets"  # 190 exp(−1.1) is 63


def test_a_surrogate_serves_the_belief_network_and_the_joint_factor(tmp_path):
    path = write_study(tmp_path, "runs")
    with pytest.raises(tp.InputError, match="needs the sensor's `error`"):
        tp.network(tp.load_study(path), time=50)
    text = path.read_text().replace("sensors.probe", "error.sigma = 0.3\nsensors.probe")
    path.write_text("validate.times = [50]\n" + text)
    study = tp.load_study(path)
    assert tp.validate(study).predicted[0] == pytest.approx(100 * np.exp(-1.25), abs=0.2)
    posterior = tp.sample(tp.network(study, time=50), "iisga", random_seed=0).posterior
    assert posterior["rate"].mean() == pytest.approx(0.022, abs=7e-4)
    assert tp.joint_factor(study, 3.0, random_seed=0).log10 > 0


@pytest.mark.parametrize("form", ["in the header", "in a row", "netCDF"])
def test_a_table_of_runs_is_converted_to_the_units_of_the_study(tmp_path, form):
    path = write_study(tmp_path, "runs")
    clean = tp.load_study(path).model.table
    table = pd.read_csv(tmp_path / "runs.csv") + 273.15
    table["rate"] = clean.inputs.rate * 60
    units = {name: "1/min" if name == "rate" else "K" for name in table}
    text = path.read_text().replace("0.01, upper = 0.04", '"0.01 1/s", upper = 2.4')
    if form == "netCDF":
        variables = {name: ("run", table[name], {"units": units[name]}) for name in clean.inputs}
        variables["T"] = (("run", "time"), table.filter(like="T_"), {"units": "K"})
        xr.Dataset(variables, {"time": TIMES}).to_netcdf(tmp_path / "runs.nc")
        text = text.replace("runs.csv", "runs.nc")
    else:
        in_header = [f"{name} [{unit}]" for name, unit in units.items()]
        table.columns = pd.MultiIndex.from_tuples(units.items()) if "row" in form else in_header
        table.to_csv(tmp_path / "runs.csv", index=False)
    path.write_text(text)
    study = tp.load_study(path)
    np.testing.assert_allclose(np.squeeze(study.model.table.outputs), clean.outputs)
    np.testing.assert_allclose(study.model.table.inputs.initial, clean.inputs.initial)
    assert study.experiments[0].inputs["rate"].mean == pytest.approx(1.5)
    path.write_text(text.replace('kind = "runs"', 'kind = "runs"\nunit = "m/s"'))
    with pytest.raises(tp.InputError, match=r"output 'T(_5)?': 'K' cannot be converted"):
        tp.load_study(path)


def copper_study(**model):
    folder = outside_file("data", "copper-flyer")
    files = {"file": "Cu-Cu_Thomas.design.ptw.1000.txt", "outputs": "sims_velocity_resampled.csv"}
    clock = {"unit": "m/s", "time_unit": "us", "align": {"sensor": "velocity", "level": 150}}
    measured = {"file": "ofhc-cu-symmetric-impact.txt", "sensors": {"velocity": {}}}
    return tp.Study(folder, model={"kind": "runs"} | files | clock | model, experiments=[measured])


def test_the_copper_trace_is_calibrated_as_it_is():
    result = tp.calibrate(copper_study(components=4), chains=2, cores=1, random_seed=0)
    scores = result.scores.loc["all"]
    assert result.converged and scores.rms_prediction < 15 and scores.coverage > 0.85
    assert "assumed" in result.parameters.prior["vel"]
