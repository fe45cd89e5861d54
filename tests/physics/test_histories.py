"""The wall under ragged, pulsed and switched loads, against Duhamel's superposition."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import erfc

import thermal_pymc as tp
from tests.walls import solved, wall_keys
from thermal_pymc.inference.results.stack import from_groups
from thermal_pymc.models.interface import Case
from thermal_pymc.questions.calibration import solver_check
from thermal_pymc.questions.simulation import meshed_for

K, RHO_C, THICKNESS, TOLERANCE = 15.0, 4e6, 0.03, 1e-3
STEEL = {"thickness": THICKNESS, "k": K, "rho_c": RHO_C}
ALPHA, START = K / RHO_C, {"initial": 25.0}


def responses(depth, time):
    """The rise under a unit step of flux and under a unit ramp: images early, and modes late."""
    time = np.maximum(time, 1e-30)
    reach, fourier, x = 2 * np.sqrt(ALPHA * time), ALPHA * time / THICKNESS**2, depth / THICKNESS
    early_step = early_ramp = 0.0
    for path in (depth, 2 * THICKNESS - depth, 2 * THICKNESS + depth):
        z = np.minimum(path / reach, 30)
        first = np.exp(-z * z) / np.sqrt(np.pi) - z * erfc(z)
        third = (first - z * (erfc(z) - 2 * z * first) / 2) / 6
        early_step += reach / K * first
        early_ramp += 4 * time * reach / K * third
    late_step = fourier + 1 / 3 - x + x * x / 2
    late_ramp = fourier * (late_step - fourier / 2) - (1 / 45 - x**2 / 6 + x**3 / 6 - x**4 / 24)
    for wave in np.pi * np.arange(1, 6):
        mode = 2 / wave**2 * np.cos(wave * x) * np.exp(-(wave**2) * fourier)
        late_step, late_ramp = late_step - mode, late_ramp + mode / wave**2
    late = THICKNESS / K * np.array([late_step, late_ramp * THICKNESS**2 / ALPHA])
    return np.where(fourier < 0.08, [early_step, early_ramp], late)


def superposed(times, values, depth, at):
    """The rise under a flux that is straight between `times`, of which the first is zero."""
    times, values = np.asarray(times, float), np.asarray(values, float)
    spans, changes = np.diff(times), np.diff(values)
    jumps = np.r_[values[0], np.where(spans == 0, changes, 0)]
    kinks = np.diff(np.r_[0, changes / np.where(spans == 0, np.inf, spans), 0])
    acts = (jumps != 0) | (kinks != 0)
    step, ramp = responses(depth, np.asarray(at)[:, None] - times[acts])
    return step @ jumps[acts] + ramp @ kinks[acts]


def heated(times, values, readings, depth):
    flux = {"times": np.asarray(times).tolist(), "values": np.asarray(values).tolist()}
    return solved({"layers": [STEEL], "front": {"flux": flux}}, {}, readings, (depth,))[0]


def assert_within_tolerance(rise, exact):
    assert np.abs(rise - exact).max() < TOLERANCE * np.abs(exact).max()


def random_pulses(rng, end):
    """A steady flux, with square and triangular pulses of like effect and very unlike lengths."""
    base = rng.uniform(0, 3e4 / end**0.5)
    times, values = [0.0], [base]
    for start in end * (np.arange(4) + rng.uniform(0.1, 0.8, 4))[: rng.integers(1, 5)] / 4:
        length = end * 10 ** rng.uniform(-5, -1.5)
        height = rng.uniform(-2e5, 8e5) / length**0.5
        corners = [0, 0, 1, 1] if rng.random() < 0.5 else [0, *np.sort(rng.uniform(0.1, 0.9, 2)), 1]
        times += list(start + length * np.array(corners))
        values += [base, height, height * rng.uniform(0.5, 1), base]
    return np.array(times), np.array(values)


@pytest.mark.parametrize("seed", range(12))
def test_pulses_that_no_reading_follows_are_resolved_with_their_peaks(seed):
    rng = np.random.default_rng(seed)
    end, depth = 10 ** rng.uniform(2, 5), rng.choice([0, 0, 5e-4, 0.003])
    times, values = random_pulses(rng, end)
    wall = heated(times, values, (end,), depth)
    waits = np.geomspace(1e-7, 1, 300) * end
    at = np.r_[times, (times[:, None] + waits).ravel(), end]
    at = at[at <= end]
    exact, rise = superposed(times, values, depth, at), wall.evaluate(START, depth, at)[0] - 25
    # The tolerance is not promised within 2 % of a pulse's length after its jump, or the start.
    jumps = np.r_[0, times[1:][np.diff(times) == 0]]
    moments = 0.02 * np.r_[times[1], np.repeat(np.diff(jumps[1:])[::2], 2)]
    since = at[:, None] - jumps
    is_promised = ~((since > 0) & (since < moments)).any(1)
    assert_within_tolerance(rise[is_promised], exact[is_promised])
    on_fine_times = wall.evaluate(START, depth, wall.fine_times(depth, end)) - 25
    assert on_fine_times.max() == pytest.approx(exact.max(), abs=TOLERANCE * np.abs(exact).max())


@pytest.mark.parametrize("seed", range(3))
def test_a_ragged_record_is_followed_between_its_samples(seed):
    rng = np.random.default_rng(seed)
    times = np.r_[0, np.cumsum(rng.uniform(0.2, 1.8, 400))]
    values = np.r_[0, 2e4 + 10 ** (2 + seed) * rng.standard_normal(400)]
    values[rng.integers(50, 350)] *= 4
    at = np.r_[times, rng.uniform(0, times[-1], 600)]
    wall = heated(times, values, (times[-1],), 0.0)
    assert_within_tolerance(wall.evaluate(START, 0, at)[0] - 25, superposed(times, values, 0, at))


def test_a_spike_in_a_long_noisy_record_takes_few_steps():
    times, spike = np.arange(20_000.0), ([0, 12_344, 12_345, 12_346], [0, 0, 1e6, 0])
    base = 500 + 20 * np.random.default_rng(0).standard_normal(len(times))
    wall = heated(times, base + np.interp(times, *spike), (times[-1],), 0.0)
    at = 12_344 + np.linspace(0, 4, 25)
    exact = superposed(times, base, 0, at) + superposed(*spike, 0, at)
    assert_within_tolerance(wall.evaluate(START, 0, at)[0] - 25, exact)
    assert len(wall.steps) < 300


def test_the_estimate_sees_a_spike_that_the_steps_stride_over():
    """The spike's size is an input, which was tiny when the steps were chosen."""
    times, values = np.arange(2001.0), np.random.default_rng(0).normal(0, 1, 2001)
    values[777] = 8
    model = {"layers": [STEEL], "front": {"flux": {"times": list(times), "values": list(values)}}}
    model["front"]["flux"]["scale"] = "size"
    wall, _ = solved(model, {"size": 1e-3}, (2000.0,))
    at, inputs = np.arange(770.0, 790), START | {"size": 1e4}
    error = np.abs(wall.evaluate(inputs, 0, at) - 25 - superposed(times, 1e4 * values, 0, at)).max()
    assert error > 1 and len(wall.steps) < 20
    assert 0.7 < wall.discretisation_error(Case(inputs, 0 * at, at)) / error < 2
    assert wall.relative_error([Case(inputs, np.zeros(1), np.array([2000.0]))]) > 0.1


def test_every_reading_of_a_switched_load_is_right():
    edges, at = np.arange(0, 101, 5.0), np.arange(0, 100.01, 0.05)
    times, values = np.repeat(edges, 2)[1:-1], np.repeat(np.resize([1e5, 0], 20), 2)
    wall = heated(times, values, at, 0.0)
    assert_within_tolerance(wall.evaluate(START, 0, at)[0] - 25, superposed(times, values, 0, at))


def test_a_brief_held_temperature_has_no_overshoot():
    held = {"times": [500, 500, 500.5, 500.5], "values": [25, 325, 325, 25]}
    wall, _ = solved({"layers": [STEEL], "front": {"temperature": held}}, {}, (1000.0,), (0, 1e-3))
    assert wall.evaluate(START, 0, wall.fine_times(0, 1000)).max() == pytest.approx(325, abs=0.3)
    since = np.geomspace(0.02, 20, 200)
    on, off = (erfc(1e-3 / np.sqrt(4 * ALPHA * np.maximum(t, 1e-30))) for t in (since, since - 0.5))
    assert wall.evaluate(START, 1e-3, 500 + since)[0] == pytest.approx(
        25 + 300 * (on - off), abs=0.3
    )


@pytest.mark.parametrize("driver", ["source", "ambient", "h"])
def test_a_brief_change_in_any_history_reaches_a_thin_foil(driver):
    """The foil is one lump, so after the pulse it cools with the time constant ρcL / h = 400 s."""

    def pulse(usual, brief):
        return {"times": [3000, 3000, 3002, 3002], "values": [usual, brief, brief, usual]}

    layer, front = {"thickness": 1e-3, "k": 1e4, "rho_c": 4e6}, {"h": 10, "ambient": 25}
    if driver == "source":
        layer["source"], before, aim, rate = pulse(0, 1e8), 25, 25 + 1e4, 1 / 400
    elif driver == "ambient":
        front["ambient"], before, aim, rate = pulse(25, 2025), 25, 2025, 1 / 400
    else:
        layer["source"], front["h"] = 1e6, pulse(10, 2000)
        before, aim, rate = 25 + 100 * -np.expm1(-3000 / 400), 25.5, 0.5
    wall, _ = solved({"layers": [layer], "front": {"convection": front}}, {}, (86_400.0,))
    since, settled = np.linspace(0.1, 900, 2000), 125 if driver == "h" else 25
    exact = aim + (before - aim) * np.exp(-rate * np.minimum(since, 2))
    exact = settled + (exact - settled) * np.exp(-np.maximum(since - 2, 0) / 400)
    assert_within_tolerance(wall.evaluate(START, 0, 3000 + since)[0] - 25, exact - 25)


def test_a_faint_pulse_from_a_film_heater_is_felt_by_the_mesh():
    """The film stores nothing, so its source is a flux. The pulse is 1 % of the steady rise."""
    times, flux = [0, 900, 900, 900.001, 900.001], np.array([2e3, 2e3, 7e4, 7e4, 2e3])
    source = {"times": times, "values": list(flux / 1e-5)}
    film = {"thickness": 1e-5, "k": 100, "rho_c": 1e2, "source": source}
    wall, _ = solved({"layers": [film, STEEL]}, {}, (3600.0,))
    at = np.r_[900 + np.linspace(2e-4, 1e-3, 5), 900.002, 3600]
    assert_within_tolerance(wall.evaluate(START, 0, at)[0] - 25, superposed(times, flux, 0, at))


def knots_study(prior, truth, sigma):
    """Synthetic readings, with no noise, under a flux with an unknown value every 10 s."""
    times, at = 10.0 * np.arange(len(truth)), np.arange(1.0, 10 * len(truth) - 9)
    names = [f"q{number}" for number in range(len(truth))]
    model = {"layers": [STEEL], "front": {"flux": {"times": list(times), "values": names}}}
    keys = wall_keys(model, dict.fromkeys(names, prior), calibrate={"likelihood": "independent"})
    data = pd.DataFrame({"time": at, "tc0": 25 + superposed(times, truth, 0, at)})
    keys["experiments"][0] |= {"data": data, "error": {"sigma": sigma}}
    return tp.Study(**keys), dict(zip(names, truth, strict=True)) | START, data


def test_the_first_mesh_suits_knots_whose_priors_are_alike():
    truth = np.random.default_rng(0).normal(3e4, 1.5e4, 9)
    study, inputs, data = knots_study({"dist": "Normal", "mu": 3e4, "sigma": 2e4}, truth, 0.1)
    rise = tp.forward_model(study).evaluate(inputs, 0, data.time)[0] - 25
    assert_within_tolerance(rise, data.tc0 - 25)


def test_a_calibration_refines_for_draws_that_differ_from_their_mean():
    study, inputs, data = knots_study({"dist": "Normal", "mu": 3e4, "sigma": 30}, [3e4] * 5, 50.0)
    rng = np.random.default_rng(0)
    swings = rng.normal(0, 4e4, (5, 1, 200))
    posterior = {f"q{n}": 3e4 + np.r_[swing, -swing] for n, swing in enumerate(swings)}
    meshes = []

    def sample(campaign, count):
        meshes.append(campaign.prepared.model_of(study.experiments[0]))
        variables = {name: (("chain", "draw"), values) for name, values in posterior.items()}
        return from_groups({"posterior": xr.Dataset(variables)})

    solver_check.refined(tp.prepare(study), sample)
    draw = np.array([values[0, 0] for values in posterior.values()])
    exact = superposed(10.0 * np.arange(5), draw, 0, data.time)
    inputs |= dict(zip(posterior, draw, strict=True))
    first, last = (mesh.evaluate(inputs, 0, data.time)[0] - 25 for mesh in (meshes[0], meshes[-1]))
    assert np.abs(first - exact).max() > 2 * TOLERANCE * np.abs(exact).max()
    assert_within_tolerance(last, exact)


def test_a_surrogates_runs_follow_a_pulse_between_the_readings():
    times, values = [0, 500, 501, 502], [0, 0, 1e6, 0]
    flux = {"times": times, "values": values, "scale": "gain"}
    model = {"layers": [STEEL], "front": {"flux": flux}, "surrogate": "gp", "runs": 8}
    gain = {"dist": "Uniform", "lower": 0.9, "upper": 1.1}
    study = tp.Study(**wall_keys(model, {"gain": gain}, (250.0, 1000.0)))
    at = np.linspace(499, 510, 111)
    rise = tp.forward_model(study).evaluate(START | {"gain": 1.0}, 0, at)[0] - 25
    exact = superposed(times, values, 0, at)
    assert rise == pytest.approx(exact, abs=5 * TOLERANCE * exact.max())


def test_fine_times_of_the_closed_form_follow_it():
    inputs = STEEL | START | {"q": 1e5}
    study = tp.Study(**wall_keys({}, inputs) | {"model": {"kind": "slab"}})
    slab = meshed_for(tp.forward_model(study), study.experiments[0], [inputs])
    fine, at = slab.fine_times(0.0, 100.0), np.geomspace(1e-6, 100, 500)
    chords = np.interp(at, fine, slab.evaluate(inputs, 0.0, fine)[0])
    assert_within_tolerance(chords - 25, superposed([0], [1e5], 0, at))
