import functools
import operator
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import thermal_pymc as tp
from tests.studies import normal, slab_study, study_keys
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.models.priors import prior_from_keys
from thermal_pymc.networks.nodes import prior_node
from thermal_pymc.study.describe import describe
from thermal_pymc.study.measurement import MeasurementError, Size
from thermal_pymc.tensors.graphs import NumpyFunction

PRIORS = [
    ("Normal", {"mu": 1, "sigma": 0.8}),
    ("TruncatedNormal", {"mu": 1, "sigma": 2, "lower": 0.5, "upper": 3}),
    ("HalfNormal", {"sigma": 2}),
    ("LogNormal", {"mu": 0.2, "sigma": 0.5, "upper": 3}),
    ("StudentT", {"nu": 4, "mu": 2, "sigma": 0.5}),
    ("Uniform", {"lower": 0.5, "upper": 3}),
    ("Triangular", {"lower": 0.5, "c": 1, "upper": 3}),
    ("Gamma", {"alpha": 3, "beta": 2}),
    ("Gamma", {"mu": 3, "sigma": 1}),
    ("Beta", {"alpha": 3, "beta": 2}),
    ("Exponential", {"lam": 2}),
    ("Weibull", {"alpha": 3, "beta": 2}),
]


@pytest.mark.parametrize(("dist", "parameters"), PRIORS)
def test_quantiles_and_pymc_describe_the_same_prior(dist, parameters):
    prior = prior_from_keys({"dist": dist} | parameters, InputSpec("m", lower=0.0))
    with pm.Model():
        node = prior_node("x", prior)
    scores = np.array([-2.0, -0.3, 1.5])
    slope = (prior.at_scores(scores + 1e-5) - prior.at_scores(scores - 1e-5)) / 2e-5
    [logp] = NumpyFunction([], [pm.logp(node, prior.at_scores(scores))])()
    np.testing.assert_allclose(np.exp(logp), stats.norm.pdf(scores) / slope, rtol=1e-5)


@pytest.mark.parametrize("reading", [10.2, 12.5, 7.0])
def test_error_model_is_a_normal_averaged_over_a_uniform(reading):
    error = MeasurementError(Size(0.05, relative=True), Size(1.5), floor=0.3, origin=2.0)
    noise = stats.norm(10.0, 0.5)

    def averaged(function):
        return integrate.quad(lambda bias: function(reading - bias), -1.5, 1.5)[0] / 3

    assert np.exp(error.log_likelihood(reading, 10.0)) == pytest.approx(averaged(noise.pdf))
    assert np.exp(error.log_chance_beyond(reading, 10.0, 1)) == pytest.approx(averaged(noise.sf))
    reading = 10 + error.range_95(10.0)
    assert averaged(noise.sf) == pytest.approx(0.025, rel=0.01)


def test_fahrenheit_and_other_units_give_the_same_factors():
    keys = study_keys(93 * 1.8 + 32, thickness="1 inch", tolerance="2 K", bias="1.7 degC")
    keys["inputs"] |= {"initial": "25 °C", "rho_c": normal("420 kJ/m3/K", "0.0172 J/cm^3/K")}
    converted = tp.validate(tp.Study(**keys, temperature_unit="degF"), random_seed=1)
    plain = tp.validate(slab_study(), random_seed=1)
    columns = ["log10_bayes_factor", "interval_odds", "tail_probability"]
    pd.testing.assert_frame_equal(converted[columns], plain[columns], rtol=1e-3)


def test_long_table_splits_into_specimens_and_sensors():
    rows = [
        (s, 0.02, x, t, 25 + s + t / 9 - x * 99) for t in (9, 0) for x in (0.01, 0) for s in (1, 2)
    ]
    keys = study_keys()
    keys["experiments"][0] |= {
        "name": "rig",
        "data": pd.DataFrame(rows, columns=["run", "L", "x", "t", "T"]),
        "inputs": {"thickness": {"column": "L"}, "q": normal(1000, 30)},
        **{"time": "t", "temperature": "T", "depth": "x", "specimen": "run"},
    }
    second = tp.Study(**keys).experiment("rig, run 2")
    assert second.inputs["thickness"] == 0.02
    assert [(r.sensor.name, r.time) for r in second] == [
        (sensor, time) for sensor in ("face", "10 mm") for time in (0, 9)
    ]
    assert second.reading("10 mm", 9).value == pytest.approx(27.01)


def changed(**experiment):
    keys = study_keys()
    keys["experiments"][0] |= experiment
    return keys


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (study_keys(thickness=-0.02), "thickness: must be greater than 0"),
        (study_keys(thickness="3 kg"), "thickness: 'kg' cannot be converted"),
        (study_keys(depth=0.03), "face: depth 0.03 m is outside"),
        (study_keys(flux=0.958), "impossible under its prior"),
        (study_keys(sigma=0), "sigma or floor must be positive"),
        (study_keys(sigmma=1), "error: unknown key 'sigmma'; did you mean 'sigma'"),
        (study_keys([298.15, 366.15], time=[0, 100]), "starts at 298.15 but `initial` is 25"),
        (study_keys([93, 94], time=[100, 100]), "row 1: a second, different reading"),
        (study_keys(-500), "below absolute zero"),
        (study_keys(-9999), "row 0: every reading is a logger.s code"),
        (changed(time="tmie"), "no column 'tmie'; did you mean 'time'"),
        (changed(error=None), "error: is missing"),
        (changed(inputs={"q": 1000}), "no value for thickness"),
        (changed(inputs={"q": {"dist": "Normal", "mu": 1, "sd": 1}}), "q: unknown key 'sd'"),
        (changed(inputs={"q": {"dits": "Normal"}}), "is 'dits' a misspelling"),
        (changed(inputs={"k": normal(-0.06, 0.01)}), "k: most of this prior lies outside"),
        (study_keys() | {"inputs": {"initial": 25}}, "no value for k, rho_c"),
    ],
)
def test_faults_are_named_on_one_line(keys, message):
    with pytest.raises(tp.InputError, match=message) as caught:
        tp.Study(**keys)
    assert "\n" not in str(caught.value)


def _places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value[key], (*path, key))


EXAMPLES = Path(__file__).parents[2] / "models"
ODD = [None, True, -1, 0, 1e308, float("nan"), "", "x", "5 kg", "3%", [], [1, "a"], {}, {"a": 1}]


@settings(max_examples=400)
@given(st.sampled_from(["sandia-challenge", "thermal-battery", "nist-insulation"]), st.data())
def test_any_one_wrong_value_loads_or_gets_one_line(name, data):
    keys = tomllib.loads((EXAMPLES / name / "study.toml").read_text("utf-8"))
    keys["experiments"] = keys["experiments"][-2:]
    if name == "nist-insulation":
        columns = [sensor["column"] for sensor in keys["experiments"][0]["sensors"].values()]
        del keys["experiments"][0]["file"]
        keys["experiments"][0]["data"] = pd.DataFrame({"time": [0, 9]} | dict.fromkeys(columns, 20))
    *parents, last = data.draw(st.sampled_from(list(_places(keys))[1:]))
    holder = functools.reduce(operator.getitem, parents, keys)
    if (value := data.draw(st.sampled_from(ODD))) is None:
        del holder[last]
    else:
        holder[last] = value
    try:
        assert describe(tp.Study(EXAMPLES / name, **keys))
    except tp.InputError as error:
        assert "\n" not in str(error)
