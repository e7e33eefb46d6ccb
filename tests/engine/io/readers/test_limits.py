"""Oversized and malformed inputs end in a `DlsmError`."""

import random

import pytest

from dlsm.engine.errors import DlsmError
from tests.support.edge_sets import get_edge_set
from tests.support.input_mutations import SAMPLES, mutate_bytes

BANNER = "%%MatrixMarket matrix {} real general\n"
OVERSIZED_INPUTS = {
    "vertices.net": ("*Vertices 1999999999\n*Arcs\n1 2\n", "the limit is"),
    "nodes.mtx": (BANNER.format("coordinate") + "50000000 50000000 1\n1 2 1\n", "the limit is"),
    "entries.mtx": (BANNER.format("coordinate") + "5 5 20000000000\n1 2 1\n", "only 3 lines"),
    "dense.mtx": (BANNER.format("array") + "90000 90000\n1\n", "only 3 lines"),
    "wide.csv": (('"a",' * 300_000 + '"b"\n') * 2, "the limit is 100,000"),
    "long.csv": ("a" * 9_000_000, "the limit"),
    "deep.gml": ("graph [ " + "a [ " * 50_000 + "] " * 50_001, "100 levels"),
    "deep.graphml": ("<a>" * 50_000 + "</a>" * 50_000, "100 levels"),
    "deep.jsonl": ("[" * 500_000, "cannot be read as JSON"),
}


@pytest.mark.parametrize("name", OVERSIZED_INPUTS)
def test_oversized_input_is_rejected(write_file, load_graph, name):
    text, message = OVERSIZED_INPUTS[name]
    with pytest.raises(DlsmError, match=message):
        load_graph(write_file(text, name))


@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_input_gives_a_valid_graph_or_a_dlsm_error(write_file, load_graph, name):
    rng = random.Random(0)
    assert load_graph(write_file(SAMPLES[name], name)).edge_count >= 2
    for _ in range(25):
        try:
            graph = load_graph(write_file(mutate_bytes(SAMPLES[name].encode(), rng), name))
        except DlsmError:
            continue
        assert len(get_edge_set(graph)) == graph.edge_count * (2 if graph.undirected else 1)
