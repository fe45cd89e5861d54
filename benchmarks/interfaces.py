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
    "validate": ("40 readings", "", "tp.validate(specimens(), **quiet)"),
    "sensitivity": ("5 widths", "", "tp.sensitivity(slab_study(), bias=np.linspace(1, 3, 5 * n))"),
    "network + sample, metropolis": ("4 × 20,000", "", SAMPLED),
    "network + sample, nuts": ("4 × 1,000", "", "tp.sample(tp.network(slab_study()), 'nuts', draws=1000 * n, **quiet)"),
    "network + sample, iisga": ("4 × 5,000", "", "tp.sample(tp.network(slab_study()), 'iisga', draws=5000 * n)"),
    "bayes_factor": ("4 × 20,000", SAMPLED, "tp.bayes_factor(r, 'T', at=91)"),
    "diagnose + compare_runs": ("4 × 20,000", SAMPLED, "tp.diagnose(r); tp.compare_runs(r, r)"),
    "make_design + run_simulator": ("100 runs", "", "tp.run_simulator(lambda x: x * np.ones(40), {'x': (0, 1)}, 100 * n, folder=str(rng.random()))"),
    "fit_surrogate": ("200 runs", "t = table_of_runs(200 * n)", "tp.fit_surrogate(*t)"),
    "predict + sobol_indices": ("1,000 points", FITTED, "s.predict(tp.make_design(DESIGN, 1000 * n)); tp.sobol_indices(s)"),
    "calibrate, surrogate": ("1 experiment", FITTED, "tp.calibrate(s, y, settings={'start': 0}, priors=PRIORS)"),
    "calibrate, direct": ("10,000 rows", "logger(10_000 * n)", "tp.calibrate(tp.load_study('s.toml')).bands"),
    "joint_factor": ("4 specimens", "", "tp.joint_factor(specimens())"),
    "validation_metrics": ("4 specimens", "", "tp.validation_metrics(specimens())"),
    "compliance": ("4 specimens", "", "tp.compliance(specimens(compliance=REGULATORY))"),
    "load_results": ("4 specimens", "tp.run(specimens(calibrate={}, validate=None), 'o')", "tp.load_results('o')"),
}  # fmt: skip
COMMANDS = {
    "--help": ("", "", ["--help"]),
    "init": ("100,000 rows", "logger(100_000 * n)", ["init", "log.csv", "--out", "{}.toml"]),
    "check": ("100,000 rows", "logger(100_000 * n)", ["check", "s.toml"]),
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
        if name.split()[0] in sys.argv[1:] or len(sys.argv) == 1:
            cells = ("{:.2f} | {:.2f} | {:.2f}".format(*measure(setup, work, n)) for n in (1, 10))
            print(f"| `{name}` | {size} | {' | '.join(cells)} |", flush=True)
