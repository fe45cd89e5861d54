"""Where to run a simulator, to find a way to fail that its surrogate has never seen."""

from itertools import combinations, product

import numpy as np

from thermal_pymc.inference.lines.modes import sobol_normals, unit
from thermal_pymc.questions.compliance.states import States
from thermal_pymc.questions.compliance.survey import rarest_score

_CANDIDATES = 4096
_LEAST_RADIUS = 2.0  # in scores, for a requirement so loose that its own sphere has no corners


def exploring_points(
    states: States, count: int, corners: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` points or fewer, on and inside the sphere of scores that the requirement reaches.

    Up to `corners` of them come first, where two or more inputs are extreme together. Those with
    fewest inputs lead, since they reach furthest in each. The rest fill the largest holes in turn.
    """
    radius = max(rarest_score(states), _LEAST_RADIUS)
    is_explored = ~states.is_error
    if not (size := int(is_explored.sum())):
        return np.zeros((0, states.size))
    axes = np.eye(size)[states.is_input[is_explored]]
    chosen = [*_corners(axes, corners, rng)]
    # Half of the candidates are on the sphere, and half are inside it.
    radii = np.minimum(rng.uniform(0.3, 1.7, (_CANDIDATES, 1)), 1)
    candidates = radii * unit(sobol_normals(_CANDIDATES, size, rng))
    distances = np.linalg.norm(candidates, axis=1)
    for point in [*chosen, *axes, *-axes]:
        distances = np.minimum(distances, np.linalg.norm(candidates - point, axis=1))
    while len(chosen) < count and distances.max() > 0:
        chosen.append(point := candidates[distances.argmax()])
        distances = np.minimum(distances, np.linalg.norm(candidates - point, axis=1))
    points = np.zeros((len(chosen), states.size))
    points[:, is_explored] = radius * np.reshape(chosen, (-1, size))
    return points


def _corners(axes: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Unit vectors midway between two of `axes`, either way along each, then three, and so on."""
    corners = np.zeros((0, axes.shape[1]))
    for together in range(2, len(axes) + 1):
        if len(corners) >= most:
            break
        signs = np.array(list(product((1, -1), repeat=together)))
        groups = combinations(range(len(axes)), together)
        more = np.vstack([signs @ axes[list(group)] for group in groups])
        corners = np.vstack([corners, rng.permutation(unit(more))])
    return corners[:most]
