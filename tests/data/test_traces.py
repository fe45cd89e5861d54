import numpy as np
import pandas as pd

import thermal_pymc as tp


def ramp(start, times):
    times = np.asarray(times, float)
    return pd.DataFrame({"a": 10 * (times - start), "b": times - start}, times)


def test_traces_are_aligned_then_truncated_or_padded():
    traces = [ramp(2, np.arange(0, 20, 0.5)), ramp(5.3, np.arange(12))]
    cut = tp.prepare_traces(traces, np.arange(10), align=("a", 0))
    assert cut.time.values.tolist() == list(range(6)) and np.allclose(cut.sel(sensor="b"), cut.time)
    padded = tp.prepare_traces(traces, np.arange(10), align=("a", 0), beyond="zero")
    assert np.allclose(padded[1, 1], [0, 1, 2, 3, 4, 5, 0, 0, 0, 0])


def test_gaps_and_dead_sensors_are_missing_and_not_invented():
    whole = ramp(0, np.arange(40))
    prepared = tp.prepare_traces([whole, whole.drop(index=range(10, 25)).assign(b=7.0)])
    assert prepared[0].notnull().all() and prepared[1].sel(sensor="b").isnull().all()
    assert np.flatnonzero(prepared[1, 0].isnull()).tolist() == list(range(10, 25))
