"""Random fluxes, of unit height, over a test that lasts `duration`."""

import numpy as np

from tests.generated.slab import Flux


def steady(rng, duration):
    return Flux.through([(0, 1)])


def pulsed(rng, duration):
    """One to three pulses of different heights, square or with sloping sides."""
    count, corners = rng.integers(1, 4), [(0, 0)]
    slot = duration / count
    for index in range(count):
        start, width = slot * (index + rng.uniform(0.02, 0.3)), slot * rng.uniform(0.2, 0.55)
        side, height = width * rng.choice([0, 0.1, 0.4]), rng.uniform(0.5, 1)
        end = start + width
        corners += [(start, 0), (start + side, height), (end - side, height), (end, 0)]
    return Flux.through(corners)


def cycled(rng, duration):
    """Four to eight cycles of a square or a triangular wave."""
    count, duty, low = rng.integers(4, 9), rng.uniform(0.3, 0.6), rng.choice([0, 0.3])
    square, triangle = [(0, low), (0, 1), (duty, 1), (duty, low)], [(0, low), (duty, 1)]
    cycle = square if rng.random() < 0.6 else triangle
    corners = [((n + phase) * duration / count, q) for n in range(count) for phase, q in cycle]
    return Flux.through([*corners[1 if cycle is square else 0 :], (duration, low)])


def spiked(rng, duration):
    """A steady flux with a spike of 0.2 % to 2 % of the test, enough to make the face's peak."""
    share = log_uniform(rng, 0.002, 0.02)
    start, width = duration * rng.uniform(0.15, 0.85), duration * share
    base = np.sqrt(share) * rng.uniform(0.3, 0.9)
    return Flux.through([(0, base), (start, base), (start + width / 2, 1), (start + width, base)])


LOADS = {load.__name__: load for load in (steady, pulsed, cycled, spiked)}


def log_uniform(rng, lower, upper):
    return float(np.exp(rng.uniform(np.log(lower), np.log(upper))))


def pick(rng, **weights):
    """One of the keywords, with a chance in proportion to its value."""
    chances = np.array(list(weights.values()), float)
    return str(rng.choice(list(weights), p=chances / chances.sum()))


def model_keys(is_steady):
    """The same slab in closed form, or for the solver."""
    if is_steady:
        return {"kind": "slab"}
    layer = {"thickness": "thickness", "k": "k", "rho_c": "rho_c"}
    return {"kind": "wall", "layers": [layer], "front": {"flux": "q"}}
