"""One wall as a solver, a function, a command and a table of runs: one posterior.

The readings are precise beside their rise, so the first mesh and the first runs are too coarse.
"""

import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import thermal_pymc as tp
from thermal_pymc.errors import ConvergenceWarning

# The series solution, in plain Python so that a run of the command starts quickly.
WALL = """
import math
TIMES = list(range(30, 601, 30))
def at(x, fourier):
    modes = [n * math.pi for n in range(1, 25)]
    decay = sum(2 / m**2 * math.cos(m * x) * math.exp(-m * m * fourier) for m in modes)
    return fourier + 1 / 3 - x + x * x / 2 - decay
def wall(k, rho_c, q):
    return {
        name: [25 + q * 0.02 / k * at(x, k / rho_c * t / 0.02**2) for t in TIMES]
        for name, x in (("face", 0.0), ("inside", 0.4))
    }
if __name__ == "__main__":
    import sys
    rows = zip(TIMES, *wall(*map(float, sys.argv[1:])).values())
    open("out.txt", "w").write("time face inside\\n" + "\\n".join("%r %r %r" % r for r in rows))
"""
BOUNDS, FLUXES, SIGMA = {"k": (0.02, 0.2), "rho_c": (2e5, 8e5)}, (1000, 2000), 0.3


class Problem:
    def __init__(self, folder):
        (folder / "wall.py").write_text(WALL)
        source, rng = runpy.run_path(str(folder / "wall.py")), np.random.default_rng(0)
        self.folder, self.wall, self.times = folder, source["wall"], source["TIMES"]
        exact = [pd.DataFrame(self.wall(0.06, 4e5, q)) for q in FLUXES]
        self.readings = [each + rng.normal(0, SIGMA, each.shape) for each in exact]

    def least_squares(self):
        """The posterior's mean and sd under independent errors, which is as good as normal."""

        def misses(scaled):
            traces = [pd.DataFrame(self.wall(*scaled * [0.06, 4e5], q)) for q in FLUXES]
            return (np.array(traces) - np.array(self.readings)).ravel() / SIGMA

        fit = least_squares(misses, [1.0, 1.0], xtol=1e-14)
        return np.array([fit.x, np.diag(np.linalg.inv(fit.jac.T @ fit.jac)) ** 0.5]) * [0.06, 4e5]

    def study(self, model, likelihood="independent"):
        is_wall = model["kind"] == "wall"
        depths = {"face": 0.0, "inside": 0.008}
        sensors = {name: {"depth": depth} if is_wall else {} for name, depth in depths.items()}
        inputs = {n: {"dist": "Uniform", "lower": a, "upper": b} for n, (a, b) in BOUNDS.items()}
        experiments = [
            {"data": data.assign(time=self.times), "inputs": {"q": q}}
            | {"sensors": sensors, "error": {"sigma": SIGMA}}
            for data, q in zip(self.readings, FLUXES, strict=True)
        ]
        inputs |= {"initial": 25} if is_wall else {}
        keys = {"experiments": experiments, "calibrate": {"likelihood": likelihood}}
        return tp.Study(self.folder, model=model, inputs=inputs, **keys)

    def model(self, kind):
        layer = {"thickness": 0.02, "k": "k", "rho_c": "rho_c"}
        command = [sys.executable, "-S", "wall.py", "{k}", "{rho_c}", "{q}"]
        return {"kind": kind} | {
            "wall": {"layers": [layer], "front": {"flux": "q"}},
            "python": {"function": "wall.py:wall", "times": self.times},
            "command": {"command": command, "output_file": "out.txt"},
            "runs": {"file": "runs.csv", "outputs": ["face", "inside"]},
        }[kind]

    def write_runs(self, design):
        outputs = [
            {
                f"{name}_{time}": value
                for name, trace in self.wall(**inputs).items()
                for time, value in zip(self.times, trace, strict=True)
            }
            for inputs in design.to_dict("records")
        ]
        table = design.reset_index(drop=True).join(pd.DataFrame(outputs))
        table.to_csv(self.folder / "runs.csv", index=False)


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return Problem(tmp_path_factory.mktemp("wall"))


def calibrated(problem, kind, likelihood="independent"):
    study = problem.study(problem.model(kind), likelihood)
    return tp.calibrate(study, random_seed=0, progressbar=False, predictive=False)


def assert_same(result, mean, sd):
    assert result.converged and not result.flags
    np.testing.assert_array_less(np.abs(result.parameters["mean"] - mean), 0.2 * np.array(sd))
    np.testing.assert_allclose(result.parameters.sd, sd, rtol=0.15)


@pytest.mark.parametrize("kind", ["wall", "python", "command"])
def test_each_kind_gives_the_posterior_of_the_series_solution(problem, kind):
    result = calibrated(problem, kind)
    assert_same(result, *problem.least_squares())
    assert (result.surrogate is not None) == (kind == "command")
    predicted = result.predict({"q": 1500}, sensors=["face"], times=problem.times[-2:], draws=100)
    exact = problem.wall(*result.parameters["mean"], 1500)["face"][-2:]
    np.testing.assert_array_less(abs(predicted["model"][0] - exact), 0.5 * predicted["model_sd"][0])


def test_a_coarse_table_says_what_to_run_until_it_gives_the_same(problem):
    mean, sd = problem.least_squares()
    design = tp.make_design(BOUNDS | {"q": (900, 2100)}, 96)
    problem.write_runs(design)
    result = calibrated(problem, "runs")
    assert any("next_runs" in flag for flag in result.flags)
    np.testing.assert_array_less(np.abs(result.parameters["mean"] - mean), 3 * result.parameters.sd)
    for _ in range(3):
        if len(result.next_runs):
            problem.write_runs(design := pd.concat([design, result.next_runs]))
            result = calibrated(problem, "runs")
    assert_same(result, mean, sd)


def test_your_own_draws_on_a_coarse_mesh_give_no_conclusion(problem):
    """The influence is checked against how far the coarse posterior really lies from the exact."""
    study = problem.study(problem.model("wall") | {"tolerance": "1%"})
    draws = tp.sample(tp.joint_network(study), "iisga", random_seed=0, progressbar=False)
    with pytest.warns(ConvergenceWarning, match="solver's error moves the posterior"):
        result = tp.calibrate(study, idata=draws)
    mean, sd = problem.least_squares()
    moved = np.abs((result.parameters["mean"] - mean) / sd).max()
    assert not result.converged
    assert result.solver_influence == pytest.approx(moved, rel=0.3)
