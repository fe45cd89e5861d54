import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import thermal_pymc as tp
from tests.simulator import table_of_runs
from tests.studies import outside_file
from thermal_pymc.tensors.graphs import NumpyFunction


@pytest.mark.parametrize(("kind", "most"), [("gp", 0.02), ("pce", 0.05), ("svr", 0.1), ("nn", 0.1)])
def test_each_kind_predicts_knows_its_error_and_survives_saving(kind, most, tmp_path):
    surrogate = tp.fit_surrogate(*table_of_runs(160), kind=kind, components=4)
    inputs, truth = table_of_runs(200, seed=1)
    predicted = surrogate.predict(inputs)
    errors = predicted["mean"] - truth
    rms = float(np.sqrt((errors**2).mean()))
    assert rms < most * truth.std("run").mean()
    assert surrogate.check["rms_error"] == pytest.approx(rms, rel=0.35)
    assert 0.85 < (abs(errors) < 1.645 * predicted.sd).mean() < 0.97
    surrogate.save(tmp_path / "saved.nc")
    assert tp.load_surrogate(tmp_path / "saved.nc").predict(inputs).equals(predicted)

    heat = pt.dscalar()
    total = sum(graph.sum() for graph in surrogate.graph(**dict(inputs.iloc[0]) | {"heat": heat}))
    function = NumpyFunction([heat], [total, pt.grad(total, heat)])
    (low, _), (_, slope), (high, _) = (function(np.array(x)) for x in (99.9, 100.0, 100.1))
    assert slope == pytest.approx((high - low) / 0.2, rel=1e-4)


def test_the_process_is_scikit_learns_at_the_same_settings():
    rng = np.random.default_rng(0)
    x, new = rng.random((150, 3)), rng.random((20, 3))
    y = np.abs(x[:, 0] - 0.4) + x[:, 1] ** 2 + rng.normal(0, 0.01, 150)
    surrogate = tp.fit_surrogate(x, y)
    *rates, nugget = np.exp(surrogate.fitted["logs"][0])
    nu = 2.5 if surrogate.fitted["is_matern"][0] else np.inf
    kernel = kernels.Matern(np.array(rates) ** -0.5, nu=nu)
    peer = GaussianProcessRegressor(kernel, alpha=nugget, optimizer=None, normalize_y=True)
    expected = peer.fit(surrogate.scaled(x, np), y).predict(surrogate.scaled(new, np))
    assert surrogate.predict(new)["mean"].values[:, 0] == pytest.approx(expected, abs=1e-5)


def test_sobol_indices_of_ishigamis_function():
    x = tp.make_design(dict.fromkeys("abc", (-np.pi, np.pi)), 300)
    y = np.sin(x.a) * (1 + 0.1 * x.c**4) + 7 * np.sin(x.b) ** 2
    table = tp.sobol_indices(tp.fit_surrogate(x, y))
    assert table["first"].tolist() == pytest.approx([0.3139, 0.4424, 0], abs=0.02)
    assert table["total"].tolist() == pytest.approx([0.5576, 0.4424, 0.2437], abs=0.02)


def test_noise_is_not_taken_for_components():
    rng = np.random.default_rng(0)
    x, t = rng.random((150, 2)), np.linspace(0, 1, 50)
    y = x[:, :1] * t + x[:, 1:] * np.sin(6 * t) + rng.normal(0, 0.03, (150, 50))
    assert tp.fit_surrogate(x, y).components == 2


def test_awkward_runs_are_named():
    inputs, outputs = table_of_runs(40)
    with pytest.raises(tp.InputError, match="40 runs of inputs but 39 of outputs"):
        tp.fit_surrogate(inputs, outputs[1:])
    outputs[4, 0, 3] = np.nan
    with pytest.warns(UserWarning) as said:
        surrogate = tp.fit_surrogate(inputs.assign(spare=2.0), outputs, components=2)
    assert [str(w.message).split(": ")[1] for w in said] == ["5", "spare"]
    with pytest.raises(tp.InputError, match="every run has spare = 2"):
        surrogate.predict(inputs)


def test_dakotas_files_load():
    inputs, outputs = tp.read_runs(
        outside_file("data", "dakota", "existing_data.dat"), ["Ishigami"]
    )
    expected = np.sin(inputs.x) * (1 + 0.1 * inputs.z**4) + 7 * np.sin(inputs.y) ** 2
    assert outputs.Ishigami.tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    file = outside_file("data", "dakota", "dakota_tabular.dat")
    assert list(tp.read_runs(file, ["mass", "stress", "displacement"]).inputs) == list("wtLpEXY")


@pytest.mark.parametrize("suffix", ["csv", "npz", "nc"])
def test_run_tables_in_each_format(tmp_path, suffix):
    inputs, outputs = table_of_runs(12)
    near, path = outputs.sel(sensor="near", drop=True), tmp_path / f"runs.{suffix}"
    if suffix == "csv":
        traces = pd.DataFrame(near.values, columns=[f"T_{t:g}" for t in near.time.values])
        inputs.join(traces).to_csv(path, index=False)
    elif suffix == "npz":
        np.savez(path, T=near.values, time=near.time.values, **inputs)
    else:
        near.to_dataset(name="T").assign({k: ("run", v) for k, v in inputs.items()}).to_netcdf(path)
    runs = tp.read_runs(path, ["T"])
    assert np.allclose(runs.inputs[inputs.columns], inputs)
    assert np.allclose(np.ravel(runs.outputs), np.ravel(near))


def test_a_run_tables_case_order_and_remarks_do_not_matter(tmp_path):
    (path := tmp_path / "runs.csv").write_text("t 10,Remarks,rate,t 2.5\n3,ok,1,2\n6,,4,5\n")
    with pytest.warns(UserWarning, match="left out: Remarks"):
        inputs, outputs = tp.read_runs(path, ["T"])
    assert inputs.join(outputs).iloc[0].to_dict() == {"rate": 1, "T_2.5": 2, "T_10": 3}
    path.write_text("rate,a,b\nabout 1,2,3\n4,5,6\n")
    with pytest.raises(tp.InputError, match="line 2: 'about 1'"):
        tp.read_runs(path, ["a"])


def test_copper_is_predicted_within_its_bands():
    folder = outside_file("data", "copper-flyer")
    files = "Cu-Cu_Thomas.design.ptw.1000.txt", "sims_velocity_resampled.csv"
    inputs, outputs = tp.read_runs(*(folder / name for name in files))
    predicted = tp.fit_surrogate(inputs[:800], outputs[:800]).predict(inputs[800:])
    errors = predicted["mean"].values - outputs[800:].to_numpy()
    assert np.sqrt(np.mean(errors**2)) < 11.5
    assert 0.85 < np.mean(abs(errors) <= 1.645 * predicted.sd.values) < 0.96
