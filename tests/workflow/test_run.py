import html
import json
import shutil
import tomllib
from pathlib import Path

import arviz as az
import pytest
import xarray as xr

import thermal_pymc as tp
from tests.studies import outside_file, study_keys
from thermal_pymc.cli import main

SANDIA_2008 = """
model.kind = "slab"
validate = {{ tolerance = "5%", networks = 0 }}

[inputs]
initial = 25.0
thickness = {{ column = "L_m" }}
k = {{ dist = "Normal", mu = 0.0639, sigma = 0.0087, per_experiment = true }}
rho_c = {{ dist = "Normal", mu = 4.2e5, sigma = 0.172e5, per_experiment = true }}
"""
SANDIA_2008_TABLE = """
[[experiments]]
name = "{name}"
file = '{file}'
time = "t_s"
temperature = "T_C"
depth = "x_m"
specimen = "replicate"
inputs.q = {{ dist = "Normal", mu = {flux}, sigma = {spread}, per_experiment = true }}
error = {{ sigma = "0.5%", floor = 0.1 }}
"""


def read_summary(folder):
    return json.loads((folder / "summary.json").read_text("utf-8"), parse_constant=pytest.fail)


def test_example_from_the_command_line(tmp_path, capsys):
    command = ["example", "sandia-2005", "--out", str(tmp_path)]
    assert main(command) == 0
    summary = read_summary(tmp_path)
    factors = [row["log10_bayes_factor"] for row in summary["validation"]]
    assert factors[::2] == [None] * 3
    assert factors[1::2] == pytest.approx([-138.61, -0.069, 0.039], abs=0.02)
    assert summary["format_version"] == 1 and summary["findings"][0] in capsys.readouterr().out
    saved = az.from_netcdf(tmp_path / "network-2.nc")
    assert saved.posterior["T"].mean() == pytest.approx(92.91, abs=0.1)
    assert xr.load_dataset(tmp_path / "validation.nc").observed[1] == 106.43
    report = (tmp_path / "report.html").read_text("utf-8")
    assert report.count("data:image/svg") == 6 and "http" not in report

    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err and read_summary(tmp_path) == summary
    (tmp_path / "study.toml").write_text("mine")
    assert main([*command, "--overwrite"]) == 2
    assert (tmp_path / "study.toml").read_text() == "mine"


def test_an_unconverged_run_gives_no_verdict(tmp_path):
    path = tp.copy_example("sandia-2005", tmp_path)
    path.write_text(path.read_text() + "draws = 100\n")
    assert main(["run", str(path), "--out", str(tmp_path)]) == 3
    summary = read_summary(tmp_path)
    assert not summary["converged"] and "no verdict" in summary["findings"][0]
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "no verdict" in report and "can explain" not in report


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"12.7 mm"', "-0.0127", "experiments[0].inputs.thickness"),
        ("depth = 0.0", "depth = 0.5", "depth 0.5 m is outside"),
        ("sensors.face", "sensors.back", "readings.csv has no column 'back'"),
        ("tolerance", "tolerence", "unknown key 'tolerence'"),
        ("[model]", "[model", "line 8"),
    ],
)
def test_bad_studies_get_one_line(tmp_path, capsys, old, new, named):
    path = tp.copy_example("sandia-2005", tmp_path)
    assert main(["check", str(path)]) == 0
    assert "thickness: 0.0127 m" in capsys.readouterr().out
    path.write_text(path.read_text().replace(old, new, 1))
    assert main(["check", str(path)]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "study.toml" in line and named in line


@pytest.mark.parametrize("name", ["<script>", "=1+1", "a/b", "$x_{$", "温度"])
def test_names_stay_text(tmp_path, name):
    keys = study_keys([93.0, 120.0], time=[100.0, 200.0])
    keys["experiments"][0] |= {"name": name, "sensors": {name: {"depth": 0, "column": "face"}}}
    keys["validate"]["networks"] = 0
    tp.run(tp.Study(**keys, title=name), tmp_path)
    assert read_summary(tmp_path)["validation"][0]["experiment"] == name
    assert xr.load_dataset(tmp_path / "validation.nc").sensor[0] == name
    report = (tmp_path / "report.html").read_text("utf-8")
    assert f"<h3>{html.escape(name)}</h3>" in report and "<script" not in report


def test_the_founding_study_file_runs_unchanged(tmp_path):
    shutil.copytree(outside_file("example-study"), tmp_path / "study")
    row = tp.run(tmp_path / "study" / "study.toml", tmp_path, random_seed=0)["validation"][1]
    assert row["interval_bayes_factor"] == pytest.approx(3.11, rel=0.02)


def sandia_2008_study(folder):
    tables = {
        "ensemble": ("ensemble_q1000_L0.0254", 1000),
        "accreditation": ("accreditation_exp1", 3000),
    }
    text = SANDIA_2008.format()
    for name, (stem, flux) in tables.items():
        file = outside_file("data", "sandia-2008", f"{stem}.csv")
        text += SANDIA_2008_TABLE.format(name=name, file=file, flux=flux, spread=0.03 * flux)
    (folder / "study.toml").write_text(text)
    return folder / "study.toml"


def test_the_2008_tables_run_as_they_are(tmp_path):
    summary = tp.run(sandia_2008_study(tmp_path), tmp_path, random_seed=0)
    rows = summary["validation"]
    assert summary["converged"] and len(rows) == 4 * 11 + 3 * 21
    assert len({row["experiment"] for row in rows}) == 5
    assert all((row["log10_bayes_factor"] is None) == (row["time"] == 0) for row in rows)


def sandia_2008_challenge():
    """The challenge example, with the 2008 tables in place of its synthetic traces."""
    folder = Path(__file__).parents[2] / "models" / "sandia-challenge"
    keys = tomllib.loads((folder / "study.toml").read_text("utf-8"))
    common = {"time": "t_s", "temperature": "T_C", "depth": "x_m", "specimen": "replicate"}
    tables = {"ensemble_q1000_L0.0254": 1000, "accreditation_exp1": 3000}
    keys["experiments"] = [
        common
        | {"name": stem, "file": outside_file("data", "sandia-2008", f"{stem}.csv")}
        | {"inputs": {"q": flux, "thickness": {"column": "L_m"}}}
        | {"error": {"sigma": "0.5%", "floor": 0.1}}
        for stem, flux in tables.items()
    ]
    return tp.Study(folder, **keys | {"notes": ""})


def test_the_2008_tables_prefer_k_of_temperature():
    study = sandia_2008_challenge()
    assert tp.joint_factor(study).detected
    assert tp.compare_models(study).log10_bayes_factor[0] > 10
