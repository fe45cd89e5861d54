import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import thermal_pymc as tp
from thermal_pymc.data.reader import load_table

CLEAN = "time,face\n0,25.0\n100,93.5\n1200,1250.25\n"
SAVED_AS = {
    "semicolons": "time;face\n0;25,0\n100;93,5\n1200;1250,25\n",
    "thousands": "time;face\n0;25,0\n100;93,5\n1.200;1.250,25\n",
    "quoted thousands": 'time,face\n0,25.0\n100,93.5\n"1,200","1,250.25"\n',
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "% time   face\n  0  25.0\n100   93.5\n1200\t1250.25\n",
    "title": "Rig 4, run 7\n\n# 2 sensors, 1 dead\n" + CLEAN + "\n,\n# end\n",
    "case and padding": " Time , FACE ,\n" + CLEAN.partition("\n")[2].replace("\n", " ,\r\n"),
    "units row": "time,face\nmin,K\n0,298.15\n1.66666666667,366.65\n20,1523.4\n",
    "units in header": "time [ms],face (°F)\n0,77\n1e5,200.3\n1.2e6,2282.45\n",
}


def assert_reads_as_clean(path):
    table = load_table(path)
    np.testing.assert_allclose(table.numbers("time", "s"), [0, 100, 1200])
    np.testing.assert_allclose(table.numbers("face", "degC"), [25, 93.5, 1250.25])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_saved_forms_read_as_the_clean_file(tmp_path, form, encoding):
    (tmp_path / "a.csv").write_bytes(SAVED_AS[form].encode(encoding))
    assert_reads_as_clean(tmp_path / "a.csv")


def test_workbook(tmp_path):
    frame = pd.DataFrame({"time": [0, 100, 1200], "face": [25, 93.5, 1250.25]})
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    assert_reads_as_clean(tmp_path / "a.xlsx")


@given(
    st.lists(st.tuples(*[st.floats(-1e9, 1e9, allow_subnormal=False)] * 3), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), (" ", ".")]),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, rows, dialect):
    frame = pd.DataFrame(rows, columns=["t", "a", "b"])
    path = tmp_path_factory.mktemp("table") / "a.txt"
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False)
    pd.testing.assert_frame_equal(tp.read_table(path), frame, rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,face\n0,25\n100,9e\n200,99\n", "line 3: '9e' in column 'face'"),
        ("time,face\n0,25\n100,93,5\n200,99\n", "line 3: 3 cells"),
        ("time\tface\n0\t25\n100\t1,250\n", "line 3: the comma in '1,250'"),
        ("0,25\n100,93\n", "no header"),
        ("time,face,face\n0,25,25\n", "several columns"),
        ("time,face (mm)\n0,25\n", "'mm' cannot be converted"),
        ("", "no rows of numbers"),
    ],
)
def test_faults_name_the_place(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(tp.InputError, match=f"a.csv.*{message}"):
        load_table(tmp_path / "a.csv").numbers("face", "degC")


@given(st.text(st.characters(categories=["L"], min_codepoint=0xA0), min_size=1, max_size=40))
@example("抄脊共夫" * 8)
def test_utf8_is_never_taken_for_another_encoding(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    path.write_bytes(CLEAN.replace("face", f"T {name}").encode())
    assert list(tp.read_table(path)) == ["time", f"T {name}"]


def test_a_number_in_brackets_is_not_a_unit(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN.replace("face", "TC (1)"))
    assert list(load_table(tmp_path / "a.csv").numbers("TC (1)", "degC")) == [25, 93.5, 1250.25]
