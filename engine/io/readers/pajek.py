"""Pajek files. NetworkX is not used: it reads one section of edges, and merges nodes that share a label."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlsm.engine.graph.node_index import as_text, format_value
from dlsm.engine.io.readers.columns import NUMBER
from dlsm.engine.io.readers.edges import EdgeList, create_numbered_ids
from dlsm.engine.io.readers.indexed_graph import IndexedGraph, read_indexed_graph
from dlsm.engine.io.readers.locations import LocalInput, make_read_error
from dlsm.engine.io.readers.request import EdgeRequest
from dlsm.engine.io.readers.text_blocks import read_blocks

log = logging.getLogger("dlsm")

VERTEX_LINE = re.compile(r"""(\d+)\s+(?:"(.*?)"(?=\s|$)|'(.*?)'(?=\s|$)|(\S+))""")
EDGE_KEYWORDS = ("*arcs", "*edges", "*arcslist", "*edgeslist", "*matrix")


class Section(NamedTuple):
    """A line such as `*Vertices 17 12`, and the lines below it."""

    keyword: str  # In lowercase.
    arguments: list[str]
    lines: list[str]


def read_pajek(file: LocalInput, request: EdgeRequest) -> EdgeList:
    """Read a `.net` or `.paj` file of one network. It is directed if it has a section of arcs or a matrix.

    In a two-mode network, the first mode holds the sources.
    """
    sections = _read_sections(file)
    directed = any(section.keyword.startswith(("*arcs", "*matrix")) for section in sections)
    try:
        vertices = next((section for section in sections if section.keyword == "*vertices"), None)
        if not vertices or not vertices.arguments or sum(section.keyword == "*network" for section in sections) > 1:
            raise ValueError("it must hold one network, with a line `*Vertices COUNT`")
        node_count = int(vertices.arguments[0])
        max_edge_count = sum(len(line) for section in sections for line in section.lines)
        numbers = as_text(create_numbered_ids(file.name, node_count, max_edge_count, first_id=1))
        # A second count is the size of the first mode. A matrix then has a column for each node of the second mode.
        column_offset = int(vertices.arguments[1]) if "".join(vertices.arguments[1:2]).isdecimal() else 0
        has_two_modes = 0 < column_offset < node_count
        pairs = []
        weights = []
        is_undirected = []
        for section in sections:
            for line, source, target, weight in _iterate_edges(section, column_offset):
                if not (1 <= source <= node_count and 1 <= target <= node_count):
                    raise ValueError(f"the line {format_value(line)} does not join two of its {node_count} vertices")
                pairs.append((source, target))
                weights.append(weight)
                is_undirected.append(section.keyword.startswith("*edges"))
        source_count = column_offset if has_two_modes and request.bipartite is not False else 0
        labels = _read_labels(file.name, vertices.lines, node_count, source_count)
    except ValueError as error:
        raise make_read_error(file.name, "Pajek", error) from None
    node_ids = pa.array(labels, pa.large_string()) if labels else numbers
    sources, targets = np.array(pairs, np.int64).reshape(-1, 2).T - 1
    graph = IndexedGraph(file.name, node_ids, sources, targets, not directed, np.array(is_undirected, bool))
    if any(weight != 1 for weight in weights):
        graph.attributes = {"weight": weights}
    if has_two_modes:
        graph.is_target = np.arange(node_count) >= column_offset
        graph.side_evidence = "it declares two modes"
    return read_indexed_graph(graph, request)


def _read_sections(file: LocalInput) -> list[Section]:
    sections: list[Section] = []
    for block in read_blocks(file):
        for line in map(str.strip, block.text.split("\n")):
            if line.startswith("*"):
                keyword, *arguments = line.split()
                sections.append(Section(keyword.lower(), arguments, []))
            elif line and sections and not line.startswith("%"):
                sections[-1].lines.append(line)
    return sections


def _iterate_edges(section: Section, column_offset: int) -> Iterator[tuple[str, int, int, float]]:
    """Yield (line, source, target, weight) for the edges of a section, with vertices counted from 1."""
    if section.keyword not in EDGE_KEYWORDS:
        return
    for row, line in enumerate(section.lines, 1):
        fields = line.split()
        if section.keyword == "*matrix":
            entries = enumerate(map(float, fields), column_offset + 1)
            yield from ((line, row, column, value) for column, value in entries if value)
            continue
        weight = 1.0
        if not section.keyword.endswith("list"):
            if len(fields) > 2 and NUMBER.fullmatch(fields[2]):
                weight = float(fields[2].replace(",", "."))
            fields = [*fields, ""][:2]
        if not all(map(str.isdecimal, fields)):
            raise ValueError(f"the line {format_value(line)} does not start with two vertex numbers")
        yield from ((line, int(fields[0]), int(target), weight) for target in fields[1:])


def _read_labels(name: str, lines: list[str], node_count: int, source_count: int) -> list[str] | None:
    """Return an id per vertex, or None if one has no label.

    A label that is shared within the first `source_count` vertices, or within the others, gets the suffix `#NUMBER`.
    """
    matches = filter(None, map(VERTEX_LINE.match, lines))
    labels = {int(match[1]): (match[2] or match[3] or match[4] or "").replace('\\"', '"') for match in matches}
    if len(labels) != node_count or not all(labels.get(number) for number in range(1, node_count + 1)):
        return None
    label_counts = Counter((number > source_count, label) for number, label in labels.items())
    ids = [
        label if label_counts[number > source_count, label] == 1 else f"{label}#{number}"
        for number, label in sorted(labels.items())
    ]
    if len(label_counts) < node_count:
        example = next(node_id for number, node_id in enumerate(ids, 1) if node_id != labels[number])
        log.warning("%s: vertices that share a label get their number too, as in %s.", name, format_value(example))
    return ids if len(set(ids[:source_count])) + len(set(ids[source_count:])) == node_count else None
