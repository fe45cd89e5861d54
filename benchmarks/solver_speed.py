"""A solve of the NIST case, against SciPy and FiPy at equal accuracy, and the cost of a gradient.

Each peer takes its cheapest setting that is as accurate as our default, at all 3,600 readings.
"""

import time
import tomllib
from itertools import product
from pathlib import Path

import numpy as np
import pytensor.tensor as pt
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

import thermal_pymc as tp
from tests.studies import outside_file
from thermal_pymc.tensors.graphs import NumpyFunction, vectorized
from thermal_pymc.tensors.threads import one_blas_thread

KEYS = tomllib.loads((Path(__file__).parents[1] / "models/nist-insulation/study.toml").read_text())
TIMES, DEPTHS, START = np.arange(1.0, 1201), np.array([5.72, 11.44, 17.16]) / 1000, 17.2
K = [25, 260, 538, 816, 1093], [0.0336, 0.0576, 0.085, 0.125, 0.183]
RHO_C = [27, 227, 527], 256 * np.array([765, 1021, 1213])
FLUX = KEYS["model"]["front"]["flux"]
PLATE = 0.00635 * 2.43e6  # the peers may take the aluminium as one lump


def gained(t, face):
    lost = 11 * (face - 25) + 0.95 * 5.670374419e-8 * ((face + 273.15) ** 4 - 289.15**4)
    return 0.95 * np.interp(t, FLUX["times"], FLUX["values"]) - lost


def nodes(count):
    return 0.0286 * np.expm1(2 * np.linspace(0, 1, count + 1)) / np.expm1(2)


def with_scipy(count, rtol):
    x = nodes(count)
    gaps, volumes = np.diff(x), np.convolve(np.diff(x), [0.5, 0.5])
    plate = PLATE * (np.arange(count + 1) == count)

    def rate(t, T):
        flow = np.interp((T[1:] + T[:-1]) / 2, *K) * (T[:-1] - T[1:]) / gaps
        net = np.concatenate([[gained(t, T[0])], flow])
        net[:-1] -= flow
        return net / (volumes * np.interp(T, *RHO_C) + plate)

    options = {"method": "LSODA", "lband": 1, "uband": 1, "rtol": rtol, "atol": 100 * rtol}
    solved = solve_ivp(rate, (0, 1200), np.full(count + 1, START), t_eval=TIMES, **options)
    return CubicSpline(x, solved.y)(DEPTHS).ravel()


def with_fipy(count, steps):
    import fipy

    x, clock = nodes(count), 1200 * np.linspace(0, 1, steps + 1) ** 2
    mesh = fipy.Grid1D(dx=np.diff(x))
    T, k = fipy.CellVariable(mesh, value=START), fipy.FaceVariable(mesh)
    source, sink = fipy.CellVariable(mesh), fipy.CellVariable(mesh)
    first, last = np.eye(count)[[0, -1]] / np.diff(x)
    equation = fipy.DiffusionTerm(k) + source == fipy.ImplicitSourceTerm(sink)
    record, solver = [T.value.copy()], fipy.LinearLUSolver(tolerance=1e-12)
    for now, step in zip(clock[1:], np.diff(clock), strict=True):
        k.setValue(np.interp(T.faceValue, *K))
        face = T.value[0] + (T.value[0] - T.value[1]) / 2
        slope = gained(now, face) - gained(now, face + 1)
        sink.setValue((np.interp(T.value, *RHO_C) + PLATE * last) / step + slope * first)
        source.setValue(sink.value * T.value + gained(now - step / 2, face) * first)
        equation.solve(T, solver=solver)
        record.append(T.value.copy())
    at_depths = CubicSpline(mesh.cellCenters[0], record, axis=1)(DEPTHS)
    return CubicSpline(clock, at_depths)(TIMES).T.ravel()


def best_time(work, repeats=5):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def main():
    study = tp.Study(outside_file("data", "nist-insulation"), **KEYS)
    wall, nominal = tp.forward_model(study), study.experiments[0].nominal
    readings = np.repeat(DEPTHS, len(TIMES)), np.tile(TIMES, 3)
    reference = with_scipy(1500, 1e-9)
    error = np.abs(wall.evaluate(nominal, *readings)[0] - reference).max()
    alone = best_time(lambda: wall.evaluate(nominal, *readings), 50)
    batch = nominal | {"gauge": np.ones(128)}
    each = best_time(lambda: wall.evaluate(batch, *readings)) / 128
    print(f"ours: error {error:.2f} K; {1e3 * each:.2f} ms in a batch, {1e3 * alone:.2f} ms alone")

    point, points = pt.dvector(), pt.dmatrix()
    value = wall.temperature({n: point[i] for i, n in enumerate(nominal)}, *readings).sum()
    rows = np.tile(list(nominal.values()), (128, 1))
    for name, outputs in {
        "value": [value],
        "value and gradient": [value, pt.grad(value, point)],
    }.items():
        function = NumpyFunction([points], vectorized(outputs, {point: points}))
        print(f"graph, {name}: {1e3 * best_time(lambda f=function: f(rows)) / 128:.2f} ms")

    settings = product((20, 30, 40, 60, 90), (3e-3, 1e-3, 3e-4, 1e-4, 1e-5))
    good = [s for s in settings if np.abs(with_scipy(*s) - reference).max() <= error]
    seconds, setting = min((best_time(lambda s=s: with_scipy(*s)), s) for s in good)
    print(
        f"solve_ivp {setting}: {1e3 * seconds:.1f} ms, {seconds / each:.0f} times ours in a batch"
    )
    start = time.perf_counter()
    gap = np.abs(with_fipy(60, 200) - reference).max()
    print(f"FiPy: {time.perf_counter() - start:.1f} s, for an error of {gap:.2f} K")


if __name__ == "__main__":
    with one_blas_thread():
        main()
