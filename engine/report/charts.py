"""The report's charts, each as SVG text. None contains user text, which matplotlib would parse as mathematics."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

from dlsm.engine.analysis.memberships import HierarchyLink

# The saturated colors of tab20 and then the pale ones, without its grays.
COLORS = [to_hex(color) for color in colormaps["tab20"](np.r_[0:14:2, 16:20:2, 1:14:2, 17:20:2])]
GRAY = "#b0b0b0"
MAX_HEAT_MAP_ROW_COUNT = 400
MIN_LABELED_ROW_FRACTION = 0.04
MAX_DENDROGRAM_LEAF_COUNT = 40


class ScatterPanel(NamedTuple):
    """A statistic against a degree. Both arrays are `[sample_size]`."""

    degree_name: str
    degrees: np.ndarray
    statistic_name: str
    values: np.ndarray


def get_color(group: int) -> str:
    """Return the hex color of a community or label. It is gray for −1 and beyond the palette."""
    return COLORS[group] if 0 <= group < len(COLORS) else GRAY


def plot_training_curves(records: Sequence[Mapping[str, Any]], best_step: int) -> str:
    """Plot the loss of each log record, and any validation metrics."""
    validations = [record for record in records if "validation" in record]
    figure, axes = _create_figure(2 if validations else 1)
    axes[0].plot([record["step"] for record in records], [record["loss"] for record in records], marker=".", ms=2)
    axes[0].set(xlabel="step", ylabel="training loss")
    if validations:
        steps = [record["step"] for record in validations]
        for name in validations[0]["validation"]:
            axes[1].plot(steps, [record["validation"][name] for record in validations], marker=".", label=name)
        axes[1].axvline(best_step, color=GRAY, linestyle=":", label="best step")
        axes[1].set(xlabel="step", ylabel="validation metric")
        axes[1].legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return _render_svg(figure)


def plot_degree_scatters(panels: Sequence[ScatterPanel], communities: np.ndarray) -> str:
    """Plot each panel, with points colored by `communities` `[sample_size]`."""
    figure, axes = _create_figure(len(panels))
    colors = [get_color(community) for community in communities]
    for axis, panel in zip(axes, panels, strict=True):
        axis.scatter(panel.degrees, panel.values, s=7, c=colors, alpha=0.6, linewidths=0, rasterized=True)
        axis.set_xscale("symlog", linthresh=1, linscale=0.3)
        limits = (panel.degrees.min() * 0.8 - 0.2, panel.degrees.max() * 1.3 + 1)
        axis.set(xlabel=panel.degree_name, ylabel=panel.statistic_name, xlim=limits)
    return _render_svg(figure)


def plot_membership_heat_maps(memberships: Mapping[int, np.ndarray], communities: np.ndarray) -> str:
    """Plot each layer's `[sample_size, width]`. Rows are ordered by community, and columns by where they peak."""
    figure, axes = _create_figure(len(memberships), height=3.6)
    rows = np.argsort(communities, kind="stable")[:: math.ceil(len(communities) / MAX_HEAT_MAP_ROW_COUNT)]
    distinct_communities, starts, sizes = np.unique(communities[rows], return_index=True, return_counts=True)
    is_labeled = sizes >= MIN_LABELED_ROW_FRACTION * len(rows)
    for axis, (layer_number, values) in zip(axes, memberships.items(), strict=True):
        community_means = np.add.reduceat(values[rows], starts) / sizes[:, None]
        columns = np.argsort(community_means.argmax(0), kind="stable")
        image = axis.imshow(values[rows][:, columns], "Blues", aspect="auto", interpolation="none")
        axis.set_yticks((starts + sizes / 2)[is_labeled], distinct_communities[is_labeled].astype(str))
        axis.set(xticks=[], xlabel=f"{len(columns)} communities of layer {layer_number}", ylabel="nodes, by community")
        axis.hlines((starts + sizes)[is_labeled] - 0.5, -0.5, len(columns) - 0.5, "white", linewidths=0.6)
        figure.colorbar(image, shrink=0.8)
    return _render_svg(figure)


def plot_dendrogram(positions: np.ndarray, communities: np.ndarray) -> str:
    """Plot the average linkage of the centers of the largest communities. There must be at least two."""
    figure, (axis,) = _create_figure(1, height=2.6, width=9)
    leaves = np.unique(communities)[:MAX_DENDROGRAM_LEAF_COUNT]
    linkage = hierarchy.linkage([positions[communities == leaf].mean(0) for leaf in leaves], "average")
    hierarchy.dendrogram(linkage, ax=axis, labels=leaves, link_color_func=lambda _: "#555555", leaf_font_size=9)
    for label in axis.get_xticklabels():
        label.set(color=get_color(int(label.get_text())), fontweight="bold")
    axis.set(xlabel="community", ylabel="distance between centers")
    return _render_svg(figure)


def plot_ladder(layer_sizes: Mapping[int, Mapping[int, int]], links: Sequence[HierarchyLink]) -> str:
    """Plot a row of communities for each layer. Each is scaled by its size and drawn under its first linked parent."""
    figure, (axis,) = _create_figure(1, height=0.6 + 1.1 * len(layer_sizes), width=9)
    max_size = max(size for sizes in layer_sizes.values() for size in sizes.values())
    max_weight = max(link["weight"] for link in links)
    x_positions: dict[tuple[int, int], float] = {}
    for layer, sizes in layer_sizes.items():
        layer_links = [link for link in links if link["layer"] == layer]
        parent_x = {link["community"]: x_positions[layer - 1, link["parent"]] for link in reversed(layer_links)}
        for index, community in enumerate(sorted(sizes, key=lambda community: parent_x.get(community, 1))):
            x = x_positions[layer, community] = (index + 0.5) / len(sizes)
            axis.scatter(x, -layer, 20 + 200 * sizes[community] / max_size, "#9ecae1", zorder=2)
            axis.text(x, -layer, str(community), ha="center", va="center", fontsize=6)
        for link in layer_links:
            endpoints = [x_positions[layer - 1, link["parent"]], x_positions[layer, link["community"]]]
            axis.plot(endpoints, [1 - layer, -layer], color=GRAY, linewidth=1.5 * link["weight"] / max_weight, zorder=1)
    axis.set_yticks([-layer for layer in layer_sizes], [f"layer {layer}" for layer in layer_sizes])
    axis.set(xticks=[], ylim=(-len(layer_sizes) - 0.3, -0.7), frame_on=False)
    return _render_svg(figure)


def _create_figure(panel_count: int, height: float = 3.0, width: float | None = None) -> tuple[Figure, list[Axes]]:
    figure = Figure((width or min(4.5 * panel_count, 11), height), layout="constrained")
    axes = list(figure.subplots(1, panel_count, squeeze=False)[0])
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _render_svg(figure: Figure) -> str:
    text = io.StringIO()
    with rc_context({"svg.hashsalt": "dlsm"}):  # With no date either, the output is reproducible.
        figure.savefig(text, format="svg", dpi=130, metadata={"Date": None})
    return text.getvalue()
