"""Campaigns whose model errs by a known amount, in a shape that its inputs cannot imitate.

A trace's error is the RMS over time of the true temperature less the model's. For a size in
percent it is divided by the RMS of the true rise. All of a sensor's traces err by the same amount,
and the worst sensor counts.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from tests.generated.loads import LOADS, log_uniform, model_keys, pick
from tests.generated.properties import draw_properties
from tests.generated.slab import rise

DESIGNS = ("specimens", "dense", "powerless")
RATIOS = (0.2, 3.0)
_SIZE, _NOISE = 0.03, 0.005  # shares of the rise
_INITIAL, _DURATION, _NOMINAL = 25.0, 1000.0, (0.06, 4e5)
_CONFIGURATIONS = [(1000, 0.0127), (1000, 0.0254), (2000, 0.0127), (2000, 0.0254)]  # q, thickness
_FINE = (np.arange(1000) + 0.5) / 1000 * _DURATION


@dataclass(frozen=True)
class AdequacyCase:
    """`keys` are the study's. `size` and `error` are shares if `is_relative`, or else degrees."""

    keys: dict
    size: float
    error: float
    is_relative: bool
    labels: dict

    def written(self, size=None):
        """A size as a user writes it; by default the stated one."""
        size = size or self.size
        return f"{100 * size:.6g}%" if self.is_relative else float(size)


def draw_case(seed, design=None, ratio=None):
    """One campaign, whose model's error is `ratio` times the size. The seed chooses by default.

    "specimens" has eight, with ten face readings each. "dense" has one or two, with hundreds of
    readings at the face and perhaps below it. Both have 0.5 % noise. "powerless" has two or three
    readings, with a noise of five to ten times the size.
    """
    # Every ten seeds have each ratio twice in the first two designs, and once in the last.
    design, ratio = design or DESIGNS[seed // 2 % 5 // 2], ratio or RATIOS[seed % 2]
    rng = np.random.default_rng([seed, DESIGNS.index(design)])
    load = pick(rng, steady=1, pulsed=1, cycled=2) if design == "dense" else "steady"
    flux = LOADS[load](rng, _DURATION)
    inputs, population = draw_properties(
        rng, _NOMINAL, "unknown" if design == "specimens" else "none"
    )
    count, readings, places = _layout(rng, design)
    times = np.linspace(0, _DURATION, readings + 1)[1:]
    shape = pick(rng, waves=1, bumps=1, kinks=1, cycles=2 * (load == "cycled"))
    is_common, is_relative, grows = (bool(each) for each in rng.random(3) < (0.5, 0.7, 0.5))

    tests = []
    for index in range(count):
        height, thickness = _CONFIGURATIONS[index % 4]
        tests.append(_Test(flux.scaled(height), thickness, *population.specimen(rng), times))
    face_rise = _rms([test.rise(0.0)[readings:] for test in tests])
    size = _SIZE if is_relative else round(_SIZE * face_rise, 2)
    # One sensor has the whole error, and any other has less.
    shares = rng.permutation([1.0, *rng.uniform(0.3, 0.8, len(places) - 1)])
    common_seed, experiments = rng.integers(2**32), []
    for index, test in enumerate(tests):
        table, sensors = {"time": times}, {}
        for number, ((name, place), share) in enumerate(zip(places.items(), shares, strict=True)):
            shapes = np.random.default_rng([common_seed, number, 0 if is_common else index])
            wave = _wave(shapes, shape, test.times / _DURATION, flux)
            if design == "powerless":  # So few readings leave nothing orthogonal to two inputs.
                error = wave * test.envelope(place, grows)
            else:
                error = test.inimitable(place, wave * test.envelope(place, grows))
            true = test.with_error(place, error, share * ratio * size, is_relative)
            stated, sd = _noise(rng, design, true)
            table[name] = _INITIAL + true + sd * rng.normal(size=readings)
            sensors[name] = {"depth": place * test.thickness, "error": {"sigma": stated}}
        known = {"q": test.flux.as_input(), "thickness": test.thickness}
        experiments.append({"data": pd.DataFrame(table), "sensors": sensors, "inputs": known})

    keys = {
        "title": f"Synthetic campaign {seed}",
        "model": model_keys(load == "steady"),
        "inputs": {"initial": _INITIAL} | inputs,
        "experiments": experiments,
    }
    labels = {"design": design, "ratio": ratio, "load": load, "shape": shape, "grows": grows}
    labels |= {"common": is_common, "relative": is_relative, "sensors": len(places)}
    return AdequacyCase(keys, size, ratio * size, is_relative, labels)


class _Test:
    """One specimen's exact traces: first at the readings, then on a fine grid over the record."""

    def __init__(self, flux, thickness, k, rho_c, read_at):
        self.flux, self.thickness, self.k, self.rho_c = flux, thickness, k, rho_c
        self.times, self.readings = np.r_[read_at, _FINE], len(read_at)

    def rise(self, place, k_factor=1.0, rho_c_factor=1.0):
        k, rho_c = k_factor * self.k, rho_c_factor * self.rho_c
        return rise(self.flux, k, rho_c, self.thickness, place * self.thickness, self.times)

    def envelope(self, place, grows):
        """An error starts at zero. It `grows` with the rise, or soon reaches its full size."""
        return self.rise(place) if grows else -np.expm1(-self.times / (0.05 * _DURATION))

    def inimitable(self, place, error):
        """`error` less its least-squares fit, at the readings, by a change in k and ρC."""
        changed = [self.rise(place, 1.001, 1), self.rise(place, 1, 1.001)]
        slopes = (changed - self.rise(place)).T  # times × inputs
        fit = np.linalg.lstsq(slopes[: self.readings], error[: self.readings], rcond=1e-4)[0]
        return error - slopes @ fit

    def with_error(self, place, error, amount, is_relative):
        """The true rise at the readings, once the error is scaled to that amount."""
        model, fine = self.rise(place), slice(self.readings, None)
        error = error / _rms(error[fine])
        scale = amount
        if is_relative:
            scale = brentq(
                lambda rms: rms / _rms((model + rms * error)[fine]) - amount, 0, model.max()
            )
        return (model + scale * error)[: self.readings]


def _layout(rng, design):
    """The specimens, the readings of each, and the sensors' depths as shares of the thickness."""
    if design == "specimens":
        return 8, 10, {"face": 0.0}
    if design == "powerless":
        return 1, int(rng.integers(2, 4)), {"face": 0.0}
    buried = {"buried": rng.uniform(0.1, 0.4)} if rng.random() < 0.5 else {}
    return int(rng.integers(1, 3)), int(log_uniform(rng, 200, 1500)), {"face": 0.0} | buried


def _noise(rng, design, true):
    """The noise as the study states it, and its standard deviation at each reading."""
    if design == "specimens":
        return f"{100 * _NOISE}%", _NOISE * abs(true)
    sd = _rms(true) * (_NOISE if design == "dense" else _SIZE * rng.uniform(5, 10))
    return sd, sd


def _wave(rng, shape, phase, flux):
    """A random function of the share of the record. Ten readings resolve all but "cycles"."""
    if shape == "waves":
        cycles, shifts = rng.uniform(0.7, 3, 3), rng.uniform(0, 2 * np.pi, 3)
        return np.sin(2 * np.pi * np.outer(phase, cycles) + shifts) @ rng.normal(size=3)
    if shape == "bumps":
        count = rng.integers(1, 3)
        centres, widths = rng.uniform(0.2, 0.9, count), rng.uniform(0.06, 0.15, count)
        return np.exp(-0.5 * ((phase[:, None] - centres) / widths) ** 2) @ rng.normal(size=count)
    if shape == "kinks":
        knots = np.r_[0, rng.uniform(0.2, 0.4), rng.uniform(0.6, 0.8), 1]
        return np.interp(phase, knots, rng.normal(size=4))
    cycles = np.sum(np.diff(flux.values) < 0)  # as fast as the load
    return np.sin(2 * np.pi * (cycles * phase + rng.random()))


def _rms(values):
    return float(np.sqrt(np.mean(np.square(values))))
