"""Node-link diagrams of generated networks and, on request, of real ones."""

from itertools import product
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import Normal, Stroke
from scipy import sparse
from scipy.sparse import csgraph

from knockon.data import Experiment, Network
from knockon.numerics.arrays import Floats
from knockon.reporting.plots import MUTED_COLOUR, REAL_DATA_COLOUR, TEXT_COLOUR, create_figure

MAX_GROUP_COUNT = 3
MAX_NODE_COUNT = 70  # in one panel
MIN_CROWDED_NODE_COUNT = 40  # from which the markers are smaller
COLOUR_RANGE_QUANTILES = (0.02, 0.98)
WEAK_EDGE_STYLE: dict[str, Any] = {"color": MUTED_COLOUR, "linewidth": 0.8}
# A white line on a wider dark stroke appears as a double line.
STRONG_EDGE_STYLE: dict[str, Any] = {
    "color": "white",
    "linewidth": 1.0,
    "path_effects": [Stroke(linewidth=2.6, foreground=TEXT_COLOUR), Normal()],
}
UNTREATED_NODE_STYLE: dict[str, Any] = {"marker": "o", "edgecolor": TEXT_COLOUR, "linewidth": 0.6}
TREATED_NODE_STYLE: dict[str, Any] = {"marker": "s", "edgecolor": REAL_DATA_COLOUR, "linewidth": 1.8}


def plot_networks(sample: Experiment, real: Experiment | None = None) -> Figure:
    """Draw the groups of `sample` at the quartiles of group size.

    Args:
        sample: Generated data. They alone determine the colour scale and the threshold of strong ties.
        real: Data with groups of the same sizes, to draw above them. This discloses the ties, treatment and
            outcome of each unit that is drawn.
    """
    groups = _choose_groups(sample.network)
    colour_scale = _build_colour_scale(sample)
    weight_threshold = None
    if sample.network.weighted and sample.network.nominations.nnz:
        weight_threshold = float(np.median(sample.network.nominations.data))

    data_sets = {"Twin": sample} if real is None else {"Real": real, "Twin": sample}
    if len(groups) > 1:
        grid_shape = (len(data_sets), len(groups))
        height = 0.4 + 3.3 * len(data_sets)
    else:
        grid_shape = (1, len(data_sets))
        height = 5
    with create_figure(10.4, height) as figure:
        panels = figure.subplots(*grid_shape, squeeze=False).flat
        for axes, (label, group) in zip(panels, product(data_sets, groups), strict=True):
            data = data_sets[label]
            _draw_group(
                axes, label, data.subset(data.network.groups == group), colour_scale, weight_threshold
            )
        outcome_name = sample.outcome_metadata.name
        figure.colorbar(colour_scale, ax=figure.axes, shrink=0.5, label=outcome_name, aspect=30)
        figure.legend(handles=_build_legend_handles(weight_threshold), loc="outside lower center", ncols=5)
    return figure


def _choose_groups(network: Network) -> list[int]:
    """Return the indices of the distinct groups at evenly spaced quantiles of size."""
    groups_by_size = np.argsort(network.group_sizes, kind="stable")
    ranks = np.arange(1, MAX_GROUP_COUNT + 1) * len(groups_by_size) // (MAX_GROUP_COUNT + 1)
    return list(dict.fromkeys(groups_by_size[ranks]))


def _build_colour_scale(sample: Experiment) -> ScalarMappable:
    outcome = np.zeros(1) if sample.outcome is None else sample.outcome
    low, high = np.nanquantile(outcome, COLOUR_RANGE_QUANTILES, method="nearest")
    return ScalarMappable(Normalize(low, high), "YlGnBu")


def _draw_group(
    axes: Axes, label: str, group: Experiment, colour_scale: ScalarMappable, weight_threshold: float | None
) -> None:
    title = f"{label}: {len(group.network):,} units"
    if len(group.network) > MAX_NODE_COUNT:
        group = _extract_neighbourhood(group)
        title += f", {len(group.network)} shown"
    positions = _compute_layout(group.network)
    _draw_edges(axes, group.network, positions, weight_threshold)
    _draw_nodes(axes, group, positions, colour_scale)
    axes.set_title(title)
    axes.margins(0.07)
    axes.set_axis_off()


def _extract_neighbourhood(group: Experiment) -> Experiment:
    """Return the `MAX_NODE_COUNT` units nearest the unit at the upper quartile of degree."""
    network = group.network
    centre = np.argsort(network.degree)[3 * len(network) // 4]
    distances = csgraph.dijkstra(network.undirected_adjacency, indices=centre)
    distance_ranks = distances.argsort(kind="stable").argsort()
    return group.subset(distance_ranks < MAX_NODE_COUNT)


def _compute_layout(network: Network) -> Floats:
    """Return Kamada-Kawai node positions, shape (N, 2)."""
    if len(network) == 1:
        return np.zeros((1, 2))
    # The exponent shortens long paths, and separate components are about as far apart as the longest path.
    distances = csgraph.shortest_path(network.undirected_adjacency) ** 0.75
    distances[np.isinf(distances)] = 0.8 * distances[np.isfinite(distances)].max() + 0.6
    target_lengths = {node: dict(enumerate(row)) for node, row in enumerate(distances)}
    graph = nx.from_scipy_sparse_array(network.undirected_adjacency)
    return np.array(list(nx.kamada_kawai_layout(graph, target_lengths).values()))


def _draw_edges(axes: Axes, network: Network, positions: Floats, weight_threshold: float | None) -> None:
    """Draw the ties. A strong tie has a weight above `weight_threshold` or, if that is None, is mutual."""
    nominations = network.nominations
    if weight_threshold is None:
        edges = sparse.triu(nominations + nominations.T).tocoo()
        is_strong = edges.data > 1
    else:
        edges = sparse.triu(nominations.maximum(nominations.T)).tocoo()
        is_strong = edges.data > weight_threshold
    segments = np.stack([positions[edges.row], positions[edges.col]], axis=1)
    axes.add_collection(LineCollection(list(segments[~is_strong]), **WEAK_EDGE_STYLE))
    axes.add_collection(LineCollection(list(segments[is_strong]), **STRONG_EDGE_STYLE))


def _draw_nodes(axes: Axes, group: Experiment, positions: Floats, colour_scale: ScalarMappable) -> None:
    """Draw the units. The colour is the outcome, and a unit without one is small and white."""
    node_count = len(group.network)
    outcome = np.full(node_count, np.nan) if group.outcome is None else group.outcome
    treatment = np.zeros(node_count, dtype=bool) if group.treatment is None else group.treatment
    is_missing = np.isnan(outcome)
    colours = np.where(is_missing[:, None], 1.0, colour_scale.to_rgba(np.nan_to_num(outcome)))
    full_area = 110 if node_count < MIN_CROWDED_NODE_COUNT else 60
    areas = np.where(is_missing, 0.35, 1) * full_area
    for mask, style in ((~treatment, UNTREATED_NODE_STYLE), (treatment, TREATED_NODE_STYLE)):
        x, y = positions[mask].T
        axes.scatter(x, y, s=areas[mask], c=colours[mask], zorder=3, **style)


def _build_legend_handles(weight_threshold: float | None) -> list[Line2D]:
    def build_node_handle(label: str, style: dict[str, Any], size: float) -> Line2D:
        return Line2D(
            [], [], label=label, marker=style["marker"], ms=size, mfc="white", mec=style["edgecolor"], ls=""
        )

    if weight_threshold is None:
        strong_edge_label = "strong tie: both named each other"
    else:
        strong_edge_label = f"strong tie: weight above {weight_threshold:g}"
    return [
        build_node_handle("treated", TREATED_NODE_STYLE, 9),
        build_node_handle("untreated", UNTREATED_NODE_STYLE, 9),
        build_node_handle("no outcome (small)", UNTREATED_NODE_STYLE, 5),
        Line2D([], [], label="tie", **WEAK_EDGE_STYLE),
        Line2D([], [], label=strong_edge_label, **STRONG_EDGE_STYLE),
    ]
