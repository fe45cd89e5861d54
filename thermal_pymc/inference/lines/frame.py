"""Where lines lie: their direction, the axes across them, and their feet."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

# A function from scores, shape (inputs, points), to one value for each point.
Response = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Frame:
    """A family of parallel lines, u(s) = foot + s · direction for |s| ≤ reach.

    Attributes
    ----------
    direction
        A unit vector, shape (inputs,).
    centre
        The mean of the feet, shape (inputs,). Like them, it is at right angles to `direction`.
    axes
        Orthonormal columns that span the other directions, shape (inputs, inputs − 1).
    spreads
        The standard deviation of the feet along each axis, shape (inputs − 1,).
    reach
        How far each line runs on either side of its foot.
    """

    direction: np.ndarray
    centre: np.ndarray
    axes: np.ndarray
    spreads: np.ndarray
    reach: float

    @classmethod
    def standard(cls, direction: np.ndarray, reach: float) -> "Frame":
        """Lines whose feet are distributed as the scores are, so that all have equal weight."""
        inputs = len(direction)
        return cls(direction, np.zeros(inputs), axes_across(direction), np.ones(inputs - 1), reach)

    def feet(self, normals: np.ndarray) -> np.ndarray:
        """Feet, shape (lines, inputs), from standard `normals`, shape (lines, inputs − 1)."""
        return self.centre + (normals * self.spreads) @ self.axes.T

    def log_weights(self, normals: np.ndarray, feet: np.ndarray) -> np.ndarray:
        """Each line's importance weight: the scores' density at its foot over the frame's own.

        log w = ½ (|normals|² − |foot|²) + Σ log spreads
        """
        return 0.5 * ((normals**2).sum(1) - (feet**2).sum(1)) + np.log(self.spreads).sum()

    def points(self, feet: np.ndarray, along: np.ndarray) -> np.ndarray:
        """One point on each line, shape (lines, inputs), at distances `along`, shape (lines,)."""
        return feet + along[:, None] * self.direction


def axes_across(direction: np.ndarray) -> np.ndarray:
    """Orthonormal columns at right angles to `direction`, shape (inputs, inputs − 1)."""
    return null_space(direction[None])


def steepest_ascent(slopes: np.ndarray, otherwise: np.ndarray) -> tuple[np.ndarray, float]:
    """The unit vector along a function's `slopes`, shape (inputs,), and their length.

    Where the function is flat, or has failed, the result is `otherwise` and a length of zero.
    """
    length = float(np.linalg.norm(slopes))
    return (slopes / length, length) if length > 0 else (otherwise, 0.0)
