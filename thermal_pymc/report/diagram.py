"""A belief network as a diagram, without Graphviz."""

from graphlib import TopologicalSorter

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from thermal_pymc.report.style import axes, literal

_Parents = dict[TensorVariable, list[TensorVariable]]


def plot_network(model: pm.Model, *, biases: bool = True, ax: Axes | None = None) -> Axes:
    """Draw a belief network, with an arrow to each variable from those that it depends on.

    Circles are uncertain, squares are computed and triangles are biases. Grey is observed.

    Parameters
    ----------
    model : pm.Model
        What `network` returned, or another small model.
    biases : bool, default True
        Whether to show the variables whose names begin with `bias_`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        With the frame and the ticks turned off.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-2005", "my-study"))
    >>> ax = tp.plot_network(tp.network(study, 1), biases=False)
    >>> sorted(label.get_text() for label in ax.texts if label.get_text())
    ['D_T', 'D_q', 'T', 'k', 'q', 'rho_c']
    """
    ax = axes(ax, (5.0, 3.6))
    parents = _parents(model, biases)
    place = _places(model, parents)
    arrow = {"arrowstyle": "-|>", "color": "black", "shrinkA": 22, "shrinkB": 22}
    for node, (x, y) in place.items():
        shape = _shape(model, node)
        fill = "0.85" if node in model.observed_RVs else "white"
        # A triangle has room for its name only if it is larger, and then only near its base.
        area, drop = (2400, -12) if shape == "^" else (1300, 0)
        ax.scatter(x, y, area, fill, marker=shape, edgecolors="black")
        ax.annotate(
            literal(node.name),
            (x, y),
            (0, drop),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize="small",
        )
        for parent in parents[node]:
            ax.annotate("", (x, y), place[parent], arrowprops=arrow)
    lowest = min(y for _, y in place.values())
    ax.set(xlim=(-1.1, 1.1), ylim=(lowest - 0.4, 0.4))
    ax.set_axis_off()
    return ax


def _parents(model: pm.Model, biases: bool) -> _Parents:
    """Each node to draw, with the drawn nodes that it depends on directly."""
    named = [*model.basic_RVs, *model.deterministics]
    nodes = [node for node in named if biases or not node.name.startswith("bias_")]
    return {
        node: [each for each in ancestors(node.owner.inputs, blockers=named) if each in nodes]
        for node in nodes
    }


def _places(model: pm.Model, parents: _Parents) -> dict[TensorVariable, tuple[float, int]]:
    """Each node's x and y. The top row is at y = 0, and a node lies below all of its parents."""
    level: dict[TensorVariable, int] = {}
    for node in TopologicalSorter(parents).static_order():
        level[node] = max((level[parent] + 1 for parent in parents[node]), default=0)
    # A bias sits just above the reading that it shifts, and readings make up the bottom row.
    bottom = max(level.values())
    for node in parents:
        if node in model.observed_RVs:
            level[node] = bottom
        elif node.name.startswith("bias_") and not node.name.endswith("_share"):
            level[node] = bottom - 1
    place: dict[TensorVariable, tuple[float, int]] = {}
    for row in range(bottom + 1):
        members = [node for node in parents if level[node] == row]
        members.sort(key=lambda node: _side(node.name))
        # The row with the biases is spread wider, to leave room for their triangles.
        spread = 1.5 if row == bottom - 1 else 1
        across = np.linspace(-1, 1, len(members) + 2)[1:-1] * spread
        place |= {node: (x, -row) for node, x in zip(members, across, strict=True)}
    return place


def _shape(model: pm.Model, node: TensorVariable) -> str:
    """Matplotlib's marker for the node: a square, a triangle or a circle."""
    if node in model.deterministics:
        return "s"
    return "^" if "bias_" in node.name else "o"


def _side(name: str) -> int:
    """Puts the temperature's bias and reading on the right, and the inputs' on the left."""
    if name.endswith("_T"):
        return 1
    return -1 if name.startswith(("bias_", "D_")) else 0
