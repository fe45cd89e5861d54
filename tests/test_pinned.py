"""Log densities and answers that the release gave, which no rearranging of the code may change."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytensor.tensor as pt
import pytest

import thermal_pymc as tp
from tests.simulator import DESIGN, TIMES, campaign, pulse
from tests.studies import outside_file, slab_study
from thermal_pymc.tensors.graphs import NumpyFunction

HERE = Path(__file__).parent
PINNED = HERE / "pinned" / "log-densities.json"
SUMMARIES = json.loads((HERE / "pinned" / "summaries.json").read_text("utf-8"))


def example(name, folder=None):
    """The release allowed no offset where no bias was stated."""
    own = HERE.parent / "models" / name
    keys = tomllib.loads((own / "study.toml").read_text("utf-8"))
    return tp.Study(folder or own, **keys, errors={"offset": 0})


def challenge():
    return example("sandia-challenge")


def nist():
    return example("nist-insulation", outside_file("data", "nist-insulation"))


def exact_field():
    labels = {"time": TIMES, "sensors": ["near", "far"]}
    graph = tp.graph_model(lambda **inputs: pulse(**inputs, library=pt), DESIGN, **labels)
    _, observed = campaign(np.random.default_rng(0), starts := [0, 20, 50], discrepancy=1)
    return tp.calibration_model(graph, observed, settings={"start": starts}, noise=0.2)


def surrogate_field(likelihood):
    surrogate = tp.load_surrogate(HERE / "saved/format-1/surrogate.nc")
    clean = np.outer([100, 200], np.exp(-0.022 * np.arange(5.0, 101, 5)))
    observed = np.random.default_rng(0).normal(clean, 0.3)
    noise = None if likelihood == "diagonal" else 0.3
    return tp.calibration_model(
        surrogate, observed, settings={"initial": [100, 200]}, likelihood=likelihood, noise=noise
    )


MODELS = {
    "belief network": lambda: tp.network(slab_study()),
    "challenge": lambda: tp.joint_network(challenge()),
    "challenge as it stands": lambda: tp.joint_network(challenge(), discrepancy=False),
    "challenge with k(T)": lambda: tp.joint_network(challenge().rivals["k(T)"]),
    "nist": lambda: tp.joint_network(nist()),
    "exact field": exact_field,
    "surrogate, latent": lambda: surrogate_field("latent"),
    "surrogate, bias": lambda: surrogate_field("bias"),
    "surrogate, diagonal": lambda: surrogate_field("diagonal"),
}


def log_density(model, point):
    values = [np.array(point[value.name]) for value in model.value_vars]
    return float(NumpyFunction(model.value_vars, [model.logp()])(*values)[0])


@pytest.mark.parametrize("name", MODELS)
def test_log_densities_are_those_of_the_release(name):
    model = MODELS[name]()
    for pin in json.loads(PINNED.read_text("utf-8"))[name]:
        assert {value.name for value in model.value_vars} == set(pin["point"])
        assert log_density(model, pin["point"]) == pytest.approx(pin["log_density"], rel=1e-6)


def test_the_reports_factors_are_those_of_the_release():
    table = tp.validate(tp.load_study(HERE.parent / "models/sandia-2005/study.toml"), random_seed=0)
    pinned = SUMMARIES["sandia-2005"]["factors"]
    np.testing.assert_allclose(table.log10_bayes_factor.dropna(), pinned, atol=0.02)


@pytest.mark.manual
@pytest.mark.parametrize(
    ("name", "make"), [("sandia-challenge", challenge), ("nist-insulation", nist)]
)
def test_the_examples_answers_are_those_of_the_release(name, make):
    """Each run has some 400 effective draws, so two means differ by about 0.07 sd."""
    study, pinned = make(), SUMMARIES[name]
    result = tp.calibrate(study, random_seed=0)
    mean, sd = np.array([pinned["parameters"][each] for each in result.parameters.index]).T
    np.testing.assert_array_less(np.abs(result.parameters["mean"] - mean), 0.3 * sd)
    np.testing.assert_allclose(result.parameters.sd, sd, rtol=0.2)
    if study.requirement:
        found = tp.compliance(study, result, random_seed=0)
        assert found.probability == pytest.approx(pinned["probability"], abs=0.02)
        assert tp.joint_factor(study, random_seed=0).log10 == pytest.approx(
            pinned["joint"], abs=0.1
        )
