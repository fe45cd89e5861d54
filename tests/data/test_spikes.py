"""Synthetic traces with faults put in at known readings, and with none."""

import numpy as np
import pytest

from thermal_pymc.data.drive import Drive
from thermal_pymc.data.excursions import find_excursions
from thermal_pymc.data.spikes import Trace, find_spikes

STEADY, HIDDEN = Drive((), True), Drive()


def face(times):
    """The rise of a thick body's face, under a flux that comes on at time zero."""
    return 7.3 * np.sqrt(np.maximum(times, 0))


def pulsed(times, pulses, height=1.0):
    """The rise under pulses of flux, and their history."""
    rise = height * sum(face(times - on) - face(times - off) for on, off in pulses)
    knots = np.repeat(np.ravel(pulses), 2).astype(float)
    return rise, Drive(((knots, np.tile([0, height, height, 0], len(pulses))),), True)


def noisy(rise, seed=0, sigma=0.4):
    return 25 + rise + np.random.default_rng(seed).normal(0, sigma, len(rise))


def faults(times, values, stated=0.4, drive=STEADY):
    trace = Trace(times, values, np.full(len(times), stated))
    spikes = find_spikes(trace, drive, 25.0)
    rest = trace[np.delete(np.arange(len(times)), spikes)]
    return spikes.tolist(), [(each.first, each.last) for each in find_excursions(rest, drive)]


@pytest.mark.parametrize("stated", [0.4, 0.0])
@pytest.mark.parametrize(("count", "size"), [(10, 900), (20, -150), (400, 20)])
def test_a_spike_is_found_wherever_it_falls(count, size, stated):
    times = np.linspace(0, 1000, count)
    for index in {0, 1, 2, count // 2, count - 2, count - 1}:
        values = noisy(face(times), index)
        values[index] += size
        assert faults(times, values, stated) == ([index], [])


@pytest.mark.parametrize("stated", [0.4, 0.0])
def test_spikes_do_not_hide_each_other(stated):
    times = np.linspace(0, 1000, 21)
    values = noisy(face(times))
    values[[5, 7, 15]] += [1100, 1100, -90]
    assert faults(times, values, stated) == ([5, 7, 15], [])


@pytest.mark.parametrize("count", [8, 15, 60, 2000])
@pytest.mark.parametrize("stated", [0.4, 0.01, 0.0])
def test_honest_traces_lose_nothing(count, stated):
    times = np.linspace(0, 1000, count)
    cases = [
        (face(times), STEADY),
        (200 * -np.expm1(-times / 5), STEADY),
        (600 * np.exp(-times / 200) * (times > 0), HIDDEN),
        (pulsed(times, [(0, 500)])[0], HIDDEN),
        pulsed(times, [(on, on + 70) for on in range(0, 1000, 140)]),
    ]
    for seed, (rise, drive) in enumerate(cases):
        assert faults(times, noisy(rise, seed), stated, drive) == ([], [])
        assert faults(times, noisy(rise, seed, 0.1).round(), stated, drive) == ([], [])


def test_the_bend_where_heat_arrives_is_no_spike():
    times = np.arange(0, 900, 10.0)
    rise = 150 * np.exp(-times / 900) * -np.expm1(-np.maximum(times - 7, 0) / 45)
    assert faults(times, noisy(rise), drive=HIDDEN) == ([], [])


def test_a_long_noisy_trace_loses_nothing():
    times = np.arange(300_000.0)
    assert faults(times, noisy(face(times) / 20)) == ([], [])


def test_a_flicker_of_one_step_is_no_spike():
    times, values = np.arange(100.0), np.full(100, 25.0)
    values[40] = 26
    assert faults(times, values, 0.05) == ([], [])
    values[70] = 300
    assert faults(times, values, 0.05) == ([70], [])


def test_a_peak_stays_if_the_load_explains_it():
    times = np.arange(0, 1001, 10.0)
    rise, drive = pulsed(times, [(299.999, 300)], 200)
    values = noisy(face(times) + rise)
    assert faults(times, values, drive=STEADY)[0] == [30]
    assert faults(times, values, drive=drive) == ([], [])
    values[70] += 46
    assert faults(times, values, drive=drive) == ([70], [])


def test_a_peak_with_a_tail_stays_though_no_load_is_stated():
    times = np.arange(0, 1001, 50.0)
    rise, _ = pulsed(times, [(495, 500)], 10)
    for seed in range(10):
        assert faults(times, noisy(rise, seed), drive=HIDDEN) == ([], [])


def test_a_spike_is_found_under_a_cycled_load():
    times = np.arange(0, 1001, 2.0)
    rise, drive = pulsed(times, [(on, on + 50) for on in range(0, 1000, 100)])
    values = noisy(rise)
    values[212] += 30
    assert faults(times, values, drive=drive) == ([212], [])
    values[310:316] += 60
    assert faults(times, values, drive=drive) == ([212], [(309, 314)])


@pytest.mark.parametrize(
    ("fault", "first", "last"),
    [
        (lambda v, t: v + 60 * ((t >= 600) & (t < 606)), 600, 605),
        (lambda v, t: v + 40 * ((t >= 600) & (t < 602)), 600, 601),
        (lambda v, t: v + np.maximum(60 - 15 * abs(t - 603), 0), 600, 606),
        (lambda v, t: np.where(t >= 700, 1372, v), 700, 1000),
        (lambda v, t: np.where(t >= 700, v[700], v), 700, 1000),
        (lambda v, t: np.where(t > 500, 25 + (v - 25) * np.exp((500 - t) / 80), v), 501, 1000),
    ],
)
def test_an_excursion_stays_and_is_found(fault, first, last):
    times = np.arange(1001.0)
    spikes, [found] = faults(times, fault(noisy(face(times)), times))
    assert not spikes
    assert found == pytest.approx((first, last), abs=1)
