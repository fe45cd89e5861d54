"""A belief network as a diagram, without Graphviz."""

from graphlib import TopologicalSorter

import numpy as np
import pymc as pm
from matplotlib.axes import Axes
from pytensor.graph.traversal import ancestors

from thermal_pymc.report.style import axes, literal


def plot_network(model: pm.Model, *, biases: bool = True, ax: Axes | None = None) -> Axes:
    """Circles are uncertain, squares are computed, triangles are biases; grey is observed."""
    ax = axes(ax, (5.0, 3.6))
    named = [*model.basic_RVs, *model.deterministics]
    nodes = [node for node in named if biases or not node.name.startswith("bias_")]
    parents = {
        node: [p for p in ancestors(node.owner.inputs, blockers=named) if p in nodes]
        for node in nodes
    }
    level: dict = {}
    for node in TopologicalSorter(parents).static_order():
        level[node] = max((level[parent] + 1 for parent in parents[node]), default=0)
    # A bias sits just above the reading that it shifts, and readings make up the bottom row.
    bottom = max(level.values())
    for node in nodes:
        if node in model.observed_RVs:
            level[node] = bottom
        elif node.name.startswith("bias_") and not node.name.endswith("_share"):
            level[node] = bottom - 1
    place: dict = {}
    for row in range(bottom + 1):
        members = sorted((n for n in nodes if level[n] == row), key=lambda n: _side(n.name))
        across = np.linspace(-1, 1, len(members) + 2)[1:-1] * (1.5 if row == bottom - 1 else 1)
        place |= {node: (x, -row) for node, x in zip(members, across, strict=True)}
    arrow = {"arrowstyle": "-|>", "color": "black", "shrinkA": 22, "shrinkB": 22}
    for node, (x, y) in place.items():
        shape = "s" if node in model.deterministics else "^" if "bias_" in node.name else "o"
        fill = "0.85" if node in model.observed_RVs else "white"
        ax.scatter(x, y, 2400 if shape == "^" else 1300, fill, marker=shape, edgecolors="black")
        drop = -12 if shape == "^" else 0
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
    ax.set(xlim=(-1.1, 1.1), ylim=(-bottom - 0.4, 0.4))
    ax.set_axis_off()
    return ax


def _side(name: str) -> int:
    """Puts the temperature's bias and reading on the right, and the inputs' on the left."""
    return 1 if name.endswith("_T") else -1 if name.startswith(("bias_", "D_")) else 0
