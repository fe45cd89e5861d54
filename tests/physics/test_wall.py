import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import thermal_pymc as tp
from tests.quadrature import rise_per_flux
from tests.walls import solved, wall_keys
from thermal_pymc.tensors.graphs import NumpyFunction, vectorized

BOARD = {"thickness": 0.02, "k": 0.05, "rho_c": 4e5}
TIMES = np.array([50.0, 200, 600, 1000])
SIGMA = 5.670374419e-8


def check_second_order(wall, solve, exact):
    errors = []
    for _ in range(4):
        errors.append(np.abs(solve(wall) - exact).max())
        wall = wall.on_finer_mesh().with_finer_steps()
    assert errors[0] < 1e-3 * np.abs(exact - 25).max()
    assert np.log2(errors[1] / errors[3]) / 2 == pytest.approx(2, abs=0.2)
    return errors[0]


def test_slab_series_and_the_stated_error():
    depths = (0.0, 0.007, 0.02)
    wall, solve = solved({"layers": [BOARD], "front": {"flux": 2000}}, {}, TIMES, depths)
    exact = [[25 + 2000 * rise_per_flux(0.05, 4e5, 0.02, x, t) for t in TIMES] for x in depths]
    error = check_second_order(wall, solve, np.array(exact))
    study = tp.Study(**wall_keys({"layers": [BOARD], "front": {"flux": 2000}}, {}, TIMES, depths))
    assert wall.discretisation_error(study.experiments[0].case()) == pytest.approx(error, rel=0.3)


def test_solid_cylinder_with_a_held_surface():
    depths = np.array([0.004, 0.01, 0.02])
    model = {"geometry": "cylindrical", "inner_radius": 0, "front": {"temperature": 125}}
    wall, solve = solved(model | {"layers": [BOARD]}, {}, TIMES, depths)
    roots = special.jn_zeros(0, 200)[:, None, None]
    shapes = special.j0(roots * (1 - depths[:, None] / 0.02)) / (roots * special.j1(roots))
    exact = 125 - 200 * (shapes * np.exp(-(roots**2) * 1.25e-7 * TIMES / 0.02**2)).sum(0)
    check_second_order(wall, solve, exact)


def test_manufactured_solution_with_k_of_temperature():
    """T = a(t) + c(t) x², with x from the back. The start, which is not uniform, dies away."""
    k0, k1, rho_c, thickness = 0.5, 1e-3, 4e5, 0.01
    t = np.linspace(0, 3000, 30_001)
    a, c = 25 + 100 * np.sin(t / 500), 1.5e4 / (1 - 6 * k1 * 1.5e4 * t / rho_c)
    source = rho_c * 0.2 * np.cos(t / 500) - 2 * c * (k0 + k1 * a)
    front = {"temperature": {"times": t.tolist(), "values": (a + c * thickness**2).tolist()}}
    layer = {"thickness": thickness, "k": {"polynomial": [k0, k1]}, "rho_c": rho_c}
    layer["source"] = {"times": t.tolist(), "values": source.tolist()}
    late, depths = np.array([12_000, 20_000, 30_000]), np.array([0.004, 0.01])
    wall, solve = solved({"layers": [layer], "front": front}, {}, t[late], depths)
    check_second_order(wall, solve, a[late] + c[late] * (thickness - depths[:, None]) ** 2)


@pytest.mark.parametrize(("geometry", "power"), [("cylindrical", 1), ("spherical", 2)])
def test_energy_balances_through_melting_and_a_ragged_flux(geometry, power):
    times = np.linspace(0, 100, 401)
    flux = np.r_[np.random.default_rng(0).uniform(0, 8e4, 400), 0]
    melting = {"temperature": 80, "latent_heat": 1e8}
    layers = [
        {"thickness": 0.004, "k": 20, "rho_c": {"polynomial": [2e6, 3e3]}, "melting": melting},
        {"thickness": 0.006, "k": {"temperatures": [0, 200], "values": [5, 9]}, "rho_c": 1e6},
    ]
    layers[1] |= {"contact_resistance": 1e-3, "source": {"times": [50, 50], "values": [1e6, 0]}}
    model = {"geometry": geometry, "inner_radius": 0.01, "layers": layers}
    front = {"flux": {"times": times.tolist(), "values": flux.tolist()}}
    wall, solve = solved(model | {"front": front}, {}, (60.0, 1500, 3000), (0.0, 0.01))
    final = solve(wall)[:, -1]
    volumes = -np.diff(np.array([0.02, 0.016, 0.01]) ** (power + 1)) / (power + 1) / 0.02**power
    stored = volumes[0] * (2e6 * (final - 25) + 1.5e3 * (final**2 - 25**2) + 1e8)
    stored += volumes[1] * 1e6 * (final - 25)
    assert stored == pytest.approx(np.trapezoid(flux, times) + 5e7 * volumes[1], rel=1e-6)


def test_the_melting_front_is_stefans():
    alpha, stefan = 1e-6, 0.5
    growth = optimize.brentq(
        lambda x: x * np.exp(x * x) * special.erf(x) * np.pi**0.5 - stefan, 0, 2
    )
    melting = {"temperature": 25.25, "latent_heat": 1e6 * 100 / stefan, "half_range": 0.25}
    layer = {"thickness": 0.04, "k": 1, "rho_c": 1e6, "melting": melting}
    model = {"layers": [layer], "front": {"temperature": 125.25}, "tolerance": "0.5%"}
    depths, times = np.linspace(0, 0.04, 161), np.array([200.0, 1000])
    wall, solve = solved(model, {}, times, depths)
    fronts = [np.interp(-25.6, -profile, depths) for profile in solve(wall).T]
    assert fronts == pytest.approx(2 * growth * np.sqrt(alpha * times), rel=0.02)


def radiating_wall(convert, unit):
    front = {"flux": 2e4, "convection": {"h": 10, "ambient": convert(30)}}
    front["radiation"] = {"emissivity": 0.8, "ambient": convert(10)}
    k = {"temperatures": [convert(0), convert(1000)], "values": [0.2, 0.6]}
    layers = [
        BOARD | {"k": k},
        {"thickness": "5 mm", "k": 1, "rho_c": 1e6, "contact_resistance": 0.01},
    ]
    model = {
        "layers": layers,
        "front": front,
        "back": {"convection": {"h": 50, "ambient": convert(20)}},
    }
    where = (100.0, 20_000), (0.0, 0.02, 0.025)
    wall, solve = solved(model, {"initial": convert(25)}, *where, temperature_unit=unit)
    return solve(wall)


def test_steady_state_with_every_loss_on_any_scale():
    def imbalance(flow):
        interface = 20 + flow * (1 / 50 + 0.005 + 0.01)
        kirchhoff = 0.2 * interface + 2e-4 * interface**2 + flow * 0.02
        face = (np.sqrt(0.04 + 8e-4 * kirchhoff) - 0.2) / 4e-4
        lost = 10 * (face - 30) + 0.8 * SIGMA * ((face + 273.15) ** 4 - 283.15**4)
        return 2e4 - lost - flow, face, interface

    flow = optimize.brentq(lambda flow: imbalance(flow)[0], 0, 2e4)
    celsius = radiating_wall(lambda t: t, "degC")
    assert celsius[:, -1] == pytest.approx([*imbalance(flow)[1:], 20 + flow / 50], abs=0.05)
    assert radiating_wall(lambda t: t + 273.15, "K") - 273.15 == pytest.approx(celsius, abs=1e-6)
    assert (radiating_wall(lambda t: 1.8 * t + 32, "degF") - 32) / 1.8 == pytest.approx(celsius)


def check_gradient(model, inputs, place, time):
    x, batch = pt.dvector(), pt.dmatrix()
    named = {name: x[i] for i, name in enumerate(inputs)}
    moved = place * x[-1] if model.sensors is None else place
    value = (model.temperature(named, moved, time) * np.cos(np.arange(len(time)))).sum()
    function = NumpyFunction([batch], vectorized([value, pt.grad(value, x)], {x: batch}))
    point = np.r_[list(inputs.values()), 1.0]
    steps = np.diag(1e-5 * point)
    differences = (function(point + steps)[0] - function(point - steps)[0]) / 2e-5
    assert function(point[None])[1][0] * point == pytest.approx(differences, rel=1e-4, abs=1e-4)


def test_gradients_of_every_kind_of_input():
    correction = {"size": "size", "between": [25, 300], "knots": 3}
    first = {"thickness": "L", "k": {"polynomial": ["k0", "k1"]}, "k_correction": correction}
    first |= {"density": "rho", "specific_heat": {"temperatures": [0, 200], "values": [900, "c"]}}
    second = BOARD | {"contact_resistance": "R", "source": "S"}
    second["melting"] = {"temperature": "Tm", "latent_heat": "H", "half_range": 8}
    second["source_correction"] = {"size": 1e4, "between": [25, 200], "knots": 2}
    front = {"flux": {"times": [0, 100, 300], "values": [5e3, "q", 0]}, "absorptivity": "eps"}
    front |= {"radiation": {"emissivity": "eps", "ambient": "far"}}
    model = {"geometry": "cylindrical", "inner_radius": "r", "layers": [first, second]}
    model |= {"front": front, "back": {"convection": {"h": "h", "ambient": "initial"}}}
    inputs = {"L": 0.004, "k0": 0.2, "k1": 2e-4, "size": 0.1, "rho": 500, "c": 1100, "R": 0.002}
    inputs |= {"S": 3e4, "Tm": 60, "H": 2e7, "q": 9e3, "eps": 0.8, "far": 30, "r": 0.02, "h": 7}
    wall, _ = solved(model, inputs, TIMES, (0.001, 0.01))
    internal = {name: 0.3 for name, spec in wall.inputs.items() if spec.is_internal}
    every = inputs | internal | {"initial": 25}
    check_gradient(wall, every, np.repeat([0.001, 0.01], 4), np.tile(TIMES, 2))


@given(st.floats(0.02, 50), st.floats(1e-3, 0.1), st.floats(0, 1), st.floats(1, 1e4))
def test_the_default_mesh_meets_its_tolerance(k, thickness, share, end):
    times, depths = end * np.array([0.01, 0.2, 1]), (0.0, share * thickness)
    layer = {"thickness": thickness, "k": k, "rho_c": 1e6}
    wall, solve = solved({"layers": [layer], "front": {"flux": 1e4}}, {}, times, depths)
    exact = tp.slab_temperature(
        q=1e4, k=k, rho_c=1e6, thickness=thickness, time=times, depth=np.c_[list(depths)]
    )
    [exact] = NumpyFunction([], [exact])()
    assert np.abs(solve(wall) - exact).max() < 1e-3 * max(exact.max() - 25, 0.1)


def test_a_failed_solve_is_never_a_number():
    layer = BOARD | {"k": {"polynomial": [0.05, "slope"]}}
    wall, solve = solved(
        {"layers": [layer], "front": {"flux": "q"}}, {"slope": 0, "q": 2000}, TIMES
    )
    assert np.isfinite(solve(wall)).all()
    for change in ({"slope": -5e-4}, {"q": -1e5}, {"q": np.nan}):
        assert np.isnan(solve(wall, **change)).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"layers": [BOARD | {"thickness": -1}]}, r"layers\[0\]: thickness: must be greater"),
        ({"layers": [BOARD | {"k": "kk"}]}, "no value for kk"),
        ({"layers": [BOARD | {"k": {"dist": "Normal"}}]}, "write a name here"),
        ({"layers": [BOARD | {"density": 3}]}, "either `rho_c`"),
        ({"layers": [BOARD | {"k": {"temperatures": [1, 2], "values": [1]}}]}, "as many"),
        ({"layers": [BOARD], "geometry": "spherical"}, "inner_radius"),
        ({"layers": [BOARD], "front": {"temperature": 5, "flux": 1}}, "no other key"),
        ({"layers": [BOARD], "front": {"radiation": {"emissivity": 9, "ambient": 1}}}, "at most 1"),
        ({"layers": [BOARD], "front": {"flux": "2 kg"}}, "cannot be converted"),
    ],
)
def test_bad_walls_are_named(model, message):
    with pytest.raises(tp.InputError, match=message):
        tp.Study(**wall_keys(model))


def test_a_measured_history_is_read_in_its_units_and_must_last(tmp_path):
    (tmp_path / "flux.csv").write_text("time (min);q (kW/m²)\n0;1,5\n1;2,5\n2;2,5\n", "utf-8")
    model = {"layers": [BOARD], "front": {"flux": {"file": tmp_path / "flux.csv", "column": "q"}}}
    wall, solve = solved(model)
    typed, _ = solved(model | {"front": {"flux": {"times": [0, 60], "values": [1500, 2500]}}})
    assert solve(wall) == pytest.approx(solve(typed))
    with pytest.raises(tp.InputError, match="ends at 120 s"):
        solved(model, times=(500.0,))
