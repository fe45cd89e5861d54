"""Results that last, and the starter study."""

import errno
import html
import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest

import thermal_pymc as tp
from tests.campaigns import REGULATORY, campaign, experiments
from thermal_pymc.cli import main
from thermal_pymc.report import folder

AWKWARD = ["<script>", "=1+1", "a/b", "$x_{"]
ARCHIVE = Path(__file__).parents[1] / "saved"


def whole_study(**keys):
    entries = experiments(np.random.default_rng(0), specimens=4, readings=4)
    for entry, name, sensor in zip(entries, AWKWARD, ["sigma", "time", "k", "a/b"], strict=True):
        entry |= {"name": name, "sensors": {sensor: {"depth": 0, "column": "face"}}}
    validate = {"joint": {"discrepancy": "3%"}, "networks": 0, "times": [500]}
    return campaign(
        entries, validate=validate, compliance=REGULATORY | {"requirement": 0.01}, **keys
    )


def snapshot(out):
    return {file.name: file.read_bytes() for file in out.iterdir() if file.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    tp.run(whole_study(), out := tmp_path_factory.mktemp("finished"), random_seed=0)
    return out


def test_everything_reopens_with_names_as_typed(finished):
    results = tp.load_results(finished)
    assert results.converged and results.summary["joint"]["log10_bayes_factor"] > 0
    assert results.summary["study"]["compliance"]["limit"] == 900
    assert results.calibration.posterior["experiment"].values.tolist() == AWKWARD
    assert len(az.summary(results.calibration)) > 8
    for name in ("validation", "bands", "readings"):
        assert results.files[name].experiment.unique().tolist() == AWKWARD
    report = (finished / "report.html").read_text("utf-8")
    assert "<script" not in report and all(html.escape(name) in report for name in AWKWARD)
    assert report.index("The experiments") < report.index("The chance of exceeding")


def test_an_interrupted_run_leaves_the_old_whole_and_resumes(finished, monkeypatch):
    before, asked = snapshot(finished), []

    def interrupted(inquiry):
        asked.append(inquiry.seed)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("thermal_pymc.questions.readings.answer.answer", interrupted)
        tp.run(whole_study(), finished, overwrite=True)
    assert snapshot(finished) == before

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    for module in ("verdict", "compliance", "calibration.answer"):
        monkeypatch.setattr(f"thermal_pymc.questions.{module}.answer", interrupted)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(folder.Workspace, "save", full)
        tp.run(whole_study(), finished, overwrite=True)
    assert snapshot(finished) == before

    with monkeypatch.context() as patch:  # killed as the files begin to move
        patch.setattr(folder, "settle", lambda out: None)
        tp.run(whole_study(), finished, overwrite=True)
    assert [tp.load_results(finished).summary["provenance"]["random_seed"]] == asked


def test_a_changed_file_or_a_later_format_is_refused(finished, tmp_path):
    for name, contents in snapshot(finished).items():
        (tmp_path / name).write_bytes(contents[:-9] if name == "bands.nc" else contents)
    with pytest.raises(tp.InputError, match=r"bands\.nc is missing or has changed"):
        tp.load_results(tmp_path)
    (tmp_path / "summary.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(tp.InputError, match="upgrade"):
        tp.load_results(tmp_path)


def test_no_verdict_is_given_if_any_part_has_not_converged(tmp_path):
    summary = tp.run(whole_study(sampler={"draws": 10}), tmp_path, random_seed=0)
    assert not summary["converged"]
    assert summary["joint"]["verdict"] is summary["compliance"]["verdict"] is None


@pytest.mark.parametrize("saved", sorted(ARCHIVE.glob("format-*")), ids=lambda path: path.name)
def test_results_and_studies_of_every_format_open(saved):
    results = tp.load_results(saved)
    expected = results.summary["calibration"]["parameters"][0]
    assert results.calibration.posterior[expected["parameter"]].mean() == pytest.approx(
        expected["mean"]
    )
    assert results.files["surrogate"].predict({"rate": 0.02, "initial": 100})[
        "mean"
    ].values.max() == pytest.approx(100 * np.exp(-0.1), abs=0.3)
    assert tp.load_study(saved / "study.toml").questions == [
        "validation",
        "calibration",
        "compliance",
    ]


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_a_starter_study_runs_only_once_it_is_filled_in(tmp_path, capsys, layout):
    table = pd.DataFrame(
        {"Time (min)": [0, 1, 2], 'TC "1" (K)': [298.0, 340, 360], "TC2 (K)": 299.0}
    )
    if layout == "long":
        table = table.melt("Time (min)", var_name="Channel", value_name="T (K)")
    table.to_csv(tmp_path / "my log.csv", sep=";", decimal=",", index=False)
    study = tmp_path / "study.toml"
    assert main(["init", str(tmp_path / "my log.csv"), "--out", str(study)]) == 0
    assert main(["init", str(tmp_path / "my log.csv"), "--out", str(study)]) == 2
    assert main(["run", str(study)]) == 2
    assert 'inputs.initial: is still "FILL IN"' in capsys.readouterr().err
    text = study.read_text("utf-8").replace('every "FILL IN"', "")
    for value in (298, 0.02, 1000, 30, 0.06, 0.01, 4e5, 2e4, 0, 0.01, 0.5, 0):
        text = text.replace('"FILL IN"', str(value), 1)
    study.write_text(text, "utf-8")
    assert main(["check", str(study)]) == 0
    assert "3 readings, 0 to 120 s, 298 to 360 K" in capsys.readouterr().out
    assert (tmp_path / "study.readings.png").stat().st_size > 5000
