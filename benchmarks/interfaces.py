"""Every public call and command, at a usual size and ten times it, as rows of a table.

Each runs in a new process: the first call is cold, and includes imports but not numba's first
compilation after installing. The second is warm. Name some calls to time only those.
"""

# ruff: noqa: E501
import os
import subprocess
import sys
import tempfile
import time

SETUP = """
import matplotlib; matplotlib.use("Agg")
import numpy as np, pandas as pd, thermal_pymc as tp
from tests.campaigns import *
from tests.simulator import PRIORS, DESIGN, TIMES, pulse, table_of_runs, campaign as truth
from tests.studies import slab_study
rng, quiet = np.random.default_rng(0), {"progressbar": False}
def specimens(**keys): return campaign(experiments(np.random.default_rng(0), 4 * n), **keys)
def walls(): return campaign(experiments(rng, 1, 100 * n), model=WALL, inputs=POPULATIONS | {"slope": 0.0})
def drawn(*panels): [np.ravel(each)[0].figure.canvas.draw() for each in panels]
def logger(rows):
    t = np.linspace(0, 1000, rows)
    table = pd.DataFrame({"time": t, "face": rng.normal(25 + 6.9 * t**0.5, 0.5)}).round(3)
    table.to_csv("log.csv", index=False)
    open("s.toml", "w").write('''model.kind = "slab"
inputs = { initial = 25, q = 1000, thickness = 0.05, rho_c = 4e5, k = { dist = "Normal", mu = 0.06, sigma = 0.01 } }
experiments = [{ file = "log.csv", sensors.face.depth = 0, error.sigma = 0.5 }]
''' + "[calibrate]" * (rows > 1000))
    return table
"""
FITTED = "s = tp.fit_surrogate(*table_of_runs(150), components=6); y = truth(rng, [0] * n)[1]"
SAMPLED = "m = tp.network(slab_study()); r = tp.sample(m, draws=20_000 * n)"
CALIBRATED = FITTED + "; c = tp.calibrate(s, y, settings={'start': 0}, priors=PRIORS)"
# What is timed: its usual size, what must exist first, and the call.
CALLS = {
    "read_table": ("100,000 rows", "logger(100_000 * n)", "tp.read_table('log.csv')"),
    "load_study": ("100,000 rows", "logger(100_000 * n)", "tp.load_study('s.toml')"),
    "prepare_traces": ("20 traces", "t = [logger(2000)] * 20 * n", "tp.prepare_traces(t)"),
    "read_runs": (
        "500 runs × 200",
        "pd.DataFrame(rng.random((500 * n, 201))).add_prefix('T_').rename(columns={'T_0': 'x'}).to_csv('r.csv', index=False)",
        "tp.read_runs('r.csv', ['T'])",
    ),
    "slab_temperature": (
        "100,000 times",
        "",
        "tp.slab_temperature(q=1e3, k=.06, rho_c=4e5, thickness=.02, time=np.arange(1e5 * n)).eval()",
    ),
    "forward_model + evaluate, wall": ("1,000 solves", "k = rng.normal(.06, .005, 1000 * n)", "e = (w := walls()).experiments[0]; tp.forward_model(w).evaluate(e.nominal | {'k': k}, 0, [100, 1000])"),
    "validate": ("40 readings", "", "tp.validate(specimens(), **quiet)"),
    "sensitivity": ("5 widths", "", "tp.sensitivity(slab_study(), bias=np.linspace(1, 3, 5 * n))"),
    "network + sample, metropolis": ("4 × 20,000", "", SAMPLED),
    "network + sample, nuts": ("4 × 1,000", "", "tp.sample(tp.network(slab_study()), 'nuts', draws=1000 * n, **quiet)"),
    "network + sample, iisga": ("4 × 5,000", "", "tp.sample(tp.network(slab_study()), 'iisga', draws=5000 * n)"),
    "network + sample, isa": ("4 × 2,500", "", "tp.sample(tp.network(slab_study()), 'isa', draws=2500 * n)"),
    "network + sample, slice": ("4 × 1,000", "", "tp.sample(tp.network(slab_study()), 'slice', draws=1000 * n, **quiet)"),
    "network + sample, smc": ("4 × 1,000", "", "tp.sample(tp.network(slab_study()), 'smc', draws=1000 * n, **quiet)"),
    "metropolis_steps + pm.sample": ("2 × 2,000", "import pymc as pm; m = tp.network(slab_study())", "pm.sample(2000 * n, step=tp.metropolis_steps(m), model=m, chains=2, **quiet)"),
    "bayes_factor": ("4 × 20,000", SAMPLED, "tp.bayes_factor(r, 'T', at=91)"),
    "diagnose + compare_runs": ("4 × 20,000", SAMPLED, "tp.diagnose(r); tp.compare_runs(r, r)"),
    "make_design + run_simulator": ("100 runs", "", "tp.run_simulator(lambda x: x * np.ones(40), {'x': (0, 1)}, 100 * n, folder=str(rng.random()))"),
    "fit_surrogate": ("200 runs", "t = table_of_runs(200 * n)", "tp.fit_surrogate(*t)"),
    "predict + sobol_indices": ("1,000 points", FITTED, "s.predict(tp.make_design(DESIGN, 1000 * n)); tp.sobol_indices(s)"),
    "load_surrogate": ("200 runs", "tp.fit_surrogate(*table_of_runs(200 * n)).save('s.nc')", "tp.load_surrogate('s.nc')"),
    "graph_model + calibration_model": ("1 experiment", "import pytensor.tensor as pt; y = truth(rng, [0] * n)[1]", "tp.calibration_model(tp.graph_model(lambda **x: pulse(**x, library=pt), DESIGN, time=TIMES, sensors=['near', 'far']), y, settings={'start': 0})"),
    "calibrate, surrogate": ("1 experiment", FITTED, "tp.calibrate(s, y, settings={'start': 0}, priors=PRIORS)"),
    "calibrate, direct": ("10,000 rows", "logger(10_000 * n)", "tp.calibrate(tp.load_study('s.toml')).bands"),
    "calibrate, wall": ("100 readings", "", "tp.calibrate(walls()).bands"),
    "joint_network": ("4 specimens", "", "tp.joint_network(specimens())"),
    "compare_models": ("4 specimens", "", "tp.compare_models(specimens(), specimens(model=WALL, inputs=POPULATIONS | {'slope': normal(0, 3e-5)}))"),
    "area_metric + u_pooling": ("100,000 values", "u = rng.random(100_000 * n)", "tp.area_metric(u, u[::2]); tp.u_pooling(u)"),
    "material_trends": ("30 tests", "t = pd.DataFrame(rng.normal([500, .06], [100, .005], (30 * n, 2)), columns=['temperature', 'k'])", "tp.material_trends(campaign(experiments(rng, 1), materials=[{'data': t, 'columns': {'k': 'k'}}]))"),
    "joint_factor": ("4 specimens", "", "tp.joint_factor(specimens())"),
    "validation_metrics": ("4 specimens", "", "tp.validation_metrics(specimens())"),
    "compliance": ("4 specimens", "", "tp.compliance(specimens(compliance=REGULATORY))"),
    "plot_data, _readings, _factors, _network": ("4 specimens", "v = tp.validate(w := specimens()); m = tp.network(w, time=100)", "drawn(tp.plot_data(w), tp.plot_readings(w), tp.plot_factors(v), tp.plot_network(m))"),
    "plot_densities, _generations, _sensitivity": ("4 × 5,000", "r = tp.sample(tp.network(slab_study()), 'iisga', draws=5000 * n); t = tp.sensitivity(slab_study(), bias=[1, 2])", "drawn(tp.plot_densities(r), tp.plot_generations(r), tp.plot_sensitivity(t))"),
    "plot_directions, _component_errors, _marginals, _pairs, _bands, _discrepancy": ("1 experiment", CALIBRATED, "drawn(tp.plot_directions(s), tp.plot_component_errors(s), tp.plot_marginals(c), tp.plot_pairs(c), tp.plot_bands(c), tp.plot_discrepancy(c))"),
    "plot_joint, _u_pooling, _compliance, _property": ("4 specimens", "c = tp.calibrate(w := specimens(compliance=REGULATORY)); j, m, p = tp.joint_factor(w), tp.validation_metrics(w), tp.compliance(w, c)", "drawn(tp.plot_joint(j), tp.plot_u_pooling(m), tp.plot_compliance(p), tp.plot_property(c))"),
    "load_results": ("4 specimens", "tp.run(specimens(calibrate={}, validate=None), 'o')", "tp.load_results('o')"),
}  # fmt: skip
COMMANDS = {
    "--help": ("", "", ["--help"]),
    "init": ("100,000 rows", "logger(100_000 * n)", ["init", "log.csv", "--out", "{}.toml"]),
    "check": ("100,000 rows", "logger(100_000 * n)", ["check", "s.toml"]),
    "example sandia-2005": ("As shipped", "", ["example", "sandia-2005", "--out", "{}"]),
    "run": ("20 readings", "logger(20 * n)", ["run", "s.toml", "--out", "{}"]),
}
TIMER = """
import time
for _ in range(2):
    start = time.perf_counter()
    {}
    print(time.perf_counter() - start)
"""


def child(arguments, folder):
    """What it printed, its time, and its peak memory in GiB."""
    start, path = time.perf_counter(), {"PYTHONPATH": os.getcwd()}
    options = {"cwd": folder, "stdout": subprocess.PIPE, "text": True, "env": os.environ | path}
    with subprocess.Popen([sys.executable, "-W", "ignore", *arguments], **options) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    assert status == 0, arguments
    return printed, time.perf_counter() - start, usage.ru_maxrss / 2**20


def measure(setup, work, n):
    with tempfile.TemporaryDirectory() as folder:
        script = f"n = {n}\n{SETUP}\n{setup}\n"
        if isinstance(work, str):
            printed, _, peak = child(["-c", script + TIMER.format(work)], folder)
            return *map(float, printed.split()[-2:]), peak
        child(["-c", script], folder)
        command = ["-c", "from thermal_pymc.cli import main; raise SystemExit(main())"]
        first, second = (child(command + [w.format(i) for w in work], folder) for i in "ab")
        return first[1], second[1], second[2]


if __name__ == "__main__":
    for name, (size, setup, work) in (CALLS | COMMANDS).items():
        if name.startswith(tuple(sys.argv[1:] or [""])):
            sizes = (1, 10) if size[:1].isdigit() else (1,)
            cells = ("{:.2f} | {:.2f} | {:.2f}".format(*measure(setup, work, n)) for n in sizes)
            print(f"| `{name}` | {size} | {' | '.join(cells)} |", flush=True)
