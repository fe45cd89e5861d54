"""The probability of a region of standard normal scores, by quadrature along rays.

The squared distance from the origin is χ² and independent of the direction. So a ray that enters
the region at a radius r gains P(χ² > r²), one that leaves it loses as much, and the probability is
the mean over all directions. Every mode of failure is crossed by some rays, so none is missed.
"""

import numpy as np
from scipy.special import chdtrc

RADII = np.linspace(0, 8.5, 69)


def ray_scores(dimensions):
    """Evenly spread rays, shape (directions, radii, dimensions), in up to three dimensions."""
    if dimensions == 1:
        directions = np.array([[-1.0], [1.0]])
    elif dimensions == 2:
        angles = 2 * np.pi * np.arange(128) / 128
        directions = np.c_[np.cos(angles), np.sin(angles)]
    else:  # a Fibonacci lattice on the sphere
        heights = (np.arange(1200) + 0.5) / 600 - 1
        angles, widths = np.pi * (3 - np.sqrt(5)) * np.arange(1200), np.sqrt(1 - heights**2)
        directions = np.c_[widths * np.cos(angles), widths * np.sin(angles), heights]
    return directions[:, None] * RADII[:, None]


def probability_over_zero(excess, dimensions):
    """That `excess` is positive, from its values at `ray_scores(dimensions)`."""
    is_over = excess > 0
    ray, step = np.nonzero(is_over[:, 1:] != is_over[:, :-1])
    inner, outer = excess[ray, step], excess[ray, step + 1]
    crossings = RADII[step] + RADII[1] * inner / (inner - outer)
    gains = np.sign(outer - inner) * chdtrc(dimensions, crossings**2)
    return float(is_over[:, 0].mean() + gains.sum() / len(excess))
