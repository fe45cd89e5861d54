"""Codes, spikes, exclusions, starts and duplicates in a study. All data are synthetic."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import thermal_pymc as tp
from tests.studies import normal

TIMES = np.arange(0, 401, 4.0)
INPUTS = {"initial": 25, "q": 1000, "k": normal(0.06, 0.01), "rho_c": 4e5, "thickness": 0.03}
SENSORS = {"face": {"depth": 0}, "back": {"depth": 0.03}}
WALL = {
    "kind": "wall",
    "layers": [{"thickness": "thickness", "k": "k", "rho_c": "rho_c"}],
    "front": {"flux": "q"},
}
FUNCTION = {"kind": "python", "function": lambda **inputs: 0}


def readings(seed=0, start=25.0, times=TIMES, sigma=0.3):
    noise = np.random.default_rng(seed).normal(start, sigma, (2, len(times))).round(2)
    face = (noise[0] + 7.3 * np.sqrt(times)).round(2)
    return pd.DataFrame({"time": times, "face": face, "back": noise[1]})


def entry(table, **keys):
    source = {"data": table} if isinstance(table, pd.DataFrame) else {"file": table}
    return source | {"sensors": SENSORS, "error": {"sigma": 0.3}} | keys


def study(*entries, model=None, inputs=None, **keys):
    model, inputs = model or {"kind": "slab"}, INPUTS | (inputs or {})
    if model is FUNCTION:
        entries = [each | {"sensors": {"face": {}, "back": {}}} for each in entries]
    return tp.Study(model=model, inputs=inputs, experiments=list(entries), **keys)


def left_out(made):
    return made.experiments[0].left_out[["sensor", "line", "reason"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "code",
    ["+9.90000000E+37", "-9.9E37", "9.91E37", "1e38", "-9999", "9999", "-6999", "OVLD", "inf"],
)
def test_a_code_is_missing_and_its_lines_are_named(tmp_path, code):
    table = readings().astype({"face": object})
    table.loc[[0, 10, 11, 12], "face"] = code
    table.to_csv(tmp_path / "run.csv", index=False)
    made = study(entry(tmp_path / "run.csv"))
    assert left_out(made) == [["face", line, "code"] for line in (2, 12, 13, 14)]
    assert made.experiments[0].readings.size == 2 * len(TIMES) - 4
    [note] = made.cautions
    assert "run.csv, lines 2, 12 to 14" in note


def test_a_code_in_the_first_row_does_not_make_it_the_header(tmp_path):
    (tmp_path / "a.csv").write_text("tc,time,T\nface,0,OVLD\nface,10,48\nface,20,57.6\n")
    assert list(tp.read_table(tmp_path / "a.csv")) == ["tc", "time", "T"]
    (tmp_path / "b.csv").write_text("time,101,102,Error\n0,25,25,0\n10,48,31,0\n")
    assert list(tp.read_table(tmp_path / "b.csv")) == ["time", "101", "102", "Error"]


def test_a_users_codes_are_matched_before_units_are_converted():
    table = readings().rename(columns={"face": "face (K)"})
    table["face (K)"] = (table["face (K)"] + 273.15).astype(object)
    table.loc[[5, 6, 7], "face (K)"] = [0, 0, "No Data"]
    with pytest.raises(tp.InputError, match=r"row 7: 'No Data'.*`missing`"):
        study(entry(table))
    made = study(entry(table, missing=[0, "no data"]))
    assert left_out(made) == [["face", line, "code"] for line in (5, 6, 7)]


def test_histories_and_material_tests_have_codes_too():
    flux = pd.DataFrame({"time": TIMES, "q": np.linspace(9949, 10049, len(TIMES))})
    flux.loc[[20, 30], "q"] = [-9999, 1]
    tests = pd.DataFrame({"temperature": [20, 9.9e37, 90, 200], "k": [0.05, 0.06, -1, 0.07]})
    made = study(
        entry(readings()),
        model=WALL,
        inputs={"q": {"data": flux, "column": "q", "missing": [1]}},
        materials=[{"data": tests, "columns": {"k": "k"}, "missing": [-1]}],
    )
    [(_, history)] = made.experiments[0].load.histories
    assert list(history.values) == flux.q.drop([20, 30]).tolist()
    assert 9999 in history.values
    assert made.materials[0].values.tolist() == [0.05, 0.07]


@pytest.mark.parametrize("model", [None, WALL, FUNCTION])
def test_a_spike_is_kept_apart_and_named(model):
    table = readings()
    table.loc[50, "face"] = 1372
    made = study(entry(table), model=model)
    assert made.left_out.to_numpy().tolist() == [["experiment 1", "face", 200, 1372, 50, "spike"]]
    assert made.experiments[0].readings.max() < 200
    [note] = made.cautions
    assert "row 50: 1372 degC from 'face'" in note


def test_a_long_table_is_screened_by_specimen_and_sensor(tmp_path):
    parts = [readings(seed).assign(run=seed) for seed in (1, 2)]
    table = pd.concat(parts).melt(["run", "time"], var_name="tc", value_name="T")
    table.loc[[130, 350], "T"] = [900, 9.9e37]
    table.to_csv(tmp_path / "long.csv", index=False)
    keys = {"temperature": "T", "sensor": "tc", "specimen": "run", "exclude": [[400, np.inf]]}
    first, second = study(entry(tmp_path / "long.csv", **keys)).experiments
    assert first.left_out.reason.tolist() == ["excluded"] * 2
    found = second.left_out.query("reason != 'excluded'")
    assert found[["sensor", "line", "reason"]].to_numpy().tolist() == [
        ["back", 352, "code"],
        ["face", 132, "spike"],
    ]


def test_rivals_are_judged_on_the_same_readings():
    table = readings()
    table.loc[50, "face"] += 40
    pulse = {"times": [0, 199.9, 199.9, 200, 200], "values": [1e3, 1e3, 2e4, 2e4, 1e3]}
    assert left_out(study(entry(table), model=WALL, inputs={"q": pulse})) == []
    rival = {"name": "pulsed", "model": WALL, "inputs": {"q": pulse}}
    made = study(entry(table), rivals=[rival], validate={"joint": {"discrepancy": "3%"}})
    assert left_out(made.rivals["pulsed"]) == left_out(made) == [["face", 50, "spike"]]


@pytest.mark.parametrize(
    ("clock", "start", "ends"),
    [
        ({"time": TIMES + 100}, 100, "[[300, 320]]"),
        ({"time (min)": (TIMES + 40) / 60}, "40 s", '[["4 min", "4.33333333333333 min"]]'),
        (
            {"time": (pd.Timestamp("2024-03-01 23:58") + pd.to_timedelta(TIMES, "s")).time},
            None,
            '[["00:01:20", "00:01:40"]]',
        ),
    ],
)
def test_an_excursion_stays_until_its_own_remedy_excludes_it(clock, start, ends):
    table = readings().drop(columns="time").assign(**clock)
    table.loc[50:55, "face"] += 60
    made = study(entry(table, start=start))
    [[sensor, *numbers]] = made.experiments[0].excursions.to_numpy()
    assert (sensor, numbers) == ("face", pytest.approx([200, 220, 60], abs=2))
    assert left_out(made) == []
    [note] = made.cautions
    assert "rows 50 to 55" in note
    assert f"exclude = {ends}" in note
    sensors = SENSORS | {"face": {"depth": 0} | tomllib.loads(f"exclude = {ends}")}
    mended = study(entry(table, start=start, sensors=sensors))
    assert left_out(mended) == [["face", line, "excluded"] for line in range(50, 56)]
    assert mended.experiments[0].left_out.observed.tolist() == table.face[50:56].tolist()
    assert not mended.cautions


def test_a_sensor_may_be_excluded_whole():
    sensors = SENSORS | {"back": {"depth": 0.03, "exclude": [[None, None]]}}
    assert list(study(entry(readings(), sensors=sensors)).experiments[0].sensors) == ["face"]


@pytest.mark.parametrize(
    ("exclude", "message"),
    [
        ([100, 200], "write a list of ranges"),
        ([[200, 100]], "ends before it starts"),
        ([[900, 950]], "has no row in it"),
        ([["1 kg", 200]], "cannot be converted"),
        ([[[], 200]], "is not a time"),
    ],
)
def test_a_bad_range_is_refused(exclude, message):
    with pytest.raises(tp.InputError, match=rf"exclude\[0\]: .*{message}"):
        study(entry(readings(), exclude=exclude))


@pytest.mark.parametrize("model", [None, WALL, FUNCTION])
@pytest.mark.parametrize("error", [{"sigma": 0.3}, None])
@pytest.mark.parametrize(("start", "first"), [(30, 0), (5, 0), (5, 1), (298.15, 1)])
def test_a_start_that_contradicts_initial_is_refused(model, error, start, first):
    table = readings(start=start, times=np.arange(first, 400.0))
    with pytest.raises(tp.InputError, match=r"'face' starts at .* but `initial` is 25"):
        study(entry(table, error=error), model=model)


def test_a_warm_start_shows_though_no_reading_was_taken_then():
    times = np.arange(2, 1000, 2.0)
    keys = {"sensors": {"face": {"depth": 0}}}
    assert not study(entry(readings(times=times), **keys)).cautions
    with pytest.raises(tp.InputError, match="starts at about"):
        study(entry(readings(start=45, times=times), **keys))


def test_one_sensor_in_kelvin_is_named():
    table = readings()[:3].eval("back = back + 273.15")
    with pytest.raises(tp.InputError, match="'back' starts at 298"):
        study(entry(table))


def test_a_start_within_the_stated_errors_passes():
    table = readings(start=30)
    assert not study(entry(table, error={"sigma": 0.3, "bias": 5})).cautions
    assert not study(entry(table), inputs={"initial": normal(25, 3)}).cautions
    with pytest.raises(tp.InputError, match="starts at"):
        study(entry(table), inputs={"initial": {"dist": "Uniform", "lower": 24, "upper": 26}})


def test_noise_that_drifts_is_no_false_start():
    times, keys = np.arange(600.0), {"sensors": {"face": {"depth": 0}}, "error": None}
    for seed in range(10):
        shocks = np.random.default_rng(seed).normal(0, 2 * (1 - 0.95**2) ** 0.5, len(times))
        shocks[0] = 4  # two standard deviations of the drift
        face = 25 + 7.3 * np.sqrt(times) + lfilter([1], [1, -0.95], shocks)
        assert not study(entry(pd.DataFrame({"time": times, "face": face}), **keys)).cautions


def test_a_small_gap_is_only_noted():
    made = study(entry(readings(start=25.3, sigma=0.007), error={"sigma": 0.007}))
    assert ["more than its stated error" in note for note in made.cautions] == [True, True]


def test_a_face_held_at_a_temperature_may_start_there():
    table = readings()
    table["face"] = table.back.to_numpy()[::-1] + 175
    model = WALL | {"front": {"temperature": "q"}}
    assert not study(entry(table), model=model, inputs={"q": 200}).cautions


def test_the_same_readings_are_refused_however_they_are_listed(tmp_path):
    table = readings()
    for name in ("a.csv", "b.csv"):
        table.to_csv(tmp_path / name, index=False)
    in_kelvin = table.add([0, 273.15, 273.15]).set_axis(["time", "face (K)", "back (K)"], axis=1)
    for second in [
        entry(tmp_path / "a.csv"),
        entry(tmp_path / "a.csv", exclude=[[1, 380]]),
        entry(tmp_path / "b.csv"),
        entry(in_kelvin),
        entry(table[::3]),
        entry(table.assign(time=TIMES + 50), start=50),
        entry(table.assign(time=TIMES + 2)),
        entry(table, end=40),
    ]:
        with pytest.raises(tp.InputError, match=r"experiments\[1\].*same.*experiments\[0\].*a.csv"):
            study(entry(tmp_path / "a.csv"), second)
    twice = SENSORS | {"other": {"depth": 0.001, "column": "face"}}
    with pytest.raises(tp.InputError, match=r"'other'.*same readings as.*'face'"):
        study(entry(table, sensors=twice))


def test_readings_that_only_look_alike_pass():
    first, second = readings(1), readings(2)
    log = pd.concat([first, second.assign(time=TIMES + 1000)])
    assert len(study(entry(log, end=400), entry(log, start=1000)).experiments) == 2
    second.loc[[40, 41]] = first.loc[[40, 41]]
    assert len(study(entry(first), entry(second)).experiments) == 2
    # Like specimens, read to whole degrees, agree at nearly every reading.
    coarse = [entry(readings(seed, times=TIMES[:12], sigma=0.1).round()) for seed in range(20)]
    assert len(study(*coarse).experiments) == 20


def test_the_same_material_tests_are_refused():
    tests = pd.DataFrame({"temperature": [20, 20, 250, 500], "k": [0.049, 0.053, 0.062, 0.066]})
    tables = [tests, tests.assign(k=tests.k + 0.001), tests[::-1].copy()]
    materials = [{"data": table, "columns": {"k": "k"}} for table in tables]
    assert len(study(entry(readings()), materials=materials[:2]).materials) == 2
    with pytest.raises(tp.InputError, match=r"materials\[2\].*the same as in materials\[0\]"):
        study(entry(readings()), materials=materials)


FACE = {"sensors": {"face": {"depth": 0}}}


def in_fahrenheit(table):
    return pd.DataFrame({"time": table.time, "face (degF)": table.face * 1.8 + 32})


@pytest.mark.parametrize("decimals", [1, 2, 3, 4])
@pytest.mark.parametrize("error", [{"sigma": 0.3}, None])
def test_a_rounded_copy_is_refused(decimals, error):
    times = np.linspace(0, 400, 98)
    face = 25 + 7.3 * np.sqrt(times) + np.random.default_rng(decimals).normal(0, 0.3, len(times))
    table, keys = pd.DataFrame({"time": times, "face": face}), FACE | {"error": error}
    rounded = table.round(decimals)
    for first, second in [
        (table, rounded),
        (table, rounded[::4]),
        (rounded, table[:25]),
        (table, rounded.drop(range(1, 60))),
        (table.round(2), in_fahrenheit(table.round(2)).round(decimals)),
        (rounded, in_fahrenheit(table).round(2)),
    ]:
        with pytest.raises(tp.InputError, match="same readings"):
            study(entry(first, **keys), entry(second, **keys))
    with pytest.raises(tp.InputError, match="same readings"):
        study(entry(table, **keys), entry(rounded, inputs={"q": 2000}, **keys))


@pytest.mark.parametrize(("step", "sigma"), [(1, 0.002), (1, 0.05), (0.1, 0.002), (0.1, 0.02)])
@pytest.mark.parametrize("error", [{"sigma": 0.3}, None])
def test_quiet_replicates_are_not_copies(step, sigma, error):
    rng = np.random.default_rng(0)
    # The ramp climbs half a step a reading, which rounding turns into a zigzag.
    for rise in (7.3 * np.sqrt(TIMES), step * TIMES / 8.001, np.minimum(TIMES, 20)):
        faces = 25 + rise + rng.normal(0, sigma, (5, len(TIMES)))
        faces[1:] = (faces[1:] / step).round() * step
        tables = [pd.DataFrame({"time": TIMES, "face": face}) for face in faces]
        assert len(study(*(entry(t, error=error, **FACE) for t in tables)).experiments) == 5


@pytest.mark.parametrize("decimals", [1, 3, 12])
@pytest.mark.parametrize("stride", [1, 10])
def test_smooth_traces_of_different_tests_may_agree(decimals, stride):
    # The face of a thick slab does not show how thick it is.
    table = pd.DataFrame({"time": TIMES, "face": 25 + 7.3 * np.sqrt(TIMES)})[::stride]
    thicker = entry(table.round(decimals), inputs={"thickness": 0.06}, **FACE)
    assert len(study(entry(table, **FACE), thicker).experiments) == 2


@pytest.mark.parametrize("model", [None, WALL, FUNCTION])
@pytest.mark.parametrize("rows", [[30, 33, 36, 39], [30, 32, 35, 39], [30, 32, 34, 36, 38, 40]])
def test_dropouts_close_together_are_all_left_out(model, rows):
    for seed in range(5):
        table = readings(seed)
        table.loc[rows, "face"] = 0
        made = study(entry(table), model=model)
        assert left_out(made) == [["face", row, "spike"] for row in rows]
        [note] = made.cautions
        assert f"{len(rows)} readings from 'face'" in note


@pytest.mark.parametrize("model", [None, WALL])
def test_a_sensor_that_heat_must_have_reached_is_named(model):
    def cautions(face, back, inputs=None, **keys):
        sensors = {"face": {"depth": face}, "back": {"depth": back} | keys}
        return study(entry(readings(), sensors=sensors), model=model, inputs=inputs).cautions

    [note] = cautions(0, 0.003)
    assert "'back' never responds" in note
    assert "exclude = [[-inf, inf]]" in note
    # The bound holds against the closed form, with the least conductivity that it allowed for.
    least = float(note.split("at least ")[1].split()[0])
    keys = {"q": 1000 * (0.02 / 0.06) ** 0.5, "k": 0.02, "rho_c": 4e5, "thickness": 0.03}
    assert 10 < least < tp.slab_temperature(**keys, time=400, depth=0.003, initial=0).eval()
    assert "never responds" not in " ".join(cautions(0, 0.003, exclude=[[-np.inf, np.inf]]))
    vague = {"k": {"dist": "LogNormal", "mu": -3, "sigma": 2}}
    assert "'back' never responds" in cautions(0.003, 0, vague)[0]
    assert not cautions(0, 0.003, vague)
    assert not cautions(0, 0.03)
    assert not cautions(0, 0.003, lag=5000)


def test_a_copy_is_found_in_a_log_of_two_rates():
    table = readings(times=np.r_[np.arange(0, 8, 0.5), np.arange(8, 400, 8.0)])
    for copy in (table.copy(), table[::2].round(1)):
        with pytest.raises(tp.InputError, match="same readings"):
            study(entry(table, **FACE), entry(copy, **FACE))


def test_a_copy_too_coarse_to_prove_is_noted():
    table = readings(times=TIMES[:7], sigma=0.02).round(1)
    [note] = study(entry(table, **FACE), entry(table.copy(), **FACE)).cautions
    assert "same readings as experiments[0]" in note
    assert "both were kept" in note
