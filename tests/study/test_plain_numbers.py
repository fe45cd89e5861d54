"""Numbers with no unit, and depths with priors: each means one thing, or is refused."""

import numpy as np
import pandas as pd
import pytest

import thermal_pymc as tp
from tests.studies import normal
from thermal_pymc.study.describe import describe

MINUTES = np.arange(1, 21) / 2
SLAB = {"initial": 20, "q": 1000, "k": 0.5, "rho_c": 1e6, "thickness": 0.02}


def own_model(header=("time", "T"), model=None, **keys):
    data = pd.DataFrame(dict(zip(header, ([60, 120], [30.0, 40.0]), strict=True)))
    model = {"kind": "python", "function": lambda q: [q, q], "times": [60, 120]} | (model or {})
    read = {"data": data, "sensors": {"T": {}}, "error": {"sigma": 1}}
    return tp.Study(model=model, inputs={"q": normal(1, 1)}, experiments=[read], **keys)


def slab(read, inputs=None, **keys):
    data = pd.DataFrame({"time (min)": MINUTES, "face": 25.0})
    read = {"data": data, "sensors": {"face": {"depth": 0}}, "error": {"sigma": 1}} | read
    return tp.Study(
        model={"kind": "slab"}, inputs=SLAB | (inputs or {}), experiments=[read], **keys
    )


@pytest.mark.parametrize(("stated", "of_model"), [("K", "degC"), ("degC", "K"), ("degC", "°F")])
def test_a_model_cannot_replace_the_stated_unit(stated, of_model):
    with pytest.raises(tp.InputError, match=rf"model\.unit: .*temperature_unit is '{stated}'"):
        own_model(model={"unit": of_model}, temperature_unit=stated)


def test_another_spelling_is_the_same_unit():
    study = own_model(("time", "T (K)"), {"unit": "°C"}, temperature_unit="degC")
    assert study.experiments[0].readings.values == pytest.approx([-243.15, -233.15])
    assert not study.cautions


def test_the_models_units_are_shown_as_assumed_where_none_is_stated():
    units = {"unit": "K", "time_unit": "min"}
    shown = describe(own_model(model=units, compliance={"limit": 50, "time": 1}))
    assert "K, the model's; assumed" in shown and "min, the model's; assumed" in shown
    assert "K is assumed for 'T' in the DataFrame, compliance.limit" in shown
    assert "min is assumed for 'time' in the DataFrame" in shown
    asked = {"limit": "50 degC", "time": "60 s"}
    study = own_model(("time (s)", "T (degC)"), units, compliance=asked)
    assert study.experiments[0].table.time.tolist() == [1, 2]
    assert study.experiments[0].readings.values == pytest.approx([303.15, 313.15])
    assert study.requirement.limit == pytest.approx(323.15) and not study.cautions


def test_a_rival_works_in_the_studys_units():
    def rivals(**units):
        model = {"kind": "python", "function": lambda q: [q, q], "times": [60, 120]}
        return [{"name": "other", "model": model | units}]

    assert own_model(model={"unit": "K"}, rivals=rivals()).rivals["other"].temperature_unit == "K"
    for units in ({"unit": "K"}, {"time_unit": "min"}):
        with pytest.raises(tp.InputError, match=r"rivals\[0\]: .*the same units"):
            own_model(rivals=rivals(**units))


@pytest.mark.parametrize(
    ("read", "place"),
    [
        ({"start": 0.5}, "start"),
        ({"start": "0.5"}, "start"),
        ({"end": 0.5}, "end"),
        ({"start": normal(0, 0.5)}, "start.sigma"),
        ({"start": "t0", "inputs": {"t0": 0.5}}, "start: inputs.t0"),
        ({"sensors": {"face": {"depth": 0, "lag": 0.5}}}, "sensors.face.lag"),
    ],
)
def test_a_plain_time_beside_a_table_in_minutes_is_refused(read, place):
    with pytest.raises(tp.InputError, match=rf'\[0\]: {place}: .*write "0.5 min" or "0.5 s"'):
        slab(read)


def test_times_with_units_are_on_the_tables_clock():
    times = slab({"start": "0.5 min", "end": "9 min"}).experiments[0].table.time
    assert times.tolist() == pytest.approx(np.arange(0, 511, 30))
    assert not slab({"start": 0}, compliance={"limit": 50, "time": "5 min"}).cautions
    keys = {"compliance": {"limit": 50, "time": 5}, "calibrate": {"hold_out": {"after": 300}}}
    [note] = slab({}, **keys).cautions
    assert "compliance.time, calibrate.hold_out.after are assumed to be in s" in note


def test_a_column_of_uncertainties_is_converted_as_a_difference_and_has_no_blanks():
    def read(sigmas):
        data = pd.DataFrame({"time": [60, 120], "face": 25.0, "sd (degF)": sigmas})
        return slab({"data": data, "error": {"sigma": {"column": "sd"}}}).experiments[0].table

    assert read([0.9, 1.8]).sigma.tolist() == pytest.approx([0.5, 1.0])
    with pytest.raises(tp.InputError, match="row 1: column 'sd' is empty"):
        read([0.9, np.nan])


def test_a_depth_that_names_an_input_stays_inside_the_specimen():
    read = {"sensors": {"face": {"depth": "d"}}}
    anywhere = {"d": {"dist": "Uniform", "lower": 0, "upper": 0.02}}
    slab(read, anywhere)
    slab({"sensors": {"face": {"depth": "thickness"}}}, {"thickness": normal(0.02, 0.002)})
    thin = {"limit": 50, "time": "5 min", "depth": "d", "inputs": {"thickness": 0.012}}
    for faulty in (
        lambda: slab(read, {"d": 0.021}),
        lambda: slab(read, anywhere | {"thickness": 0.012}),
        lambda: slab(read, anywhere, compliance=thin),
        lambda: slab({"sensors": {"face": {"depth": normal(0.019, 0.002)}}}),
    ):
        with pytest.raises(tp.InputError, match="outside the specimen"):
            faulty()
