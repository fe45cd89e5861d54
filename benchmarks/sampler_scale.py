"""Three million draws on the ridge, with every default check, on two cores and on one."""

import resource
import runpy
import sys
import time

import psutil

import thermal_pymc as tp
from tests.studies import outside_file

if __name__ == "__main__":
    model = runpy.run_path(outside_file("benchmarks", "ridge.py"))["ridge"]()
    for cores in map(int, sys.argv[1:] or (2, 1)):
        start = time.perf_counter()
        result = tp.sample(model, "iisga", draws=750_000, cores=cores, random_seed=0)
        seconds = time.perf_counter() - start
        workers = sum(child.memory_info().rss for child in psutil.Process().children())
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        attrs = result.posterior.attrs
        print(
            f"{cores} cores: {seconds:.0f} s ({attrs['sampling_time']:.0f} s sampling), "
            f"least ESS {attrs['min_ess']:.0f}, peak {peak / 2**30:.2f} GiB "
            f"and {workers / 2**30:.2f} GiB in workers",
            flush=True,
        )
        del result
