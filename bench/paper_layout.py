"""A paper's table pivoted for reading: a row per model, and a column per graph or swept value."""

from collections import defaultdict
from typing import Any

BELOW_PUBLISHED_MARK = " ▾"

type Row = dict[str, Any]


def pivot_results(results: list[Row], metrics: tuple[str, ...], compare_published: bool) -> list[Row]:
    """Return the rows to print. `compare_published` adds the published figures, and marks results below them."""
    rows: dict[str, Row] = defaultdict(dict)
    for result in results:
        text = " / ".join(result[metric].replace(" ", "") for metric in metrics) if result["splits"] else ""
        if "swept" in result:
            rows[f"{result['model']} on {result['graph']}"][result["swept"]] = text
            continue
        if compare_published and "published" in result:
            rows[f"{result['model']}, published"][result["graph"]] = result["published"]
            if result["splits"] and _is_below_published(result, metrics):
                text += BELOW_PUBLISHED_MARK
        rows[f"{result['model']}, {result['preset']}"][result["graph"]] = text
    return [{"": name} | row for name, row in rows.items()]


def _is_below_published(result: Row, metrics: tuple[str, ...]) -> bool:
    means = [float(result[metric].split()[0]) for metric in metrics]
    published_figures = map(float, result["published"].split(" / "))
    return any(mean < published for mean, published in zip(means, published_figures, strict=False))
