from pathlib import Path

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import thermal_pymc as tp
from tests.simulator import table_of_runs
from tests.studies import outside_file
from thermal_pymc.models.surrogates.folds import Folds
from thermal_pymc.models.surrogates.gaussian_process import GaussianProcess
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


TIMES = np.linspace(5, 100, 20)
WIDE = {"rate": (0.01, 0.04), "start": (90, 210)}


def cooling(x):
    return x[:, 1:] * np.exp(-x[:, :1] * TIMES)


def rippled(x):
    """Too fine for twenty runs to resolve, so an honest surrogate of them claims a large error."""
    return cooling(x) + 8 * np.sin(300 * x[:, :1] + x[:, 1:] / 12) * TIMES / 100


def uniform(rng, count, box=WIDE):
    return rng.uniform(*np.transpose(list(box.values())), (count, len(box)))


def rounded(values, digits):
    return np.vectorize(lambda value: float(f"{value:.{digits}g}"))(values)


def fit(x, y, kind="gp", **options):
    return tp.fit_surrogate(x, y, kind, progressbar=False, **options)


def coverage_and_rms(surrogate, x, truth):
    """The share of fresh runs within their 90 % bands, and the RMS error."""
    mean, sd = surrogate.moments(x)
    return np.mean(abs(truth - mean) < 1.645 * sd), np.sqrt(np.mean((truth - mean) ** 2))


# From the inputs of some runs, the inputs of their copies as written and as they were run.
COPIES = {
    "exact": lambda x: [np.tile(x, (7, 1))] * 2,
    "of some runs": lambda x: [np.tile(x[:5], (9, 1))] * 2,
    "rounded": lambda x: [rounded(x, 4), x],
    "finite differences": lambda x: [np.vstack([x * [1 + 1e-6, 1], x * [1, 1 + 1e-4]])] * 2,
}


@pytest.mark.parametrize(
    ("kind", "runs", "copies"),
    [("gp", runs, copies) for runs in (20, 150) for copies in COPIES]
    + [(kind, 20, "finite differences") for kind in ("pce", "svr", "nn")],
)
def test_copies_of_runs_change_nothing(kind, runs, copies):
    rng = np.random.default_rng(0)
    x, new = uniform(rng, runs), uniform(rng, 50)
    written, run = COPIES[copies](x)
    outputs = np.vstack([rippled(x), rounded(rippled(run), 6)])
    copied = fit(np.vstack([x, written]), outputs, kind, components=2)
    plain = fit(x, rippled(x), kind, components=2)
    assert copied.check == pytest.approx(plain.check)
    assert copied.check["scatter"] == 0
    assert np.allclose(copied.moments(new), plain.moments(new))


def test_a_rounded_constant_does_not_hide_copies():
    x = uniform(np.random.default_rng(0), 20)
    table = np.c_[x, np.full(20, np.pi), np.full(20, np.e)]
    with pytest.warns(UserWarning, match="held fixed: x2, x3"):
        copied = fit(np.vstack([table, rounded(table, 6)]), np.tile(rippled(x), (2, 1)))
    assert copied.check == pytest.approx(fit(x, rippled(x)).check)


@pytest.mark.parametrize(
    ("kind", "twins"), [("gp", 3), ("gp", 16), ("pce", 3), ("svr", 3), ("nn", 3)]
)
def test_close_neighbours_do_not_flatter_the_error(kind, twins):
    """Steps of 0.5 % are too long for copies. A leak would claim a small fraction of the error."""
    rng = np.random.default_rng(0)
    x = np.repeat(uniform(rng, 20), twins, axis=0) * rng.uniform(0.995, 1.005, (20 * twins, 2))
    surrogate, new = fit(x, rippled(x), kind, components=3), uniform(rng, 400)
    coverage, rms = coverage_and_rms(surrogate, new, rippled(new))
    assert surrogate.check["rms_error"] > rms / 2
    assert coverage > 0.75


def test_runs_that_differ_in_an_idle_input_are_held_out_together():
    rng = np.random.default_rng(0)
    x, new = np.tile(uniform(rng, 20), (4, 1)), uniform(rng, 400)
    surrogate = fit(np.c_[x, np.arange(80)], rippled(x))
    coverage, rms = coverage_and_rms(surrogate, np.c_[new, rng.uniform(0, 79, 400)], rippled(new))
    assert surrogate.check["rms_error"] > rms / 2
    assert coverage > 0.75


def test_replicates_do_not_flatter_the_truncation():
    """Ten random traces of 20 values span half of the space, however often each is repeated."""
    rng = np.random.default_rng(0)
    x, y = np.repeat(uniform(rng, 10), 4, axis=0), np.repeat(rng.normal(size=(10, 20)), 4, axis=0)
    surrogate = fit(x, rng.normal(y, 0.01), components=9)
    assert surrogate.arrays["reconstruction_curve"][-1] == pytest.approx(np.sqrt(11 / 20), abs=0.15)


def test_leaving_groups_out_in_closed_form_is_the_same_as_refitting():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (280, 2))
    z, groups = rng.normal(np.sin(3 * x[:, 0]) * x[:, 1], 0.1), np.arange(280) % 140
    result = GaussianProcess(x, Folds(groups)).fit(z)
    *rates, nugget = np.exp(result.arrays["logs"])
    nu = 2.5 if result.arrays["is_matern"] else np.inf
    kernel = kernels.Matern(np.array(rates) ** -0.5, nu=nu) + kernels.WhiteKernel(nugget)
    held = groups == 7
    peer = GaussianProcessRegressor(kernel, optimizer=None).fit(x[~held], z[~held])
    mean, sd = peer.predict(x[held], return_std=True)
    assert result.errors[held] == pytest.approx(z[held] - mean, abs=1e-5)
    assert result.variances[held] == pytest.approx(result.arrays["amplitude"] * sd**2, rel=1e-4)


def test_too_few_different_runs_are_refused():
    rng = np.random.default_rng(0)
    x = np.repeat(uniform(rng, 4), 10, axis=0)
    for outputs in (cooling(x), rng.normal(cooling(x))):
        with pytest.raises(tp.InputError, match="only 4 different sets of inputs"):
            fit(x, outputs)


@pytest.mark.parametrize("shape", ["white", "smooth"])
@pytest.mark.parametrize(
    ("kind", "sites", "replicates"),
    [("gp", 64, 1), ("gp", 160, 1), ("gp", 24, 4), ("gp", 140, 2)]
    + [(kind, 40, 3) for kind in ("pce", "svr", "nn")],
)
def test_a_stochastic_simulators_scatter_is_learnt(kind, sites, replicates, shape):
    rng, scatter = np.random.default_rng(0), 3.0
    smooth = np.exp(-0.5 * (np.subtract.outer(TIMES, TIMES) / 30) ** 2)
    covariance = scatter**2 * {"white": np.eye(20), "smooth": smooth}[shape]

    def simulate(x):
        return cooling(x) + rng.multivariate_normal(np.zeros(20), covariance, len(x))

    x = np.repeat(tp.make_design(WIDE, sites).to_numpy(), replicates, axis=0)
    surrogate, new = fit(x, simulate(x), kind), uniform(rng, 1000)
    coverage, rms = coverage_and_rms(surrogate, new, simulate(new))
    assert 0.83 < coverage < 0.97
    assert surrogate.check["scatter"] == pytest.approx(scatter * (replicates > 1), rel=0.2)
    # A mean that went through the runs would be about one scatter from the true mean.
    assert coverage_and_rms(surrogate, new, cooling(new))[1] < 0.7 * scatter

    # A likelihood builds the error from the latent variances and the truncation's examples.
    _, variances, factors = surrogate.latent_values(new)
    sd = np.sqrt(variances)
    latent = surrogate.arrays["error_correlation"] * (sd.T @ sd) / len(new)
    claimed = np.diag(surrogate.basis.T @ latent @ surrogate.basis).mean()
    claimed += factors.mean() * np.mean(surrogate.arrays["truncation_examples"] ** 2)
    assert 0.8 < np.sqrt(claimed) / rms < 1.35


def fin(x):
    """A rod's steady temperature rise, which is unbounded as its surface loss goes to zero."""
    flux, decay = x[:, :1], np.sqrt(1.8 * x[:, 1:])
    return flux * np.cosh(decay * np.linspace(60, 4, 15)) / (2.37 * decay * np.sinh(70 * decay))


SMALL_BOX = {"flux": (17.6, 19.2), "loss": (0.00183, 0.002)}
MIDDLE_BOX = {"flux": (8, 30), "loss": (0.0005, 0.004)}
WHOLE_PRIOR = {"flux": (0, 100), "loss": (1e-5, 0.01)}


@pytest.mark.parametrize("runs", [16, 32, 64, 128, 256])
@pytest.mark.parametrize(
    ("box", "ridge_share"),
    [(SMALL_BOX, 0), (SMALL_BOX, 0.5), (MIDDLE_BOX, 0.5), (WHOLE_PRIOR, 0)],
    ids=["small box", "small box and ridge", "middle box and ridge", "four orders of magnitude"],
)
def test_the_error_claimed_at_new_points_is_not_too_small(box, ridge_share, runs):
    """One design's errors are all related, so coverage is averaged over three designs."""
    lower, upper = np.transpose(list(box.values()))
    coverages = []
    for seed in range(3):
        rng, on_ridge = np.random.default_rng(seed), int(ridge_share * runs)
        along = rng.normal(0.5, 0.15, (on_ridge + 100, 1))
        ridge = lower + (upper - lower) * rng.normal(along, [0.01, 0.01]).clip(0, 1)
        x = np.vstack([tp.make_design(box, runs - on_ridge, seed), ridge[:on_ridge]])
        surrogate = fit(x, fin(x))
        fresh = [uniform(rng, 300, box), ridge[on_ridge:]]
        coverages.append([coverage_and_rms(surrogate, new, fin(new))[0] for new in fresh])
    anywhere, near_ridge = np.mean(coverages, axis=0)
    assert anywhere > 0.8
    assert near_ridge > 0.8 or not ridge_share


def test_a_surrogate_saved_in_format_1_predicts_the_same():
    surrogate = tp.load_surrogate(Path(__file__).parents[1] / "saved/format-1/surrogate.nc")
    mean, sd = surrogate.moments(np.array([[0.022, 150.0], [0.05, 80.0]]))
    assert mean[:, 3] == pytest.approx([96.61000307, 32.43824455], rel=1e-7)
    assert sd[:, 3] == pytest.approx([0.004505709, 10.97873], rel=1e-4)


@pytest.mark.parametrize("kind", ["gp", "pce"])
def test_outputs_that_differ_in_one_run_alone_are_fitted(kind):
    outputs = np.zeros((32, 5))
    outputs[3] = 1
    surrogate = fit(tp.make_design(WIDE, 32), outputs, kind)
    assert surrogate.check["rms_error"] == pytest.approx(np.sqrt(1 / 32), rel=0.2)
