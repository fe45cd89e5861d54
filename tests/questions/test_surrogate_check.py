"""A surrogate from wide priors finds the answer, or says that it has not."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import thermal_pymc as tp
from thermal_pymc.errors import ConvergenceWarning

# A rod heated at one end, as in Smith, Uncertainty Quantification (SIAM, 2014). Units are cm and W.
FIN = """
import math
POSITIONS = list(range(10, 70, 4))
def fin(Q, h):
    k, length, m = 2.37, 70, math.sqrt(4 * h / (0.95 * 2.37))
    tip = h / (m * k)
    shape = lambda x: math.cosh(m * (length - x)) + tip * math.sinh(m * (length - x))
    scale = -Q / (k * m * (math.sinh(m * length) + tip * math.cosh(m * length)))
    return [21.29 + scale * shape(x) for x in POSITIONS]
if __name__ == "__main__":
    import sys
    rows = zip(POSITIONS, fin(*map(float, sys.argv[1:])))
    open("out.txt", "w").write("position T\\n" + "\\n".join("%r %r" % row for row in rows))
"""
TIMES = np.arange(10.0, 201, 10)


def uniform(lower, upper):
    return {"dist": "Uniform", "lower": lower, "upper": upper}


@pytest.mark.parametrize("kind", ["python", "command"])
def test_a_fin_is_calibrated_along_its_length_from_wide_priors(tmp_path, kind):
    (tmp_path / "fin.py").write_text(FIN)
    exec(FIN, source := {"__name__": "fin"})
    fin, positions = source["fin"], source["POSITIONS"]
    readings = np.random.default_rng(0).normal(fin(-18.4, 0.00191), 0.26)
    fit = least_squares(lambda x: (fin(*x) - readings) / 0.26, [-18, 0.002], x_scale="jac")
    sd = np.diag(np.linalg.inv(fit.jac.T @ fit.jac)) ** 0.5
    model = {"kind": kind, "positions": positions, "sensors": ["T"]}
    if kind == "python":
        model |= {"function": "fin.py:fin"}
    else:
        model |= {"command": [sys.executable, "-S", "fin.py", "{Q}", "{h}"]}
        model |= {"output_file": "out.txt"}
    experiment = {"data": pd.DataFrame({"position": positions, "T": readings})}
    study = tp.Study(
        tmp_path,
        model=model,
        inputs={"Q": uniform(-100, 0), "h": uniform(1e-5, 0.01)},
        experiments=[experiment | {"sensors": {"T": {}}, "error": {"sigma": 0.26}}],
        calibrate={"likelihood": "independent"},
    )
    result = tp.calibrate(study, random_seed=0, progressbar=False)
    assert result.converged and not result.flags
    np.testing.assert_array_less(np.abs(result.parameters["mean"] - fit.x), 0.2 * sd)
    np.testing.assert_allclose(result.parameters.sd, sd, rtol=0.15)
    assert result.scores.rms_model["all"] == pytest.approx(0.26 * np.mean(fit.fun**2) ** 0.5, 0.05)
    assert result.predict(positions=[10, 66])["model"].dims == ("sensor", "position")
    if kind == "python":
        assert result.surrogate is None
    else:
        assert result.check.summary()["runs_made"] <= 256


def lumped(h, q, times=TIMES):
    return 20 + q / h * (1 - np.exp(-h * times / 1000))


def from_table(folder, design, inputs, settings, likelihood="independent", times=TIMES):
    outputs = [lumped(**row, times=times) for row in design.to_dict("records")]
    table = pd.DataFrame(outputs, columns=[f"T_{time:g}" for time in times])
    design.reset_index(drop=True).join(table).to_csv(folder / "runs.csv", index=False)
    readings = np.random.default_rng(0).normal(lumped(10, 500), 0.3)
    experiment = {"data": pd.DataFrame({"time": TIMES, "T": readings}), "inputs": settings}
    study = tp.Study(
        folder,
        model={"kind": "runs", "file": "runs.csv", "outputs": ["T"]},
        inputs=inputs,
        experiments=[experiment | {"sensors": {"T": {}}, "error": {"sigma": 0.3}}],
        calibrate={"likelihood": likelihood},
    )
    return tp.calibrate(study, random_seed=0, progressbar=False)


def test_a_truth_beyond_the_runs_gives_no_conclusion_until_they_reach_it(tmp_path):
    design = tp.make_design({"h": (11, 20), "q": (300, 1200)}, 32)
    with pytest.warns(ConvergenceWarning, match="h lies against the end of the runs' range"):
        result = from_table(tmp_path, design, {}, {"q": 500}, "latent")
    assert not result.converged and result.next_runs.h.min() < 10
    result = from_table(tmp_path, pd.concat([design, result.next_runs]), {}, {"q": 500}, "latent")
    h = result.parameters.loc["h"]
    assert result.converged and abs(h["mean"] - 10) < 3 * h.sd < 0.6


def test_a_posterior_outside_the_runs_gives_no_conclusion(tmp_path):
    design = tp.make_design({"h": (14, 20), "q": (300, 1200)}, 32)
    with pytest.warns(ConvergenceWarning, match="draw no conclusion"):
        result = from_table(tmp_path, design, {"h": uniform(1, 20)}, {"q": 500})
    assert not result.converged and len(result.next_runs)


def test_a_surrogate_that_errs_by_much_of_the_rise_gives_no_conclusion(tmp_path):
    bounds = {"h": (1, 200), "q": (100, 3000)}
    priors = {name: uniform(*ends) for name, ends in bounds.items()}
    with pytest.warns(ConvergenceWarning, match="draw no conclusion"):
        result = from_table(tmp_path, tp.make_design(bounds, 16), priors, {})
    assert not result.converged and len(result.next_runs)


def test_outputs_too_far_apart_to_interpolate_give_no_conclusion(tmp_path):
    design, prior = tp.make_design({"h": (5, 20), "q": (300, 1200)}, 48), {"h": uniform(5, 20)}
    exact = from_table(tmp_path, design, prior, {"q": 500})
    with pytest.warns(ConvergenceWarning, match="interpolating the model's outputs"):
        coarse = from_table(tmp_path, design, prior, {"q": 500}, times=np.arange(0.0, 501, 50))
    [moved] = abs(coarse.parameters["mean"] - exact.parameters["mean"]) / exact.parameters.sd
    assert exact.converged and not coarse.converged
    assert coarse.solver_influence == pytest.approx(moved, rel=0.3)
