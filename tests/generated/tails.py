"""Designs known by their priors alone, with one to three modes of failure of about equal weight."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from tests.generated.campaigns import INITIAL
from tests.generated.design import Design, Extremes, Limits, Specimens, fine_times
from tests.generated.loads import LOADS, model_keys, pick
from tests.generated.properties import draw_properties
from tests.generated.rays import ray_scores
from tests.generated.slab import Flux, rise

_NOMINAL, _THICKNESS, _DURATION = (0.5, 1.5e6), 0.02, 600.0


@dataclass(frozen=True)
class TailCase:
    """`keys` are the study's, and `probability` the true chance of passing a limit."""

    keys: dict
    probability: float
    labels: dict


def draw_tail(seed):
    """Every 24 seeds have each power of ten from 1e-1 to 1e-8 with one, two and three modes."""
    rng = np.random.default_rng(seed)
    probability, modes = 10.0 ** -(1 + seed % 8), 1 + seed % 3
    has_lower = bool(modes > 1 and rng.random() < 0.5)
    # Uncertain properties give one mode for each limit, and pulses one each against the upper.
    peaks = modes - has_lower
    source = pick(rng, properties=1, pulses=1) if peaks == 1 else "pulses"
    scores = -ndtri(probability / modes) + rng.uniform(-0.15, 0.15, peaks)
    if source == "pulses":
        inputs, asked, specimens = _pulses(rng, scores, has_lower)
    else:
        inputs, asked, specimens = _properties(rng)

    trough, peak = specimens.median
    lower = -np.inf
    if has_lower:
        alone = specimens.distance_for(
            probability / modes, lambda share: Limits(np.inf, trough * (1 - share))
        )
        lower = trough * (1 - alone)
    distance = specimens.distance_for(probability, lambda share: Limits(peak * (1 + share), lower))
    asked |= Limits(peak * (1 + distance), lower).keys(INITIAL)
    if rng.random() < 0.5:
        asked["requirement"] = 10.0 ** -int(rng.integers(2, 7))

    vary = pick(rng, per_specimen=1, shared=1, mixed=len(inputs) > 1)
    flags = {"per_specimen": [True] * 3, "shared": [False] * 3, "mixed": [True, False, True]}[vary]
    for name, flag in zip(rng.permutation(list(inputs)), flags, strict=False):
        inputs[name]["per_experiment"] = flag
    is_linear = source == "pulses" and inputs["q1"]["dist"] == "Normal"
    fixed = {"initial": INITIAL, "thickness": _THICKNESS, "k": _NOMINAL[0], "rho_c": _NOMINAL[1]}
    keys = {
        "title": f"Synthetic design {seed}",
        "model": model_keys(not isinstance(asked["inputs"]["q"], dict)),
        "inputs": fixed | inputs,
        "compliance": asked,
    }
    labels = {"modes": modes, "source": source, "lower_limit": has_lower, "linear": is_linear}
    return TailCase(keys, probability, labels | {"inputs": vary})


def _properties(rng):
    """Uncertain k and ρC under any load, over its second half or at its end."""
    inputs, population = draw_properties(rng, _NOMINAL, "known")
    flux = LOADS[pick(rng, steady=2, pulsed=1, cycled=1, spiked=1)](rng, _DURATION)
    start, depth = rng.choice([0.5, 1]) * _DURATION, rng.choice([0, 0.2]) * _THICKNESS
    design = Design(flux, _THICKNESS, np.array([depth]), start, _DURATION)
    design = replace(design, flux=flux.scaled(200 / design.rises(*_NOMINAL).max()))
    window = {"peak_from": float(start), "peak_until": _DURATION}
    asked = {"time": _DURATION} if start == _DURATION else window
    asked |= {"depth": float(depth), "inputs": {"q": design.flux.as_input()}}
    return inputs, asked, Extremes(design, _NOMINAL).over(population)


def _pulses(rng, scores, has_lower):
    """Separate pulses of uncertain height. Each alone reaches a rise of 200 K at its score."""
    count, family = len(scores), pick(rng, Normal=1, LogNormal=1)
    starts = _DURATION * (np.arange(count) + rng.uniform(0.05, 0.4, count)) / count
    ends = starts + _DURATION * rng.uniform(0.01, 0.05, count)
    corners = np.c_[starts, starts, ends, ends]
    # A lower limit holds once the first pulse is well under way.
    opens = float(starts[0] + ends[0]) / 2 if has_lower else 0.0
    depth = float(rng.choice([0, 0.05]) * _THICKNESS)
    times = fine_times(corners.ravel(), opens, _DURATION)
    units = [Flux(np.r_[0, each], np.array([0, 0, 1.0, 1, 0])) for each in corners]
    responses = np.array([rise(unit, *_NOMINAL, _THICKNESS, depth, times) for unit in units])

    spreads = rng.uniform(0.03, 0.1, count) * (2 if family == "LogNormal" else 1)

    def over_median(z):
        return np.exp(spreads * z) if family == "LogNormal" else 1 + spreads * z

    medians = np.zeros(count)
    for index, response in enumerate(responses):
        room, is_felt = 200 - medians @ responses, response > 0.1 * response.max()
        medians[index] = np.min(room[is_felt] / response[is_felt]) / over_median(scores)[index]

    heights = medians * over_median(ray_scores(count))  # directions × radii × pulses
    traces = (along @ responses for along in heights)
    troughs, peaks = np.stack([(each.min(1), each.max(1)) for each in traces], axis=1)

    inputs, values = {}, [0]
    for number, (median, spread) in enumerate(zip(medians, spreads, strict=True), 1):
        mu, sigma = (np.log(median), spread) if family == "LogNormal" else (median, median * spread)
        inputs[f"q{number}"] = {"dist": family, "mu": float(mu), "sigma": float(sigma)}
        values += [0, f"q{number}", f"q{number}", 0]
    history = {"times": [0, *corners.ravel().tolist()], "values": values}
    asked = {"peak_until": _DURATION, "depth": depth, "inputs": {"q": history}}
    asked |= {"peak_from": opens} if has_lower else {}
    return inputs, asked, Specimens(troughs, peaks, count)
