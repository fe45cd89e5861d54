"""Log densities and answers that the release gave, which no rearranging of the code may change."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytensor.tensor as pt
import pytest

import thermal_pymc as tp
from tests.contract import dense
from tests.simulator import DESIGN, TIMES, campaign, pulse
from tests.studies import outside_file, slab_study
from thermal_pymc.networks.campaign import calibration_campaign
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


def density_as_released(trace, shown, nominal, terms):
    """The release merged the readings into 192 runs, and read the model at each one's mean time.

    Its statistics were the means of each six runs.
    """
    times, order = trace.times, np.arange(192)
    starts = order + ((len(times) - 192) * (order / 192) ** 1.5).astype(int)
    runs = 1.0 * (order[:, None] == np.searchsorted(starts, np.arange(len(times)), "right") - 1)
    runs /= runs.sum(1, keepdims=True)
    bins, points, merged = np.kron(np.eye(32), np.full(6, 1 / 6)), runs @ times, runs @ trace.values
    rise = nominal(points) - trace.baseline
    rise *= np.linalg.norm(merged - trace.baseline) / np.linalg.norm(rise)
    errors = runs @ dense.noise(times, trace.noise, terms) @ runs.T
    errors += dense.model_error(points, times[-1], rise, terms)
    return dense.log_density(bins @ (merged - shown(points)), bins @ errors @ bins.T)


def density_now(trace, shown, nominal, terms):
    """Of the plain means of 32 bins, and of the trace's contrasts."""
    times, bins = trace.times, dense.averaging(len(trace.times))
    summary = np.vstack([bins, contrasts := trace.summary.toarray()[len(bins) :]])
    rise = nominal(times) - trace.baseline
    rise *= np.sqrt(np.sum(bins @ (trace.values - trace.baseline) ** 2) / np.sum(bins @ rise**2))
    errors = dense.noise(times, trace.noise, terms)
    errors += dense.model_error(times, times[-1], rise, terms, dense.rhythm_of(contrasts))
    residuals = summary @ trace.values - trace.binned(shown(trace.points))
    return dense.log_density(residuals, summary @ errors @ summary.T)


def test_nists_log_density_has_changed_only_by_its_statistics_and_its_mesh():
    """A dense trace now has other statistics, and densities of different numbers do not compare.

    So one likelihood, in dense matrices, must give the pin from the release's statistics and mesh,
    and the network's density from today's. The priors, physics and errors are common to both.
    """
    campaign = calibration_campaign(tp.prepare(nist()))
    model, [member] = campaign.model, campaign.covariance.members
    solver, nominal = tp.forward_model(campaign.prepared), member.experiment.nominal
    mesh = json.loads((HERE / "pinned" / "nist-mesh.json").read_text("utf-8"))
    as_released = replace(solver, mesh=tuple(map(tuple, mesh["mesh"])), steps=tuple(mesh["steps"]))
    # The release interpolated between its steps straight across the flux's jumps.
    vars(as_released)["features"] = solver.features._replace(jumps=np.zeros(0))

    def reader(solver, inputs, sensor):
        return lambda times: solver.evaluate(inputs, inputs[f"depth_{sensor}"], times)[0]

    def log_likelihood(density, solver, values):
        terms = {name[6:]: value for name, value in values.items() if name.startswith("error_")}
        return sum(
            density(trace, *(reader(solver, at, name) for at in (nominal | values, nominal)), terms)
            for name, trace in member.traces.items()
        )

    graphs = [model.varlogp, model.logp(), *model.replace_rvs_by_values(model.free_RVs)]
    function = NumpyFunction(model.value_vars, graphs)
    for pin in json.loads(PINNED.read_text("utf-8"))["nist"]:
        assert {value.name for value in model.value_vars} == set(pin["point"])
        point = (np.array(pin["point"][value.name]) for value in model.value_vars)
        of_priors, ours, *free = map(float, function(*point))
        values = {variable.name: x for variable, x in zip(model.free_RVs, free, strict=True)}
        then = of_priors + log_likelihood(density_as_released, as_released, values)
        now = of_priors + log_likelihood(density_now, solver, values)
        assert (then, now) == pytest.approx((pin["log_density"], ours), rel=1e-6)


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
