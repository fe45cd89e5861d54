"""ASME V&V 20's terms, against arithmetic and closed forms. All readings are synthetic."""

# ruff: noqa: SIM300 (it takes the columns S and E for constants)

import base64
import json
import re
from math import hypot, pi, sqrt

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import thermal_pymc as tp
from tests.quadrature import rise_per_flux
from tests.studies import normal
from tests.workflow.test_simulators import write_study
from thermal_pymc.questions.comparison import comparison_of, vv20
from thermal_pymc.questions.inquiry import Inquiry
from thermal_pymc.report.folder import plain, to_json
from thermal_pymc.report.sections.vv20 import fragment
from thermal_pymc.report.vv20 import plot_vv20
from thermal_pymc.study.meshing import whole_case

# After 100 s this slab is still semi-infinite, and its face has risen by 2 q √(t / (π k ρC)).
KNOWN = {"initial": 25, "q": 1000, "k": 0.1, "rho_c": 4e5, "thickness": 0.1}
PER_FLUX = 2 * sqrt(100 / (pi * 0.1 * 4e5))


def experiment(time=(100,), reading=83.0, name="first", sensor=None, **keys):
    data = pd.DataFrame({"time": np.asarray(time, float), "face": reading})
    sensors = {"face": sensor or {"depth": 0}}
    return {"name": name, "data": data, "sensors": sensors, "error": {"sigma": 0.3}} | keys


def slab(inputs, *experiments, model=None, **keys):
    return tp.Study(
        model=model or {"kind": "slab"},
        inputs=KNOWN | inputs,
        experiments=list(experiments) or [experiment()],
        **keys,
    )


def rows_of(study):
    return vv20(study, random_seed=0).readings


def wall(**faces):
    layer = {"thickness": "thickness", "k": "k", "rho_c": "rho_c"}
    return {"kind": "wall", "layers": [layer], "front": {"flux": "q"}} | faces


def test_the_terms_match_a_case_worked_by_hand():
    test = experiment(
        measured={"q": {"value": 975, "sigma": 30}},
        error={"sigma": 0.3, "bias": 1.1, "gain": "1%"},
    )
    result = vv20(slab({"q": normal(1000, 40), "k": normal(0.1, 0.002)}, test), random_seed=0)
    [row], [trace] = result.readings.itertuples(), result.traces.itertuples()

    # The flux, given its measurement: mean 1000 − 25 × 40² / 50² = 984, and sd 40 × 30 / 50 = 24.
    assert result.inputs.set_index("input").nominal["q"] == pytest.approx(984, abs=1e-3)
    # The rise is 2 × 984 × √(100 / (π × 0.1 × 4e5)) = 55.516.
    assert row.S == pytest.approx(25 + 55.516, abs=1e-3)
    assert row.E == pytest.approx(80.516 - 83.0, abs=1e-3)
    assert row.u_num == 0
    # It goes as q / √k, so 24 / 984 of it is from q and half of 2 % from k:
    # √(1.354² + 0.555²) = 1.463.
    assert row.u_input == pytest.approx(1.463, abs=0.005)
    # Noise, bias, and the gain on a measured rise of 58: √(0.3² + 1.1² / 3 + 0.58² / 3) = 0.778.
    assert row.u_D == pytest.approx(0.7781, abs=1e-4)
    # √(0² + 1.463² + 0.778²) = 1.657, and 2.484 / 1.657 = 1.50.
    assert row.u_val == pytest.approx(1.657, abs=0.005)
    assert trace.worst_ratio == pytest.approx(1.50, abs=0.005)
    assert (trace.worst_time, trace.within_2u_val, trace.joint) == (100, 1, False)
    assert row.u_val**2 == pytest.approx(row.u_num**2 + row.u_input**2 + row.u_D**2)
    assert 0 < row.u_input_mcse < 0.005


def test_the_prediction_does_not_see_the_readings():
    near, far = (
        rows_of(slab({"q": normal(1000, 40)}, experiment(reading=reading))) for reading in (81, 120)
    )
    assert near[["S", "u_input"]].equals(far[["S", "u_input"]])
    assert far.E[0] == pytest.approx(25 + 1000 * PER_FLUX - 120)


def test_a_shared_input_takes_every_measurement_and_an_own_one_only_its_specimens():
    measured = {"q": {"value": 975, "sigma": 30}}
    tests = [experiment(name="a", measured=measured), experiment(name="b")]
    own = rows_of(slab({"q": normal(1000, 40) | {"per_experiment": True}}, *tests))
    np.testing.assert_allclose((own.S - 25) / PER_FLUX, [984, 1000], atol=0.01)
    np.testing.assert_allclose(own.u_input / PER_FLUX, [24, 40], rtol=0.005)

    shared = rows_of(slab({"q": normal(1000, 40)}, *tests))
    np.testing.assert_allclose((shared.S - 25) / PER_FLUX, 984, atol=0.01)

    twice = rows_of(
        slab({"q": normal(1000, 40)}, tests[0], experiment(name="c", reading=82, measured=measured))
    )
    variance = 1 / (1 / 40**2 + 2 / 30**2)
    predicted = 25 + PER_FLUX * variance * (1000 / 40**2 + 2 * 975 / 30**2)
    assert (abs(twice.S - predicted) < 4 * twice.S_mcse).all() and twice.S_mcse.max() < 0.03
    np.testing.assert_allclose(twice.u_input, PER_FLUX * sqrt(variance), rtol=0.05)


def test_a_population_counts_its_scatter_and_the_doubt_about_its_mean():
    flux = {"dist": "Normal", "mu": normal(1000, 40), "sigma": 30, "per_experiment": True}
    assert rows_of(slab({"q": flux})).u_input[0] == pytest.approx(50 * PER_FLUX, rel=0.005)

    # One specimen is measured almost exactly at 975, which leaves the mean at 984 ± 24.
    measured = experiment(name="a", measured={"q": {"value": 975, "sigma": 0.5}})
    rows = rows_of(slab({"q": flux}, measured, experiment(name="b", reading=82)))
    np.testing.assert_allclose((rows.S - 25) / PER_FLUX, [975, 984], atol=1.5)
    np.testing.assert_allclose(rows.u_input / PER_FLUX, [0.5, hypot(24, 30)], rtol=0.05)


def test_material_tests_move_the_prediction_and_narrow_it():
    k = {"dist": "Normal", "mu": normal(0.09, 0.02), "sigma": 0.002, "per_experiment": True}
    values = [0.098, 0.101, 0.099, 0.102]
    tests = {"data": pd.DataFrame({"temperature": 25, "k": values}), "columns": {"k": "k"}}
    [row] = rows_of(slab({"k": k, "q": normal(1000, 10)}, materials=[tests])).itertuples()
    of_mean = 1 / (1 / 0.02**2 + 4 / 0.002**2)
    mean = of_mean * (0.09 / 0.02**2 + sum(values) / 0.002**2)
    rise = 1000 * PER_FLUX * sqrt(0.1 / mean)
    assert abs(row.S - 25 - rise) < 4 * row.S_mcse < 0.05
    of_k = sqrt(of_mean + 0.002**2) / mean / 2
    assert row.u_input == pytest.approx(rise * hypot(of_k, 0.01), rel=0.02)


def test_correlated_properties_are_propagated_together():
    own = {"per_experiment": True}
    inputs = {"k": normal(0.1, 0.002) | own, "rho_c": normal(4e5, 8e3) | own}
    correlations = [{"inputs": ["k", "rho_c"], "correlation": 0.8}]
    # Each gives 1 % of the rise, with the same sign.
    [row] = rows_of(slab(inputs, correlations=correlations)).itertuples()
    assert row.u_input == pytest.approx(10 * PER_FLUX * sqrt(2 + 2 * 0.8), rel=0.01)

    # A k that is measured 2 % high puts ρC 1.6 % high, and leaves 0.6 of its scatter.
    measured = experiment(measured={"k": {"value": 0.102, "sigma": 1e-5}})
    [row] = rows_of(slab(inputs, measured, correlations=correlations)).itertuples()
    rise = 1000 * PER_FLUX / sqrt(1.02 * 1.016)
    assert row.S == pytest.approx(25 + rise, abs=0.03)
    assert row.u_input == pytest.approx(rise * 0.6 * 0.01 / 1.016, rel=0.05)


def test_a_sensors_depth_start_and_lag_belong_to_the_measurement():
    # Late on, a thin slab warms by q / (ρC L) = 0.25 K/s, with the slope q (1 − x/L) / k in depth.
    sensor = {"depth": normal(0.005, 1e-4), "lag": normal(8, 1)}
    test = experiment([2000], 520.0, sensor=sensor, start=normal(0, 2))
    [row] = rows_of(slab({"thickness": 0.01}, test)).itertuples()
    assert row.S == pytest.approx(25 + 0.25 * (2000 - 8) - 100 / 24, abs=0.01)
    assert row.u_input == 0
    assert row.u_D == pytest.approx(hypot(0.3, 5000 * 1e-4, 0.25 * 1, 0.25 * 2), rel=0.005)


def test_shares_floors_columns_and_priors_of_the_noise_are_standard_uncertainties():
    def u_d(test):
        return rows_of(slab({}, test)).u_D.tolist()

    shares = {"sigma": "0.5%", "floor": 0.1, "bias": "3%"}
    assert u_d(experiment(error=shares)) == pytest.approx([hypot(0.29, 0.1, 1.74 / sqrt(3))])
    learnt = {"sigma": {"dist": "Uniform", "lower": 0.3, "upper": 0.6}}
    assert u_d(experiment(error=learnt)) == pytest.approx([sqrt(0.21)], rel=1e-4)
    by_column = experiment([100, 101], [81.5, 81.6], error={"sigma": {"column": "sd"}})
    by_column["data"]["sd"] = [0.2, 0.7]
    assert u_d(by_column) == pytest.approx([0.2, 0.7])
    with pytest.raises(tp.InputError, match="needs the sensor's `error`"):
        u_d({key: value for key, value in experiment().items() if key != "error"})


def test_an_input_of_both_the_model_and_the_sensor_is_propagated_jointly():
    # At steady state T(x) = 25 + q / h + q (L − x) / k. The thickness L and the depth x each move
    # it by q / k × 0.1 mm = 1 K, but a sensor on the back face reads 45 whatever L is.
    model = wall(back={"convection": {"h": 50, "ambient": 25}})
    test = experiment([20_000], 45.0, sensor={"depth": "thickness"})
    result = vv20(slab({"thickness": normal(0.01, 1e-4)}, test, model=model), random_seed=0)
    [row] = result.readings.itertuples()
    assert row.S == pytest.approx(45, abs=0.02)
    assert row.u_input == pytest.approx(1.0, rel=0.02)
    assert row.u_D == pytest.approx(hypot(1.0, 0.3), rel=0.02)
    assert row.u_val == pytest.approx(0.3, rel=0.01)
    assert result.traces.joint[0] and any("jointly" in note for note in result.notes)


def test_the_numerical_term_follows_the_solvers_true_error():
    times = np.linspace(100, 1000, 10)
    exact = 25 + 1000 * rise_per_flux(0.1, 4e5, 0.02, 0, times)
    model = wall(tolerance="1%")
    prepared = tp.prepare(slab({"thickness": 0.02}, experiment(times, exact), model=model))
    rows = rows_of(prepared)
    # The readings are exact, so E is the solver's error, and u_num should be 3 / 2 of that.
    assert rows.E.abs().max() > 0.01
    excess, allowed = rows.u_num - 1.5 * rows.E.abs(), 0.3 * rows.E.abs().max()
    assert (excess > -allowed).all()
    # Where the error changes sign on the finer mesh it is not yet of second order, and Richardson's
    # estimate must overstate it.
    case = whole_case(prepared.study.experiments[0])
    [finer] = tp.forward_model(prepared).reference.evaluate(case.inputs, case.place, times)
    keeps_sign = (finer - exact) * rows.E > 0
    assert keeps_sign.sum() >= 8 and (excess[keeps_sign] < allowed).all()
    np.testing.assert_allclose(rows.u_val, np.hypot(rows.u_num, 0.3))


def test_the_numerical_term_and_the_reported_solver_error_are_one_estimate():
    # Under a pulse, the solver is checked against more than its own mesh halved.
    pulse = {"times": [0, 140, 141, 142, 300], "values": [0, 0, 20, 0, 0], "scale": "q"}
    model, times = wall(front={"flux": pulse}, tolerance="3%"), np.array([143.0, 150, 200, 300])
    prepared = tp.prepare(slab({"thickness": 0.02}, experiment(times), model=model))
    case = whole_case(prepared.study.experiments[0])
    error = tp.forward_model(prepared).discretisation_error(case)
    assert error > 0.01 and rows_of(prepared).u_num.max() == pytest.approx(1.5 * error)


def own_function(folder, body, data, **model):
    (folder / "own.py").write_text(f"import numpy as np\ndef f(a):\n    {body}\n")
    return tp.Study(
        folder,
        model={"kind": "python", "function": "own.py:f", "surrogate": "none"} | model,
        inputs={"a": {"dist": "Uniform", "lower": 1, "upper": 3}},
        experiments=[{"data": pd.DataFrame(data), "sensors": {"T": {}}, "error": {"sigma": 0.1}}],
    )


def test_a_function_along_a_position_counts_its_interpolation_and_no_more(tmp_path):
    data = {"position": [1.0, 1.5], "T": [2.0, 4.5]}
    study = own_function(tmp_path, "return a * np.arange(5.0) ** 2", data, positions=[*range(5)])
    result = comparison_of(inquiry := Inquiry.of(study, 0))
    # At 1.5 the chord of 2x² is 5, which is 0.5 too high.
    assert result.readings.S.tolist() == pytest.approx([2, 5])
    assert result.readings.u_num.tolist() == pytest.approx([0, 0.75])
    np.testing.assert_allclose(result.readings.u_input, np.array([1, 2.5]) / sqrt(3), rtol=0.005)
    assert any("unknown, and is not counted" in note for note in result.notes)
    assert plot_vv20(result, ax=Figure().subplots()).get_xlabel() == "Position (m)"
    assert result.traces.worst_position[0] == 1.5
    assert "<th>At position (m)</th>" in fragment(result, inquiry)


def test_failed_solves_are_counted_and_said(tmp_path):
    data = {"time": [1.0, 2.0], "T": [2.0, 4.0]}
    body = "return a * np.arange(3.0) if a < 2.5 else 1 / 0"
    with pytest.warns(RuntimeWarning, match="failed on .* draws"):
        result = vv20(own_function(tmp_path, body, data, times=[0, 1, 2]), random_seed=0)
    assert result.traces.failed_draws[0] == result.draws / 4
    assert result.readings.u_input[0] == pytest.approx(1.5 / sqrt(12), rel=0.01)
    assert "may be too small" in repr(result)


def test_a_model_that_fails_at_its_nominal_inputs_gives_no_ratio(tmp_path):
    data = {"time": [1.0, 2.0], "T": [2.0, 4.0]}
    body = "return a * np.arange(3.0) if abs(a - 2) > 1e-6 else 1 / 0"
    inquiry = Inquiry.of(own_function(tmp_path, body, data, times=[0, 1, 2]), 0)
    with pytest.warns(RuntimeWarning, match="fails at the nominal inputs"):
        result = comparison_of(inquiry)
    assert result.traces[["worst_ratio", "within_2u_val"]].isna().all(axis=None)
    assert "have no E" in fragment(result, inquiry)


def test_a_table_of_runs_counts_its_surrogates_error(tmp_path):
    path = write_study(tmp_path, "runs")
    path.write_text(path.read_text().replace("sensors.probe", "error.sigma = 0.3\nsensors.probe"))
    rows = rows_of(tp.load_study(path))
    start, time = np.repeat([100, 200], 20), rows.time.to_numpy()
    assert rows.u_num.between(1e-6, 0.3).all()
    assert (abs(rows.S - start * np.exp(-0.025 * time)) < 4 * rows.u_num).all()
    exact = (start * np.exp(-np.linspace(0.01, 0.04, 10_001)[:, None] * time)).std(0)
    np.testing.assert_allclose(rows.u_input, exact, rtol=0.01)


def test_thinning_keeps_a_brief_misfit_and_the_share_of_a_cycled_one():
    times = np.linspace(0.001, 100, 100_000)
    rise = 1000 * PER_FLUX * np.sqrt(times / 100)
    u_val = np.hypot(0.3, 0.01 * rise)
    # One reading in five is 3 u_val out, and a few early ones are worse, though by fewer degrees.
    errors = 3 * u_val * (np.arange(len(times)) % 5 == 2)
    errors[1234:1237] = np.array([4, 5, 4]) * u_val[1234]
    study = slab({"q": normal(1000, 10)}, experiment(times, 25 + rise - errors))
    result = vv20(study, random_seed=0)
    [trace] = result.traces.itertuples()
    assert len(result.readings) <= 20_000
    assert result.readings.stands_for.sum() == trace.readings == 100_000
    assert trace.worst_time == pytest.approx(times[1235])
    assert trace.worst_ratio == pytest.approx(5, rel=0.01)
    assert trace.within_2u_val == pytest.approx(0.8, abs=0.01)
    assert trace.rms_E == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert abs(trace.rms_u_val - np.sqrt(np.mean(u_val**2))) < 4 * trace.rms_u_val_mcse


def test_the_figure_and_the_page_show_the_terms_and_keep_names_as_text():
    data = pd.DataFrame({"time": [50.0, 100.0], "$x_1$": [65.0, 81.0], "<b>": [60.0, 70.0]})
    test = experiment(name="<i>", data=data, sensors={"$x_1$": {"depth": 0}, "<b>": {"depth": 0}})
    inquiry = Inquiry.of(slab({"q": normal(1000, 40)}, test), 0)
    result = comparison_of(inquiry)

    ax = plot_vv20(result, experiment=0, sensor="$x_1$", ax=Figure().subplots())
    rows = result.readings[result.readings.sensor == "$x_1$"]
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    for term in ("E", "u_num", "u_input", "u_D"):
        np.testing.assert_array_equal(lines[term], rows[term])
    tops = [band.get_paths()[0].vertices[:, 1].max() for band in ax.collections]
    assert tops == pytest.approx([2 * rows.u_val.max(), rows.u_val.max()])
    assert plot_vv20(result, ax=Figure().subplots()).get_title() == "<i>: <b>"
    with pytest.raises(tp.InputError, match="there is no sensor 'x_1'"):
        plot_vv20(result, sensor="x_1")

    page = fragment(result, inquiry)
    for text in (page, result._repr_html_()):
        assert "&lt;b&gt;" in text and "<b>" not in text and "<i>" not in text
    # The last row of "<b>" has S = 25 + 56.42, D = 70 and u_input = 4 % of 56.42.
    assert re.search(r"<td>81.42</td><td>70</td><td>11.42</td><td>0</td><td>2.2[56]", page)
    [figure] = re.findall(r'base64,([^"]*)', page)
    assert "&lt;i&gt;: $x_1$" in base64.b64decode(figure).decode()
    saved = json.loads(to_json(plain(result.summary())))
    assert [trace["within_2u_val"] for trace in saved["traces"]] == [1, 0]
