import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thermal_pymc as tp
from tests.campaigns import WALL, campaign, experiments, fine_wall
from tests.studies import normal, outside_file, study_keys

MODELS = Path(__file__).parents[2] / "models"


def example_keys(name):
    return tomllib.loads((MODELS / name / "study.toml").read_text("utf-8"))


@pytest.mark.parametrize(("hold_out", "most"), [({"after": 600}, 7), ({"sensors": ["middle"]}, 4)])
def test_nists_held_out_readings_are_predicted(hold_out, most):
    keys = example_keys("nist-insulation") | {"calibrate": {"hold_out": hold_out}}
    result = tp.calibrate(
        tp.Study(outside_file("data", "nist-insulation"), **keys), method="nested"
    )
    held = result.scores.loc["held out"]
    assert result.converged and 0 < result.discretisation_error < 1
    assert held.rms_prediction < most and held.coverage > 0.9 and held.half_width < 15


def test_an_uncertain_depth_is_learnt():
    times, known = np.linspace(0, 600, 61), {"q": 1000, "k": 0.06, "rho_c": 4e5, "thickness": 0.02}
    true = tp.slab_temperature(**known, depth=0.0056, time=times).eval(mode="FAST_COMPILE")
    data = pd.DataFrame({"time": times, "tc": np.random.default_rng(0).normal(true, 0.2)})
    entry = {"data": data, "sensors": {"tc": {"depth": normal("5 mm", "1 mm")}}}
    study = campaign([entry | {"error": {"sigma": 0.2}}], known)
    depth = tp.calibrate(study, random_seed=0).parameters.loc["depth_tc"]
    assert depth["mean"] == pytest.approx(0.0056, abs=5e-5) and depth.sd < 5e-5


def test_a_correction_inside_the_equation_carries_to_hotter_conditions():
    entries = experiments(np.random.default_rng(0), specimens=4, wall=(truth := fine_wall()))
    inputs, times = (
        {"k": 0.052, "rho_c": 4e5, "slope": 2.479e-5, "initial": 25},
        entries[0]["data"].time,
    )
    for entry, flux in zip(entries, (1000, 1500, 2500, 2400), strict=True):
        entry["inputs"]["q"] = flux
        true = truth.evaluate(inputs | entry["inputs"], 0, times)[0]
        entry["data"]["face"] = np.random.default_rng(flux).normal(true, 0.005 * (true - 25))
    entries[3]["name"] = "new"
    layer = WALL["layers"][0] | {"k": "k"}
    correction = {"k_correction": {"size": "20%", "between": [25, 750], "knots": 4}}
    errors = []
    for extra in ({}, correction):
        keys = {
            "model": WALL | {"layers": [layer | extra]},
            "calibrate": {"hold_out": {"experiments": ["new"]}},
        }
        study = campaign(entries, {"k": normal(0.06, 0.01), "rho_c": 4e5}, **keys)
        errors.append(
            tp.calibrate(study, method="nested", random_seed=0).scores.rms_prediction["held out"]
        )
    assert errors[1] < 3 and errors[0] > 2 * errors[1]


def as_wall(keys):
    layers = [{"thickness": "thickness", "k": "k", "rho_c": "rho_c"}]
    return tp.Study(**keys | {"model": WALL | {"layers": layers}})


@pytest.mark.parametrize("method", ["metropolis", "nuts"])
def test_a_wall_serves_the_belief_network_with_compiled_samplers(method):
    model = tp.network(as_wall(study_keys()))
    draws = {"metropolis": 30_000, "nuts": 600}[method]
    options = {"compute_convergence_checks": False, "predictive": False, "chains": 1}
    posterior = tp.sample(model, method, draws=draws, random_seed=0, **options).posterior
    assert (posterior["T"].mean(), posterior["T"].std()) == pytest.approx((92.91, 1.03), abs=0.2)


def test_a_wall_scores_a_reading_as_the_slab_does():
    [row] = tp.validate(as_wall(study_keys(tolerance=None)), random_seed=0).itertuples()
    assert row.log10_bayes_factor == pytest.approx(-0.069, abs=0.1)


def test_draws_on_which_the_solver_fails_are_reported():
    entries = experiments(np.random.default_rng(0), specimens=1)
    study = campaign(
        entries, {"k": normal(0.06, 0.01), "rho_c": 4e5, "slope": normal(0, 2e-4)}, model=WALL
    )
    with pytest.warns(RuntimeWarning, match="impossible"):
        result = tp.calibrate(study, method="iisga", chains=1, draws=256, random_seed=0)
    assert "failed on" in " ".join(result.flags) and result.posterior["slope"].min() > -1e-4


def test_the_example_without_its_download_says_what_to_do(tmp_path, monkeypatch):
    def offline(*arguments):
        raise OSError("no route")

    monkeypatch.setattr("pooch.retrieve", offline)
    with pytest.raises(tp.InputError, match="pass --data"):
        tp.copy_example("nist-insulation", tmp_path)
