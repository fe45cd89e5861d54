"""Functions whose posteriors one normal cannot describe."""

import numpy as np


def product(a, b, times):
    return 20 + a * b * np.asarray(times) / 100


def effusive(k, c, times):
    return 20 + 3000 * np.sqrt(np.asarray(times) / (k * c))


def wave(a, times):
    return 20 + 5 * np.sin(a * np.asarray(times))


def square(a, times):
    return 20 + a * a * np.asarray(times) / 100


def lopsided(a, times):
    return square(np.where(a > 0, a, 30 * a), times)


def line(a, times):
    return product(a, 1.0, times)


def line_up_to_ten(a, times):
    if a > 10:
        raise ValueError("diverged")
    return line(a, times)
