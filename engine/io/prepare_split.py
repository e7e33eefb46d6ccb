"""Preparing a split, from random draws or from the user's validation and test pairs."""

from dlsm.engine.config.options import DataSource, EdgeColumnOptions
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.graph.split import Split, create_split
from dlsm.engine.io.readers.locations import get_input_paths
from dlsm.engine.io.readers.pairs import read_pairs
from dlsm.engine.storage.paths import StrPath


def prepare_split(
    graph: Graph,
    out: StrPath,
    *,
    seed: int,
    valid_fraction: float = 0.05,
    test_fraction: float = 0.1,
    valid: DataSource = None,
    test: DataSource = None,
    options: EdgeColumnOptions | None = None,
) -> Split:
    """Store a split of `graph` at `out`, which may be absent, empty, or hold the same split.

    Args:
        valid, test: Labeled pairs that replace the random part. They are read by the graph's column names.
        options: The options with which the graph was read. Only `encoding` is used, in place of the stored one.

    Raises:
        DlsmError: The pairs are invalid, no training edge would remain, or `out` holds another split.
    """
    encoding = options.get("encoding") if options else None
    parts: dict[str, Pairs | float] = {"valid": valid_fraction, "test": test_fraction}
    for name, source in (("valid", valid), ("test", test)):
        if source is not None:
            parts[name] = read_pairs(
                source,
                graph,
                labels="required",
                options={"encoding": encoding},
                remedy="list every id in a file and pass it as `nodes`",
            )
    return create_split(graph, out, seed, parts, get_input_paths(valid, test))
