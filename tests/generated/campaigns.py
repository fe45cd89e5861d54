"""Synthetic campaigns of tests, each with a design to sign off and the true chance that it fails.

Each has two sets of limits: one that puts the design over its requirement, and one under it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tests.generated.design import Design, Extremes, Limits
from tests.generated.loads import LOADS, log_uniform, model_keys, pick
from tests.generated.properties import NAMES, Population, draw_properties
from tests.generated.slab import Flux, rise

INITIAL = 25.0
_EXPERIMENTS = {"none": (1, 2), "known": (1, 2), "unknown": (3, 4)}  # least and most, by scatter
_MOST_READINGS = {"none": 400, "known": 200, "unknown": 60}  # of a trace, to bound the cost
_MODEL_ERRORS = {"small": (0.002, 0.01), "sizeable": (0.02, 0.05)}  # RMS shares of the rise
_COLDEST = -200.0  # No limit on the rise goes below this, to stay clear of absolute zero.


@dataclass(frozen=True)
class Question:
    """One `[compliance]` section, and its true answer."""

    keys: dict
    limits: Limits
    probability: float
    margin: float  # the median specimen's, in degrees


@dataclass(frozen=True)
class Campaign:
    """`keys` are the study's, but for `[compliance]`. `population` is the true one."""

    keys: dict
    questions: list[Question]
    requirement: float
    design: Design
    population: Population
    labels: dict


@dataclass(frozen=True)
class _Rig:
    """What all of a campaign's tests share. `factor(times)` is the true rise over the model's."""

    flux: Flux
    thickness: float
    duration: float
    nominal: tuple
    factor: object


def draw_kind(rng):
    """The choices that a campaign starts from. They are its seed's first draws."""
    labels = {
        "load": pick(rng, steady=4, pulsed=1, cycled=1, spiked=1),
        "logging": pick(rng, sparse=1, even=1, gaps=1, two_rates=1),
        "noise": pick(rng, white=2, correlated=1),
        "noise_is": pick(rng, stated=4, learnt=1),
        "bias": pick(rng, none=3, stated=1),
        "model_error": pick(rng, none=2, small=1, sizeable=1),
        "design_load": pick(rng, stronger=3, other=1),
        "when": pick(rng, time=1, peak=2, window=1),
        "where": pick(rng, face=5, buried=3, several=1, anywhere=1),
    }
    # Specimens that scatter cost the solver most, so the closed form takes more of them.
    is_cheap = labels["load"] == "steady" and labels["design_load"] == "stronger"
    labels["scatter"] = pick(rng, none=1 if is_cheap else 4, known=2, unknown=2 if is_cheap else 1)
    return labels


def draw_campaign(seed):
    """The same campaign for the same seed."""
    rng = np.random.default_rng(seed)
    labels = draw_kind(rng)
    is_correlated = labels["scatter"] != "none" and rng.random() < 0.3
    correlation = round(rng.uniform(-0.8, 0.8), 2) if is_correlated else 0.0
    rig = _draw_rig(rng, labels)
    inputs, population = draw_properties(rng, rig.nominal, labels["scatter"], correlation)
    experiments = _draw_experiments(rng, rig, population, labels)

    design, asked = _draw_design(rng, rig, labels)
    requirement = 10.0 ** -int(rng.integers(2, 7))
    specimens = Extremes(design, population.median, rig.factor(design.times)).over(population)
    # A peak from the start includes the initial temperature, which a lower limit would be under.
    sides = "upper" if labels["when"] == "peak" else pick(rng, upper=4, both=1, lower_nearer=1)
    questions = []
    for limits in _draw_limits(rng, specimens, requirement, sides):
        section = asked | limits.keys(INITIAL) | {"requirement": requirement}
        margin = -float(limits.excess(*specimens.median))
        questions.append(Question(section, limits, specimens.probability(limits), margin))

    is_steady = len(rig.flux.times) == len(design.flux.times) == 1
    keys = {
        "title": f"Synthetic campaign {seed}",
        "model": model_keys(is_steady),
        "inputs": {"initial": INITIAL} | inputs,
        "experiments": experiments,
    }
    if is_correlated:
        keys["correlations"] = [{"inputs": list(NAMES), "correlation": correlation}]
    if labels["noise_is"] == "stated" and rng.random() < 0.12:
        keys["validate"] = {"joint": {"discrepancy": "3%"}}
    labels |= {"limits": sides, "model": keys["model"]["kind"]}
    labels |= {"correlated": is_correlated, "joint": "validate" in keys}
    return Campaign(keys, questions, requirement, design, population, labels)


def _draw_rig(rng, labels):
    """From an insulator to a steel, with a Fourier number of 0.2 to 2 and a rise of 30 to 400 K."""
    k, rho_c = log_uniform(rng, 0.05, 20), log_uniform(rng, 3e5, 4e6)
    duration = round(log_uniform(rng, 30, 3000))
    thickness = float(np.sqrt(k / rho_c * duration / log_uniform(rng, 0.2, 2)))
    flux = LOADS[labels["load"]](rng, duration)
    face = Design(flux, thickness, np.zeros(1), 0, duration)
    flux = flux.scaled(log_uniform(rng, 30, 400) / face.rises(k, rho_c).max())

    bounds = _MODEL_ERRORS.get(labels["model_error"])
    size = log_uniform(rng, *bounds) if bounds else 0.0
    cycles, shifts = rng.uniform(0.2, 2.5, 3), rng.uniform(0, 2 * np.pi, 3)

    def factor(times):
        waves = np.sin(2 * np.pi * np.outer(times / duration, cycles) + shifts)
        return 1 + size * np.sqrt(2 / 3) * waves.sum(1)

    return _Rig(flux, thickness, duration, (k, rho_c), factor)


def _draw_experiments(rng, rig, population, labels):
    """Tests of the rig at 70 % to 100 % of its flux, read at the face, below it, or at both."""
    depths = {"face": 0.0, "buried": rig.thickness * rng.uniform(0.1, 0.6)}
    names = pick(rng, face=5, buried=1, face_buried=3).split("_")
    face = Design(rig.flux, rig.thickness, np.zeros(1), 0, rig.duration)
    noise = log_uniform(rng, 0.001, 0.02) * float(face.rises(*rig.nominal).max())
    memory = rig.duration * log_uniform(rng, 0.005, 0.08) if labels["noise"] != "white" else 0
    bias = noise * rng.uniform(1, 4) if labels["bias"] == "stated" else 0.0
    error = {"sigma": noise} if labels["noise_is"] == "stated" else {}
    error |= {"bias": bias} if bias else {}

    experiments = []
    for _ in range(rng.integers(*_EXPERIMENTS[labels["scatter"]], endpoint=True)):
        times = rig.duration * _logged(rng, labels["logging"], _MOST_READINGS[labels["scatter"]])
        flux, specimen = rig.flux.scaled(rng.uniform(0.7, 1)), population.specimen(rng)
        table = {"time": times}
        for name in names:
            true = rise(flux, *specimen, rig.thickness, depths[name], times) * rig.factor(times)
            errors = noise * _unit_noise(rng, times, memory) + rng.uniform(-bias, bias)
            table[name] = INITIAL + true + errors
        entry = {
            "data": pd.DataFrame(table),
            "sensors": {name: {"depth": depths[name]} for name in names},
            "inputs": {"q": flux.as_input(), "thickness": rig.thickness},
        }
        experiments.append(entry | ({"error": error} if error else {}))
    return experiments


def _logged(rng, pattern, most):
    """The times of the readings, as shares of the test."""
    if pattern == "sparse":
        count = rng.integers(5, 13)
        return (np.arange(count) + rng.uniform(0.5, 1, count)) / count
    even = np.linspace(0, 1, int(log_uniform(rng, 30, most)))
    if pattern == "gaps":
        for start in rng.uniform(0.05, 0.7, rng.integers(1, 4)):
            even = even[(even < start) | (even > start + rng.uniform(0.08, 0.25))]
    if pattern == "two_rates":
        start = rng.choice([0, rng.uniform(0, 0.8)])
        is_fast = (even >= start) & (even < start + rng.uniform(0.1, 0.3))
        even = even[is_fast | (np.arange(len(even))[::-1] % rng.integers(5, 21) == 0)]
    return even


def _unit_noise(rng, times, memory):
    """Of unit variance, and exponentially correlated over `memory` seconds."""
    noise = rng.normal(size=len(times))
    if memory:
        for index, kept in enumerate(np.exp(-np.diff(times) / memory)):
            noise[index + 1] = kept * noise[index] + np.sqrt(1 - kept**2) * noise[index + 1]
    return noise


def _draw_design(rng, rig, labels):
    """The design, and the keys of `[compliance]` that state it. Its face is up to twice as hot."""
    flux, thickness, end = rig.flux, rig.thickness, rig.duration * rng.uniform(0.7, 1.3)
    if labels["design_load"] == "other":
        labels["design_load"] = pick(rng, steady=1, pulsed=1, cycled=1, spiked=1)
        flux = LOADS[labels["design_load"]](rng, end)
        thickness *= rng.uniform(0.75, 1.25)
    start = {"time": end, "peak": 0.0, "window": end * rng.uniform(0.35, 0.8)}[labels["when"]]
    if labels["where"] == "anywhere" and start and rng.random() < 0.7:
        # Only a face that is cooled leaves the hottest place inside the body.
        labels["design_load"], turn = "quenched", 0.8 * start
        flux = Flux.through([(0, 1), (turn, 1), (turn, -0.3)])

    # Under a flux that is never negative, the temperature falls from the face to the back.
    throughout = np.linspace(0, 1, 51 if flux.values.min() < 0 else 2)
    buried = np.sort(rng.uniform(0.05, 0.6, 3))
    places = {"face": np.zeros(1), "buried": buried[1:2], "several": buried, "anywhere": throughout}
    depths = thickness * places[labels["where"]]

    tested = Design(rig.flux, rig.thickness, np.zeros(1), 0, rig.duration).rises(*rig.nominal).max()
    unscaled = Design(flux, thickness, np.zeros(1), 0, end).rises(*rig.nominal).max()
    flux = flux.scaled(rng.uniform(1, 2) * tested / unscaled)

    asked = {"inputs": {"q": flux.as_input(), "thickness": thickness}}
    asked |= {
        "time": {"time": end},
        "peak": {"peak_until": end},
        "window": {"peak_from": start, "peak_until": end},
    }[labels["when"]]
    asked |= {
        "face": {"depth": 0.0},
        "buried": {"depth": float(depths[0])},
        "several": {"depth": rng.permutation(depths).tolist()},
        "anywhere": {"depth": "anywhere"},
    }[labels["where"]]
    return Design(flux, thickness, depths, start, end), asked


def _draw_limits(rng, specimens, requirement, sides):
    """Limits over the requirement and under it. Their distances are shares of the peak rise."""
    trough, peak = specimens.median
    further = rng.uniform(1.1, 2)

    def limits_at(distance):
        nearer, other = distance * peak, further * abs(distance) * peak
        if sides == "upper":
            return Limits(peak + nearer)
        above, below = (nearer, other) if sides == "both" else (other, nearer)
        return Limits(peak + above, max(trough - below, _COLDEST))

    if np.ptp(specimens.peaks) == 0:  # Without scatter the probability is zero or one.
        over, critical = -log_uniform(rng, 0.002, 0.3), 0.0
    else:
        critical = specimens.distance_for(requirement, limits_at)
        how_far = pick(rng, just=2, tenfold=2, certainly=1)
        if how_far == "certainly":
            over = -log_uniform(rng, 0.02, 0.3)
        else:
            times_over = log_uniform(rng, *((1, 10) if how_far == "just" else (10, 300)))
            over = specimens.distance_for(min(times_over * requirement, 0.4), limits_at)
    return limits_at(over), limits_at(critical + log_uniform(rng, 0.03, 1))
