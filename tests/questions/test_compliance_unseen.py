"""Failures that lie where a search would not look of itself. Every case is synthetic."""

import numpy as np
import pytest
from scipy import stats

import thermal_pymc as tp
from tests.studies import normal
from thermal_pymc.models.simulators.outputs import traces_of
from thermal_pymc.study import training

STATED = np.linspace(0, 1000, 101)
PEAK_SHARE = 1 - np.exp(-2 / 3)


def varying(mu, sigma):
    return normal(mu, sigma) | {"per_experiment": True}


def heated_lump(q, start, times):
    """Heated for 20 s. It peaks in a corner, at 20 + q × `PEAK_SHARE` whenever it starts."""
    on, off = (np.exp(-np.maximum(times - each, 0) / 30) for each in (start, start + 20))
    return 20 + q * (off - on)


def moving_peak(function, start, score, **keys):
    """A specimen fails if its q is `score` sd high."""
    model = {"kind": "python", "function": function, "times": STATED.tolist(), "sensors": ["T"]}
    study = tp.Study(
        model=model | {"surrogate": "none"},
        inputs={"q": varying(400, 10), "start": start},
        compliance={"limit": 20 + (400 + 10 * score) * PEAK_SHARE, "peak_until": 1000} | keys,
    )
    return tp.compliance(study, random_seed=0)


def test_a_function_is_given_times_wherever_a_specimen_peaks():
    result = moving_peak(heated_lump, varying(500, 50), 3, requirement=5e-4)
    assert result.verdict == "fails"
    assert result.probability == pytest.approx(stats.norm.sf(3), rel=0.06)
    assert result.peak == pytest.approx(20 + 400 * PEAK_SHARE, abs=0.1)


@pytest.mark.parametrize(("score", "verdict"), [(3, None), (60, "meets")])
def test_a_peak_that_moves_between_fixed_outputs_passes_only_a_clear_design(score, verdict):
    def fixed(q, start):
        return heated_lump(q, start, STATED)

    result = moving_peak(fixed, varying(500, 50), score, requirement=1e-3)
    assert result.verdict == verdict
    assert verdict or "give them more closely" in result.flags[0]


@pytest.mark.parametrize("steepness", [400, 0])
def test_the_runs_that_are_left_look_for_a_second_mode(tmp_path, monkeypatch, steepness):
    """With the corner, 1.2e-3 of specimens fail. Without it, the limit is ten sd away."""
    calls = []

    def simulator(a, b, c):
        calls.append((a, b, c))
        return 20 + np.array([0, 0.5, 1]) * (80 + 5 * a + steepness * max(0, min(b, c) - 1.7))

    def in_this_process(design):
        rows = design.to_dict("records")
        return [traces_of(simulator(**row), [0, 5, 10], ["T"]).to_frame() for row in rows]

    monkeypatch.setattr(training, "simulator_runner", lambda *_: in_this_process)
    model = {"kind": "python", "function": simulator, "times": [0, 5, 10], "sensors": ["T"]}
    study = tp.Study(
        tmp_path,
        model=model | {"surrogate": "gp", "runs": 60},
        inputs=dict.fromkeys("abc", varying(0, 1)),
        compliance={"limit": 150, "time": 10, "requirement": 1e-4},
    )
    result = tp.compliance(study, random_seed=0)
    assert len(calls) <= 60
    if steepness:
        assert result.verdict != "meets"
    else:
        assert result.verdict == "meets" and len(calls) == 60
        assert any("no run came near" in note for note in result.notes)


STEEL = {"thickness": 0.01, "k": 15, "rho_c": 4e6}
PULSE = {"times": [0, 5, 5], "values": ["q", "q", 0]}
TO_THE_ROOM = {"convection": {"h": 10, "ambient": 25}}


def wall(model, **asked):
    return tp.Study(
        model={"kind": "wall", "layers": [STEEL]} | model,
        inputs={"initial": 25, "q": varying(1e4, 500)},
        compliance=asked,
    )


@pytest.mark.parametrize(
    ("model", "asked", "is_anywhere"),
    [
        ({"front": {"flux": PULSE}}, {"limit": 99, "time": 9}, False),
        ({"front": {"flux": "q"}, "back": TO_THE_ROOM}, {"limit": 99, "time": 9}, False),
        ({"front": {"flux": "q"}}, {"lower_limit": 9, "peak_until": 9}, False),
        ({"front": {"flux": "q"}}, {"lower_limit": 9, "time": 9}, True),
        ({"front": {"flux": PULSE} | TO_THE_ROOM}, {"limit": 99, "peak_until": 9}, False),
        ({"front": {"flux": PULSE} | TO_THE_ROOM}, {"limit": 99, "time": 9}, True),
        ({"front": {"flux": "q"}, "back": {"temperature": 80}}, {"limit": 99, "time": 9}, True),
        ({"front": {"flux": "q"}, "back": {"temperature": 5}}, {"limit": 99, "time": 9}, False),
        ({"back": {"flux": "q"}}, {"limit": 99, "peak_until": 9}, True),
        ({"back": {"flux": "q"}}, {"limit": 99, "peak_until": 9, "depth": 0}, False),
        ({"layers": [STEEL | {"source": "q"}]}, {"limit": 99, "peak_until": 9}, True),
    ],
)
def test_the_default_place_is_the_front_only_where_that_is_the_extreme(model, asked, is_anywhere):
    assert wall(model, **asked).requirement.is_anywhere == is_anywhere


@pytest.mark.parametrize(
    ("place", "peak"),
    [
        ({"depth": ["5 mm", "10 mm"]}, 25 + 1e4 * (0.01 / 15 + 0.01)),
        ({}, 25 + 1e4 * (0.02 / 15 + 0.01)),
    ],
)
def test_heat_from_behind_a_joint_counts(place, peak):
    """It is steady, so the flux crosses each resistance in turn."""
    layers = [STEEL, STEEL | {"contact_resistance": 0.01}]
    model = {"layers": layers, "front": {"temperature": 25}, "back": {"flux": "q"}}
    result = tp.compliance(wall(model, limit=100, time=1e4, requirement=1e-3, **place))
    assert result.verdict == "fails" and result.peak == pytest.approx(peak, abs=0.2)
