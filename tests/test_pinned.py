"""Log densities that the release gave, which no rearranging of the code may change."""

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
