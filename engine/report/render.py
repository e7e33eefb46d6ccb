"""The report as one HTML page, with no script and no external resource."""

import base64
import logging
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import jinja2
import numpy as np

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.artifacts.training_log import read_log
from dlsm.engine.errors import DlsmError
from dlsm.engine.io.writers.formats import get_file_format
from dlsm.engine.report import charts
from dlsm.engine.report.data import NodeName, ReportData
from dlsm.engine.storage.atomic import write_file_atomically

logger = logging.getLogger("dlsm")

MAX_TEXT_LENGTH = 80
MAP_SIZE = 500  # In SVG units.

type Metrics = Mapping[str, Any]  # The result of `evaluate`: numbers, and objects of numbers.


class MapPoint(NamedTuple):
    """A node on the map, in SVG units."""

    name: NodeName
    x: float
    y: float
    radius: float


class MapColoring(NamedTuple):
    """One copy of the map."""

    title: str
    groups: np.ndarray  # [sample_size] indices into `names`, or −1.
    names: list[str]


def write_report(run: RunDirectory, path: Path, evaluate: Callable[[], Metrics]) -> Path:
    """Write the report of `run` atomically, and return `path`.

    `evaluate` returns the test metrics. If it raises `DlsmError`, the page omits them and a warning says why.

    Raises:
        DlsmError: `path` does not end in `.html` or `.htm`, or cannot be written.
    """
    get_file_format(path, (".html", ".htm"))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "color": charts.get_color,
        "node_name": _format_node_name,
        "number": _format_number,
        "shorten": _shorten,
        "uri": _encode_svg,
    }
    with write_file_atomically(path) as temporary_path:
        context = _build_context(run, _evaluate_test_pairs(run, evaluate))
        temporary_path.write_text(environment.get_template("report.html").render(context), "utf-8")
    return path


def _evaluate_test_pairs(run: RunDirectory, evaluate: Callable[[], Metrics]) -> Metrics:
    if not len(run.split.test.sources):
        return {}
    try:
        return evaluate()
    except DlsmError as error:
        logger.warning("The report omits the test metrics. %s", error)
        return {}


def _build_context(run: RunDirectory, test_metrics: Metrics) -> dict[str, Any]:
    assert run.summary is not None
    data = ReportData(run)
    statistics = [statistic for _, statistic in data.statistic_pairs]
    return {
        "run_name": PurePosixPath(run.storage.name).name,
        "graph": run.graph,
        "training": run.summary,
        "settings": run.plan,
        "pair_metrics": _select_pair_metrics(run.summary["validation"] or {}, test_metrics),
        "ranking_metrics": _select_ranking_metrics(test_metrics),
        "communities": data.communities.summary,
        "typical_nodes": data.list_typical_nodes(),
        "has_derived_memberships": data.has_derived_memberships,
        "color_count": len(charts.COLORS),
        "map_size": MAP_SIZE,
        "map_points": _compute_map_points(data),
        "map_colorings": _list_map_colorings(data),
        "statistics": statistics,
        "top_nodes": {item.name: data.find_top_nodes(item) for item in (data.out_degree, data.in_degree, *statistics)},
        "charts": _plot_charts(run, data, run.summary["best_step"]),
    }


def _select_pair_metrics(validation_metrics: Metrics, test_metrics: Metrics) -> dict[str, Metrics]:
    """Return the sampled metrics of each set of held-out pairs."""
    ranking_names = test_metrics.get("embedding", {})
    test_row = {
        name: value for name, value in test_metrics.items() if isinstance(value, float) and name not in ranking_names
    }
    return {name: row for name, row in {"validation": validation_metrics, "test": test_row}.items() if row}


def _select_ranking_metrics(test_metrics: Metrics) -> dict[str, Metrics]:
    """Return the metrics over all nodes of the default lists, of the embedding alone and of each baseline."""
    if "embedding" not in test_metrics:
        return {}
    default_row = {name: test_metrics[name] for name in test_metrics["embedding"]}
    return {"recommend": default_row, "embedding alone": test_metrics["embedding"], **test_metrics["baselines"]}


def _compute_map_points(data: ReportData) -> list[MapPoint]:
    points = data.project_sample()
    points = (points - (points.max(0) + points.min(0)) / 2) / max(np.ptp(points, axis=0).max(), 1e-30)
    points = (0.5 + 0.96 * points) * MAP_SIZE
    min_radius = 2 if len(points) > 200 else 5
    radii = np.clip(1.5 + 0.3 * np.sqrt(data.in_degree.read(data.sample_nodes)), min_radius, 8)
    return list(map(MapPoint, data.get_node_names(data.sample_nodes), points[:, 0], points[:, 1], radii))


def _list_map_colorings(data: ReportData) -> list[MapColoring]:
    names = [f"{index}: {_format_node_name(nodes[0])}" for index, nodes in enumerate(data.list_typical_nodes())]
    colorings = [MapColoring("community", data.sample_communities, names)]
    if data.graph.labels is not None:
        colorings.append(MapColoring("label", *data.read_sample_labels()))
    return colorings


def _plot_charts(run: RunDirectory, data: ReportData, best_step: int) -> dict[str, str]:
    """Return the SVG text of each chart that applies to the run."""
    panels = [
        charts.ScatterPanel(degree.name, degree.read(data.sample_nodes), item.name, item.read(data.sample_nodes))
        for degree, item in data.statistic_pairs
    ]
    images = {"scatters": charts.plot_degree_scatters(panels, data.sample_communities)}
    if records := read_log(run.log_path, run.manifest["summary"]["steps"]):
        images["curves"] = charts.plot_training_curves(records, best_step)
    if len(np.unique(data.sample_communities)) > 1:
        images["dendrogram"] = charts.plot_dendrogram(data.sample_positions, data.sample_communities)
    if data.sample_memberships:
        images["heat_maps"] = charts.plot_membership_heat_maps(data.sample_memberships, data.sample_communities)
    if links := data.select_ladder_links():
        images["ladder"] = charts.plot_ladder(data.select_ladder_communities(), links)
    return images


def _format_number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def _format_node_name(name: NodeName) -> str:
    return f"{name.side} {name.node_id}" if name.side else str(name.node_id)


def _shorten(value: object) -> str:
    text = str(value)
    return text if len(text) <= MAX_TEXT_LENGTH else text[: MAX_TEXT_LENGTH - 1] + "…"


def _encode_svg(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
