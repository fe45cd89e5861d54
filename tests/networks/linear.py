"""Models that are linear in their inputs, so that correlated normals have closed forms."""

import numpy as np

TIMES = np.array([40.0, 100.0, 200.0])


def line(a, b):
    """Sensors × times."""
    return 20 + a * TIMES[None] / 100 + b


def parabola(a, b, c):
    return line(a, b) + c * (TIMES / 100) ** 2
