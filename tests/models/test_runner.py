import os
import sys
import time

import numpy as np
import pandas as pd
import pytest

import thermal_pymc as tp

PROGRAM = """
import json, sys
rate = json.load(open(sys.argv[1]))["rate"]
if rate > 0.9:
    sys.exit("mesh tangled")
rows = [f"{t},{rate * t}" for t in range(0, 5000, 1000)]
open("out.csv", "w").write("\\n".join(["time (ms),probe", *rows]))
"""


def test_failures_are_listed_and_a_restart_repeats_no_finished_run(tmp_path):
    log = tmp_path / "calls"

    def simulate(case):
        with log.open("a") as file:
            file.write(f"{case:g}\n")
        if case == 1:
            raise ValueError("diverged")
        if case == 2:
            time.sleep(60)
        if case == 3:
            os._exit(1)
        times = np.linspace(0, 0.3 if case == 5 else 1, 5 + int(case))
        return pd.DataFrame({"probe": case * times * (np.nan if case == 4 else 1)}, times)

    design, options = pd.DataFrame({"case": range(9)}), {"folder": tmp_path, "timeout": 2}
    with pytest.warns(UserWarning, match="5 of 9 runs failed"):
        runs = tp.run_simulator(simulate, design, **options)
    words = ["diverged", "longer than 2 s", "died", "NaN", "stopped early"]
    assert all(word in reason for word, reason in zip(words, runs.failed.reason, strict=True))
    assert np.allclose(runs.outputs[:, 0], runs.inputs.to_numpy() * runs.outputs.time.values)
    log.write_text("")
    tp.run_simulator(simulate, pd.DataFrame({"case": [0, 6, 7, 8, 9]}), **options)
    assert log.read_text() == "9\n"


def test_an_edited_simulator_is_run_again(tmp_path):
    def with_gain(gain):
        return lambda x: gain * x * np.ones(3)

    first, second = (
        tp.run_simulator(with_gain(g), {"x": (0, 1)}, 4, folder=tmp_path) for g in (1, 2)
    )
    assert np.allclose(second.outputs, 2 * first.outputs)


def test_a_command_with_a_template(tmp_path):
    (tmp_path / "solver.py").write_text(PROGRAM)
    (tmp_path / "deck.json").write_text('{"rate": {rate}}')
    arguments = [sys.executable, "solver.py", "deck.json"]
    command = tp.Command(arguments, "out.csv", "deck.json", folder=tmp_path, time_unit="s")
    with pytest.warns(UserWarning, match="mesh tangled"):
        runs = tp.run_simulator(command, {"rate": (0, 1)}, 16, folder=tmp_path / "runs")
    assert np.allclose(runs.outputs.sel(sensor="probe", time=2), 2000 * runs.inputs.rate)
    assert (runs.failed.rate > 0.9).all()
    with pytest.raises(tp.InputError, match="never see 'other'"):
        tp.run_simulator(command, {"rate": (0, 1), "other": (0, 1)}, 4, folder=tmp_path)


def test_runs_on_a_dask_cluster(tmp_path):
    from distributed import Client

    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        options = {"folder": tmp_path, "client": client, "timeout": 30}
        runs = tp.run_simulator(lambda x: {"y": x * x}, {"x": (0, 1)}, 6, **options)
    assert np.allclose(runs.outputs.values.ravel(), runs.inputs.x**2)
