import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from distributed import Client, LocalCluster
from pytensor.compile.ops import wrap_py

import thermal_pymc as tp
from thermal_pymc.inference.population.workers import _pickled
from thermal_pymc.networks.gaussian import mixed_normal

OPTIONS = {"draws": 600, "chains": 2, "population": 128, "random_seed": 3, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::thermal_pymc.ConvergenceWarning")


def slow_model(seen=1.0, pause=0.0):
    """Its function is local, like one from a notebook cell, so it cannot be pickled by name."""

    @wrap_py([pt.dvector], [pt.dscalar])
    def simulator(x):
        if pause:
            time.sleep(pause)
        return np.asarray(x[0] + x[1] ** 2)

    with pm.Model() as model:
        pm.Normal("y", simulator(pm.Normal("x", shape=2)), 0.5, observed=seen)
    return model


@pytest.fixture(scope="module")
def alone():
    return tp.sample(slow_model(), "iisga", cores=1, **OPTIONS)


def assert_same(result, expected):
    np.testing.assert_array_equal(result.posterior["x"], expected.posterior["x"])
    assert result.posterior.attrs["log_evidence"] == expected.posterior.attrs["log_evidence"]


def test_local_processes_give_the_same_result(alone):
    result = tp.sample(slow_model(pause=1e-3), "iisga", cores=2, predictive=False, **OPTIONS)
    assert result.posterior.attrs["worker_processes"] == 2
    assert_same(result, alone)


def test_a_kernel_is_sent_by_name_so_that_workers_find_it_compiled():
    sent = _pickled(mixed_normal)
    assert pickle.loads(sent) is mixed_normal and b"numba" not in sent


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_result(alone):
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        killed = threading.Event()

        def kill_once_busy():
            deadline = time.monotonic() + 120
            while cluster.scheduler.n_tasks < 60 and time.monotonic() < deadline:
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL)
            killed.set()

        threading.Thread(target=kill_once_busy, daemon=True).start()
        result = tp.sample(slow_model(), "iisga", client=client, **OPTIONS)
        assert killed.is_set()
    assert result.posterior.attrs["worker_processes"] >= 2
    assert_same(result, alone)


def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(alone, tmp_path):
    script = (
        "from tests.inference.test_workers import *\n"
        f"tp.sample(slow_model(pause=1e-3), 'iisga', cores=1, **OPTIONS, "
        f"checkpoint={str(tmp_path)!r})"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) as process:
        while len(list(tmp_path.glob("*.npz"))) < 8 and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    saved = len(list(tmp_path.glob("*.npz")))
    unseeded = OPTIONS | {"random_seed": None}
    result = tp.sample(slow_model(), "iisga", cores=1, checkpoint=tmp_path, **unseeded)
    assert 8 <= result.posterior.attrs["resumed_steps"] == saved < len(list(tmp_path.glob("*.npz")))
    assert_same(result, alone)

    with pytest.raises(tp.InputError, match="different model or data"):
        tp.sample(slow_model(seen=1.001), "iisga", checkpoint=tmp_path, **OPTIONS)
    with pytest.raises(tp.InputError, match="different settings"):
        tp.sample(slow_model(), "iisga", checkpoint=tmp_path, **OPTIONS | {"draws": 700})
    with pytest.raises(tp.InputError, match="not a checkpoint"):
        tp.sample(slow_model(), "iisga", checkpoint=tmp_path.parent, **OPTIONS)
