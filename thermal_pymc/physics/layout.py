"""The arrays that `assembly.py` writes and `kernel.py` reads.

A thermal network is made of these:

- A *node* is a point of the mesh, with one temperature.
- A *curve* is a piecewise polynomial of temperature, such as a material's enthalpy. Each of its
  pieces is a *segment*. Its *shift* slides it along the temperature axis, which lets a melting
  point be an input.
- A *term* is one curve at one node's temperature. The *stored* terms come first, and add up to the
  nodes' energy. The *source* terms follow, and add up to the heat put in. The rest serve links.
- A *link* carries heat between two nodes: a conductance times the difference of two terms.
- A *history* is a factor on source terms, with one value for each stage of each time step.

`Network` holds what stays the same whatever the inputs are, and `Row` holds what they change.

Numba builds these names into the compiled kernel, and its cache watches only `kernel.py`. After
changing an order here, edit that file too, or the old order stays in use.
"""

from typing import NamedTuple

import numpy as np


class Network(NamedTuple):
    """The constants of a solve. They are all arrays, so that they can be inputs of an Op."""

    # Counts and offsets, with the entries named below.
    sizes: np.ndarray
    # Terms × the `TERM_` columns.
    terms: np.ndarray
    # Links × the `LINK_` columns.
    links: np.ndarray
    # The segments of one curve after another × the `SEGMENT_` columns.
    segments: np.ndarray
    # For each node, the curve whose shift is its melting point, or `NEVER_MELTS`.
    melting_curves: np.ndarray
    # The times (s) at which the steps begin and end, ascending from zero.
    steps: np.ndarray
    # For each node, its ascending coordinate on the axis along which readings are placed.
    positions: np.ndarray
    # For each node, the first of the four nodes that interpolate a reading at or just short of it.
    stencils: np.ndarray
    # For each step, the first of the four ends of steps that interpolate a reading within it.
    step_stencils: np.ndarray


class Row(NamedTuple):
    """Views of the flat row of numbers that describes one solve, or of its gradient.

    The row begins with the uniform initial temperature (K). These parts follow, in this order.
    """

    # For each stored term and then each source term, its factor: a volume, say, or an area.
    weights: np.ndarray
    # For each link, the factor on the difference of its terms.
    conductances: np.ndarray
    # For each curve, the temperature (K) that its argument is measured from.
    shifts: np.ndarray
    # Segments × `sizes[ORDER]`, flattened, from the constant to the highest power.
    coefficients: np.ndarray
    # Histories × `sizes[STAGES]`, flattened.
    histories: np.ndarray
    # The readings' positions, then their times (s), and for the adjoint then their cotangents.
    readings: np.ndarray


# The entries of `Network.sizes`.
HALF_BAND = 0  # The largest difference between the numbers of two linked nodes.
STORED_END = 1  # Where the stored terms end and the source terms begin.
SOURCES_END = 2  # Where the source terms end and the links' terms begin.
ORDER = 3  # How many coefficients each segment has.
STAGES = 4  # How many values each history has, which is two for each step.
# The remaining entries say where each part of `Row` ends in the flat row.
WEIGHTS_END = 5
CONDUCTANCES_END = 6
SHIFTS_END = 7
COEFFICIENTS_END = 8
HISTORIES_END = 9

# The columns of `Network.terms`.
TERM_NODE = 0
TERM_CURVE = 1
TERM_HISTORY = 2  # Only source terms use it.
TERM_FIRST_SEGMENT = 3  # The first segment of the term's curve, where a search can start.

# The columns of `Network.links`. A positive flow runs from end a to end b.
LINK_TERM_A = 0
LINK_TERM_B = 1
LINK_NODE_A = 2
LINK_NODE_B = 3
# Where the matrix entries (a, a), (a, b), (b, a) and (b, b) lie. See `band_index`.
LINK_AA = 4
LINK_AB = 5
LINK_BA = 6
LINK_BB = 7

# The columns of `Network.segments`, in kelvin from the curve's shift.
SEGMENT_LOWER = 0  # It is −∞ for a curve's first segment.
SEGMENT_UPPER = 1  # It is +∞ for a curve's last segment.
SEGMENT_ORIGIN = 2  # The polynomial is in the distance from here.

NEVER_MELTS = -1


def band_index(row: np.ndarray, column: np.ndarray, half_band: int) -> np.ndarray:
    """Where an entry of a banded matrix lies, if each row keeps only the entries in the band."""
    diagonal = row * (2 * half_band + 1) + half_band
    return diagonal + (column - row)
