"""`tp.sample` and `tp.validate` against stock `pm.Metropolis` steps, side by side on one core."""

import logging
import time
import warnings

import numpy as np
import pymc as pm

import thermal_pymc as tp
from tests.quadrature import rise_per_flux
from tests.studies import slab_study

RUN = {"draws": 50_000, "tune": 1000, "chains": 1, "cores": 1, "progressbar": False}


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def ours():
    tp.sample(tp.network(slab_study()), **RUN)


def stock(mode):
    with tp.network(slab_study()) as model:
        steps = [pm.Metropolis([rv], compile_kwargs={"mode": mode}) for rv in model.free_RVs]
        pm.sample(step=steps, compute_convergence_checks=False, **RUN)


def main():
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    print("PyMC", pm.__version__)
    tp.network(slab_study()), tp.sample
    first = seconds(ours)
    warm = np.median([seconds(ours) for _ in range(5)])
    modes = {mode: min(seconds(stock, mode) for _ in range(2)) for mode in ("NUMBA", "CVM")}
    peer = min(modes.values())
    print("stock steps:", ", ".join(f"{mode} {took:.1f} s" for mode, took in modes.items()))
    for label, took in (("warm", warm), ("first call in the process", first)):
        print(f"tp.sample, {label}: {took:.2f} s ({peer / took:.0f}x)")

    times = np.linspace(10, 1000, 100)
    for label, k in (("typical", 0.06), ("4 sd from nominal", 0.03)):
        readings = 25 + 965 * rise_per_flux(k, 4.1e5, 0.0254, 0, times)
        took = seconds(tp.validate, slab_study(list(readings.round(1)), time=list(times)))
        print(f"tp.validate, 100 readings, {label}: {took:.1f} s ({100 * peer / took:.0f}x)")


if __name__ == "__main__":
    main()
