import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import thermal_pymc as tp
from thermal_pymc.data.reader import load_table

FORMATS = [
    "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f+02:00", "%H:%M:%S", "%H:%M:%S,%f",
    "%d.%m.%Y %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%I:%M:%S %p",
]  # fmt: skip


@given(
    st.sampled_from(FORMATS),
    st.datetimes(pd.Timestamp("2020"), pd.Timestamp("2030")),
    st.integers(1, 3000),
)
def test_stamps_become_seconds_across_midnight(tmp_path_factory, spelling, start, step):
    seconds = step * np.arange(40)
    stamps = (pd.Timestamp(start).floor("s") + pd.to_timedelta(seconds, "s")).strftime(spelling)
    path = tmp_path_factory.getbasetemp() / "stamps.csv"
    readings = np.r_[np.nan, np.arange(39) + 0.5]
    pd.DataFrame({"Time": stamps, "a": readings, "b": 2.5}).to_csv(path, sep=";", index=False)
    assert load_table(path).times("time", "s").tolist() == seconds.tolist()


def test_start_is_when_heating_began_and_ambiguous_stamps_are_refused(tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "time,T\n2024-03-01 14:04:50,25\n2024-03-01 14:05:20,31\n"
    )
    for start in ("14:05:00", "2024-03-01 14:05:00"):
        assert load_table(path).times("time", "s", start).tolist() == [-10, 20]
    path.write_text("time,T\n14:04,25\n14:05,31\n")
    with pytest.raises(tp.InputError, match=r"line 2.*hours or minutes"):
        load_table(path).times("time", "s")


@pytest.mark.parametrize(
    "options", [{}, {"sep": ";", "decimal": ","}, {"sep": " ", "na_rep": "NaN"}]
)
@pytest.mark.parametrize("oddity", ["", "\n", "# paused\n", "header", "OPEN"])
def test_a_long_file_reads_as_a_short_one_does(tmp_path, options, oddity):
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(6000, 2)).round(4), columns=["time", "T"]
    )
    table.loc[[10, 3500], "T"] = np.nan
    lines = table.to_csv(index=False, lineterminator="\n", **options).splitlines(keepends=True)
    inserted = {"header": lines[0], "OPEN": f"1{options.get('sep', ',')}OPEN\n"}.get(oddity, oddity)
    (path := tmp_path / "long.csv").write_text("".join([*lines[:3000], inserted, *lines[3000:]]))
    if oddity == "OPEN":
        with pytest.raises(tp.InputError, match="line 3001: 'OPEN'"):
            load_table(path).numbers("T", None)
    else:
        pd.testing.assert_frame_equal(tp.read_table(path), table)


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds(tmp_path):
    (path := tmp_path / "log.csv").write_text("time,T\n45352.5,25\n45352.51,31\n")
    with pytest.raises(tp.InputError, match="like a date"):
        load_table(path).times("time", "s")
    path.write_text(path.read_text().replace("time", "time (day)"))
    assert load_table(path).times("time", "s", "45352.5 day").tolist() == pytest.approx([0, 864])
