import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import thermal_pymc as tp
from tests.campaigns import POPULATIONS, REGULATORY
from tests.quadrature import rise_per_flux
from tests.questions.specimens import (
    FLUX,
    TIMES,
    calibrated,
    face_rise,
    face_test,
    lump,
    table_of_runs,
    thick_wall,
)
from tests.studies import normal
from tests.walls import wall_keys
from thermal_pymc.cli import main
from thermal_pymc.questions import adequacy

MATERIALS = Path(__file__).parents[2] / "models/sandia-challenge/materials.csv"
TESTS = {"file": MATERIALS, "columns": {"k": "k", "rho_c": "rho_c"}}


def varying(mu, sigma):
    return normal(mu, sigma) | {"per_experiment": True}


def slab(inputs, compliance=REGULATORY, **keys):
    return tp.Study(
        model={"kind": "slab"}, inputs={"initial": 25} | inputs, compliance=compliance, **keys
    )


def test_the_challenges_line_and_failure_probability():
    trends = tp.material_trends(slab(POPULATIONS, materials=[TESTS])).set_index("property")
    assert (trends.intercept["k"], trends.slope["k"]) == pytest.approx((0.0503, 2.479e-5), rel=1e-3)
    assert trends.trend.tolist() == [True, False]
    inputs = {name: varying(row["mean"], row.sd) for name, row in trends.iterrows()}
    result = tp.compliance(slab(inputs, REGULATORY | {"requirement": 0.01}), random_seed=0)
    assert result.probability == pytest.approx(0.244, abs=0.003)
    assert result.verdict == "fails" and result.drivers.name[0] == "k"


@pytest.mark.parametrize("is_variability", [True, False])
def test_one_in_a_million_has_its_closed_form(is_variability):
    """In a thick slab the log of the rise is linear in the logs of q, k and ρC."""
    medians, sigmas = {"q": 3000, "k": 0.06, "rho_c": 4e5}, np.array([0.03, 0.15, 0.09])
    inputs = {
        name: {
            "dist": "LogNormal",
            "mu": np.log(median),
            "sigma": sigma,
            "per_experiment": is_variability,
        }
        for (name, median), sigma in zip(medians.items(), sigmas, strict=True)
    }
    rise = 2 * 3000 * np.sqrt(100 / (np.pi * 0.06 * 4e5))
    limit = 25 + rise * np.exp(stats.norm.isf(1e-6) * np.linalg.norm(sigmas * [1, 0.5, 0.5]))
    study = slab(inputs | {"thickness": 1}, {"limit": limit, "time": 100})
    assert tp.compliance(study, random_seed=0).probability == pytest.approx(1e-6, rel=0.02)


def test_a_curved_limit_matches_quadrature():
    study = slab(
        {"k": varying(0.06, 0.004), "rho_c": varying(4e5, 3e4)}, REGULATORY | {"limit": 1130}
    )
    rho_c, k = np.linspace(2e5, 6e5, 400)[:, None], np.linspace(0.02, 0.1, 4001)
    fails = 25 + 3500 * rise_per_flux(k, rho_c, 0.019, 0, 1000) > 1130
    expected = (stats.norm.pdf(k, 0.06, 0.004) * stats.norm.pdf(rho_c, 4e5, 3e4) * fails).sum()
    expected *= (k[1] - k[0]) * (rho_c[1, 0] - rho_c[0, 0])
    assert expected < 1e-5
    assert tp.compliance(study, random_seed=0).probability == pytest.approx(expected, rel=0.05)


def test_ignorance_widens_the_interval_and_variability_does_not():
    """Only the flux is unsure, and the rise is linear in it."""
    limit = 25 + 3600 * rise_per_flux(0.06, 4e5, 0.019, 0, 1000)
    flux = varying(normal(3400, 50), 100)
    asked = {"limit": limit, "time": 1000, "requirement": 0.05}
    result = tp.compliance(slab({"k": 0.06, "rho_c": 4e5, "thickness": 0.019, "q": flux}, asked))
    ends = stats.norm.sf(2 + 0.5 * stats.norm.ppf([0.95, 0.05]))
    assert result.interval == pytest.approx(ends, rel=0.03)
    assert result.confidence == pytest.approx(
        stats.norm.cdf(2 * (2 - stats.norm.isf(0.05))), abs=0.01
    )
    assert result.verdict == "undecided"


def test_the_peak_counts_even_when_the_end_is_cool():
    layer = {"thickness": 0.1, "k": 0.06, "rho_c": 4e5}
    model = {"layers": [layer], "front": {"flux": {"times": [100, 100], "values": ["q", 0]}}}
    limit = 25 + 1100 * rise_per_flux(0.06, 4e5, 0.1, 0, 100)
    keys = wall_keys(model, {"q": varying(1000, 100)}) | {"experiments": []}
    peak, end = (
        tp.compliance(tp.Study(**keys, compliance={"limit": limit, when: 370})).probability
        for when in ("peak_until", "time")
    )
    assert peak == pytest.approx(stats.norm.sf(1), abs=0.005) and end < 1e-12


def lump_limit(q):
    """The lump's last temperature at h = 10, which a specimen exceeds if its flux exceeds `q`."""
    return float(lump(10, q)[-1])


def lump_study(function, flux, limit, requirement, folder=".", **model):
    keys = {"kind": "python", "function": function, "times": list(TIMES), "sensors": ["T"]}
    return tp.Study(
        folder,
        model=keys | {"surrogate": "none"} | model if function else model,
        inputs={"h": 10, "q": flux},
        compliance={"limit": limit, "time": 200, "requirement": requirement},
    )


def failing(where, result=np.nan):
    def function(h, q):
        if where(q) and result is None:
            raise ArithmeticError("diverged")
        return lump(h, q) * (result if where(q) else 1)

    return function


@pytest.mark.parametrize(
    ("function", "share"),
    [
        (failing(lambda q: q > 1500), stats.norm.sf(2)),
        (failing(lambda q: q > 1500, np.inf), stats.norm.sf(2)),
        (failing(lambda q: q > 1500, None), stats.norm.sf(2)),
        (failing(lambda q: q < 1100), stats.norm.sf(2)),
        (failing(lambda q: 1340 < q < 1350), stats.norm.sf(0.4) - stats.norm.sf(0.5)),
    ],
    ids=["nan", "inf", "raises", "cold tail", "narrow band"],
)
def test_a_failed_call_never_counts_in_favour(function, share):
    result = tp.compliance(lump_study(function, varying(1300, 100), 175, 0.01), random_seed=0)
    assert result.verdict is None and "the model fails" in result.flags[0]
    assert result.probability == pytest.approx(share, rel=0.05)


@pytest.mark.parametrize(("q", "verdict"), [(1800, "meets"), (1400, "fails")])
def test_failed_calls_too_rare_to_decide_leave_the_verdict(q, verdict):
    study = lump_study(failing(lambda q: q > 1600), varying(1300, 100), lump_limit(q), 0.01)
    result = tp.compliance(study, random_seed=0)
    assert result.verdict == verdict
    assert result.probability == pytest.approx(stats.norm.sf(min(q, 1600), 1300, 100), rel=0.02)


def test_a_withheld_verdict_is_withheld_everywhere(tmp_path):
    (tmp_path / "m.py").write_text("def f(q):\n    return [0, q if q < 2 else float('nan')]\n")
    (tmp_path / "study.toml").write_text("""
        model = { kind = "python", function = "m.py:f", times = [0, 1], sensors = ["T"] }
        inputs.q = { dist = "Normal", mu = 0, sigma = 1, per_experiment = true }
        compliance = { limit = 5, time = 1, requirement = 0.01 }
        sampler.random_seed = 0
    """)
    assert main(["run", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")]) == 3
    summary = json.loads((tmp_path / "out/summary.json").read_text("utf-8"))
    [reason] = summary["compliance"]["flags"]
    assert summary["compliance"]["verdict"] is None and reason in summary["findings"]
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert reason in report and "design meets" not in report


@pytest.mark.parametrize("model", [{}, {"surrogate": "gp", "runs": 40}], ids=["solver", "gp"])
def test_the_mesh_suits_the_calibrated_inputs(model):
    """The prior's centre conducts so well that a few nodes would do for it."""
    asked = {"limit": 90, "time": 2, "requirement": 0.01, "inputs": {"q": 3e4}}
    wide = {"dist": "LogNormal", "mu": 2.5, "sigma": 2}
    study = thick_wall([face_test(FLUX)], wide, thickness=0.04, model=model, compliance=asked)
    result = tp.compliance(study, calibrated(study), random_seed=0)
    assert result.verdict != "meets"
    if not model:
        assert result.verdict == "fails"
        assert result.extrapolation.value.iloc[-1] == pytest.approx(25 + face_rise(3e4, 2), abs=1)


def test_a_coarse_mesh_is_refined_at_the_likeliest_failure():
    layer = {"thickness": 0.04, "k": 0.5, "rho_c": 1e6}
    study = tp.Study(
        model={"kind": "wall", "layers": [layer], "front": {"flux": "q"}, "tolerance": "5%"},
        inputs={"initial": 25, "q": varying(1000, 10)},
        compliance={"limit": 25 + face_rise(1020, 100), "time": 100, "requirement": 0.01},
    )
    result = tp.compliance(study, random_seed=0)
    # The solver may keep an error of 0.05 sd.
    assert stats.norm.isf(result.probability) == pytest.approx(2, abs=0.06)
    assert result.verdict == "fails"


ASKED = {"limit": 100, "time": 200, "requirement": 0.01, "inputs": {"q": FLUX}}


@pytest.fixture(scope="module")
def wall():
    return calibrated(thick_wall([face_test(FLUX)]))


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"experiments": [face_test(FLUX, factor=2)]}, "experiments"),
        ({"k": normal(0.1, 0.01)}, "inputs"),
        ({"thickness": 0.002}, "model"),
    ],
)
def test_another_studys_calibration_is_refused(wall, changes, part):
    study = thick_wall(**{"experiments": [face_test(FLUX)]} | changes, compliance=ASKED)
    with pytest.raises(tp.InputError, match=f"differs in its {part}"):
        tp.compliance(study, wall)


@pytest.mark.parametrize(("q", "verdict"), [(FLUX, "meets"), (2 * FLUX, "fails")])
def test_a_calibration_serves_a_study_that_only_asks_other_questions(wall, q, verdict):
    asked = ASKED | {"inputs": {"q": q}}
    study = thick_wall([face_test(FLUX)], compliance=asked, title="Other", sampler={"chains": 1})
    result = tp.compliance(study, wall, random_seed=0)
    assert (25 + face_rise(q, 200) < 100) == (verdict == "meets")
    assert result.verdict == verdict and not result.notes


def test_a_rejected_model_passes_no_design_and_still_fails_one(wall, monkeypatch):
    asked = []
    monkeypatch.setattr(
        adequacy, "objection_to_model", lambda inquiry: asked.append(1) or "it errs"
    )
    failing, passing = (
        tp.compliance(thick_wall([face_test(FLUX)], compliance=ASKED | {"limit": limit}), wall)
        for limit in (50, 100)
    )
    assert (failing.verdict, passing.verdict, len(asked)) == ("fails", "undecided", 1)
    assert passing.converged and passing.flags == ["Compliance is undecided, since it errs."]


def test_a_posteriors_tail_is_followed_beyond_its_draws(wall):
    """The rise goes as 1/√k, and the posterior of k is as good as normal."""
    k = wall.thinned(4096)["k"]
    limit = 25 + face_rise(FLUX, 200) * np.sqrt(0.5 / (k.mean() - 4.5 * k.std()))
    asked = ASKED | {"limit": limit, "requirement": 1e-9}
    result = tp.compliance(thick_wall([face_test(FLUX)], compliance=asked), wall, random_seed=0)
    # The tail's slope is known to about 7 % from so many draws.
    assert stats.norm.isf(result.probability) == pytest.approx(4.5, abs=0.7)
    assert result.verdict == "undecided" and result.confidence > 0.999


def test_restating_a_prior_is_noted(wall):
    asked = ASKED | {"inputs": {"q": FLUX, "k": normal(0.55, 0.1)}}
    result = tp.compliance(thick_wall([face_test(FLUX)], compliance=asked), wall, random_seed=0)
    assert "restates k" in result.notes[0]


def with_a_hot_test(factor, **keys):
    tests = [face_test(FLUX), face_test(2 * FLUX, "hot", factor)]
    return thick_wall(tests, hold_out={"experiments": ["hot"]}, **keys)


@cache
def calibrated_with_a_hot_test(factor):
    return calibrated(with_a_hot_test(factor))


@pytest.mark.parametrize(
    ("factor", "limit", "reason"),
    [(1.0, 130, None), (1.2, 200, "contradict"), (1.2, 125, "these very conditions")],
)
def test_held_out_readings_have_the_last_word(factor, limit, reason):
    """The model reaches 115, and readings that are 20 % higher reach 133."""
    study = with_a_hot_test(factor, compliance=ASKED | {"limit": limit, "inputs": {"q": 2 * FLUX}})
    result = tp.compliance(study, calibrated_with_a_hot_test(factor), random_seed=0)
    assert result.extrapolation.set_index("name").beyond["q"] == 1
    assert result.verdict == ("undecided" if reason else "meets") and result.converged
    assert not reason or any(reason in flag for flag in result.flags)


def cliff(h, q):
    return lump(h, q) + max(q / h - 115, 0) * TIMES / 10


@pytest.mark.parametrize("has_cliff", [True, False])
def test_a_surrogate_is_run_and_refitted_where_failure_happens(tmp_path, has_cliff):
    """Past the cliff the limit is reached at q = 1160, which is 3.25 sd out, and else at 1388."""
    times = TIMES

    def simulator(h, q):  # it is local, so that the processes that run it import no tests
        smooth = 20 + q / h * (1 - np.exp(-h * times / 1000))
        return smooth + has_cliff * max(q / h - 115, 0) * times / 10

    study = lump_study(simulator, varying(900, 80), 140, 1e-4, tmp_path, surrogate="gp", runs=50)
    assert cliff(10, 1159)[-1] < 140 < cliff(10, 1160)[-1]
    result = tp.compliance(study, random_seed=0)
    assert result.verdict == ("fails" if has_cliff else "meets")
    if has_cliff:
        assert result.probability == pytest.approx(stats.norm.sf(1160, 900, 80), rel=0.3)


@pytest.mark.parametrize(
    ("function", "highest", "reason"),
    [
        (cliff, 1140, "outside the runs"),
        (lump, 1250, None),
        (failing(lambda q: 980 < q < 1030), 1250, "the model fails"),
    ],
)
def test_a_table_must_reach_the_specimens_that_decide(tmp_path, function, highest, reason):
    """One specimen in 10,000 has q over 1198."""
    design = tp.make_design({"h": 10, "q": (600, highest)}, 64)
    model = table_of_runs(tmp_path, design, function)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "inputs that never vary|.*NaN")
        study = lump_study(None, varying(900, 80), 140, 1e-4, **model)
        result = tp.compliance(study, random_seed=0)
    assert result.verdict == (None if reason else "meets")
    assert not reason or reason in result.flags[0]
