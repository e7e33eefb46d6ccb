"""Choosing the reader for a graph file, directory or object."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dlsm.engine.config.options import DataSource, NewNodeOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph, is_graph
from dlsm.engine.io.readers.attribute_columns import ROLES
from dlsm.engine.io.readers.columns import Column, get_endpoint_columns
from dlsm.engine.io.readers.datasets import DEMO, find_unique_part, read_demo, read_ogb
from dlsm.engine.io.readers.edge_tables import read_edge_tables
from dlsm.engine.io.readers.edges import EdgeList, read_adjacency_matrix
from dlsm.engine.io.readers.in_memory import is_instance, open_memory_table
from dlsm.engine.io.readers.locations import LocalInput, open_location
from dlsm.engine.io.readers.matrices import (
    MATRIX_FORMATS,
    Matrix,
    is_sparse,
    load_matrix,
    load_matrix_market,
    to_matrix,
)
from dlsm.engine.io.readers.networks import read_gml, read_networkx, read_xml_network
from dlsm.engine.io.readers.pajek import read_pajek
from dlsm.engine.io.readers.pyg_data import read_pyg_data, read_pyg_hetero_data
from dlsm.engine.io.readers.request import EdgeRequest
from dlsm.engine.io.readers.sources import open_parts
from dlsm.engine.storage.paths import is_location


def _read_matrix_market(file: LocalInput, request: EdgeRequest) -> EdgeList:
    matrix, is_symmetric = load_matrix_market(file)
    return read_adjacency_matrix(file.name, matrix, request, first_id=1, undirected=is_symmetric)


# The formats that hold a whole graph and have no columns, by extension.
GRAPH_READERS: dict[str, Callable[[LocalInput, EdgeRequest], EdgeList]] = {
    ".graphml": read_xml_network,
    ".gexf": read_xml_network,
    ".gml": read_gml,
    ".net": read_pajek,
    ".paj": read_pajek,
    ".mtx": _read_matrix_market,
}


@contextmanager
def open_edges(
    source: DataSource,
    options: NewNodeOptions,
    temp_directory: Path,
    bipartite: bool | None,
    base_graph: Graph | None = None,
) -> Iterator[EdgeList | Graph]:
    """Open any input of `prepare`. A prepared graph is yielded as it is.

    Args:
        bipartite: Whether sources and targets have separate ids; None leaves that to the input.
        base_graph: The graph that the edges extend. Its ids tell a header from an edge, and its column names apply.

    Raises:
        DlsmError: The input is missing or malformed, `options` choose columns of an input that has none, or the
            input contradicts `bipartite`.
    """
    schema = base_graph.input_schema if base_graph else None
    required = get_endpoint_columns(options, schema.columns if schema else None)
    request = EdgeRequest(bipartite, options.get("weight"), options.get("time"), options.get("date_order"), schema)
    if isinstance(source, str) and source == DEMO:
        _check_no_column_choice(required)
        yield _check_request(read_demo(), request)
    elif is_location(source):
        with open_location(source, options.get("encoding"), temp_directory) as local_input:
            yield _check_request(_read_location(local_input, required, temp_directory, request, base_graph), request)
    else:
        yield _check_request(_read_object(source, required, request), request)


def _check_request(opened: EdgeList | Graph, request: EdgeRequest) -> EdgeList | Graph:
    bipartite = request.bipartite
    name, is_bipartite = (
        (opened.path, opened.is_bipartite) if isinstance(opened, Graph) else (opened.name, opened.bipartite)
    )
    if bipartite is not None and bipartite != is_bipartite:
        declaration = "two sides" if is_bipartite else "one set of nodes"
        raise DlsmError(
            f"{name} declares {declaration}, which contradicts `bipartite={bipartite}`; pass its edges as a table."
        )
    if isinstance(opened, Graph):
        has_roles = {"weight": opened.edge_weights is not None, "time": opened.events is not None}
    else:
        has_roles = dict.fromkeys(ROLES, opened.get_attributes is not None)  # Its reader has checked the choices.
    for role in ROLES:
        if not has_roles[role] and (choice := getattr(request, role)):
            raise DlsmError(f"{name} has no {role}s for `{role}={choice!r}`; omit the option.")
    return opened


def _read_object(source: DataSource, required: Sequence[Column], request: EdgeRequest) -> EdgeList | Graph:
    if isinstance(source, Graph):
        _check_no_column_choice(required)
        return source
    if is_instance(source, "networkx", "Graph"):
        _check_no_column_choice(required)
        return read_networkx("The NetworkX graph", source, request)
    if is_instance(source, "torch_geometric.data", "Data"):
        _check_no_column_choice(required)
        return read_pyg_data(source, request)
    if is_instance(source, "torch_geometric.data", "HeteroData"):
        _check_no_column_choice(required)
        return read_pyg_hetero_data(source, request)
    is_two_edges = is_instance(source, "torch", "Tensor") and source.shape == (2, 2) and not source.is_floating_point()
    if not is_two_edges and (matrix := to_matrix(source)) is not None:
        return _read_matrix("The matrix", matrix, required, request)
    return read_edge_tables("The table", [open_memory_table(source, required)], required, request)


def _read_location(
    root: LocalInput, required: Sequence[Column], temp_directory: Path, request: EdgeRequest, base_graph: Graph | None
) -> EdgeList | Graph:
    if is_graph(root.path):
        _check_no_column_choice(required)
        return Graph(root.path)
    parts = root.list_parts()
    if root.path.is_dir():
        if ogb_edges := find_unique_part(parts, r"edge\.csv(\.gz)?"):
            return read_ogb(ogb_edges, parts, required, request, temp_directory)
        # A KONECT download has notes and node attributes beside its edges.
        if konect_edges := find_unique_part(parts, r"out\..+"):
            parts = [konect_edges]
        for part in parts:
            if re.match(r"(nodes?|labels?|features?)\b", part.path.name):
                raise DlsmError(f"{root.name} holds {part.path.name}, which is not an edge list; pass the edge file.")
    if len(parts) > 1 and any(part.extension in (*MATRIX_FORMATS, *GRAPH_READERS) for part in parts):
        raise DlsmError(f"{root.name} holds several graph files; pass one, or keep only text or Parquet parts in it.")
    file = parts[0]
    if file.extension in GRAPH_READERS:
        _check_no_column_choice(required)
        return GRAPH_READERS[file.extension](file, request)
    if file.extension in MATRIX_FORMATS:
        matrix = load_matrix(file, ("edge_index", "edges", "adjacency", "adj"))
        return _read_matrix(file.name, matrix, required, request)
    tables = open_parts(parts, required, base_graph.index.has_any if base_graph else None)
    if tables[0].comments and tables[0].comments[0].startswith("%%MatrixMarket"):
        raise DlsmError(f"{file.name} is a Matrix Market file; end its name with .mtx.")
    return read_edge_tables(root.name, tables, required, request, infer=base_graph is None)


def _read_matrix(name: str, matrix: Matrix, required: Sequence[Column], request: EdgeRequest) -> EdgeList:
    """A sparse, square or mostly zero matrix is an adjacency matrix; any other array lists edges."""
    is_numeric = matrix.ndim == 2 and matrix.dtype.kind in "biuf"
    is_edge_array = matrix.ndim == 2 and (matrix.shape[1] <= 4 or matrix.shape[0] == 2)
    if is_sparse(matrix) or not is_numeric:
        is_adjacency = is_sparse(matrix)
    elif matrix.shape[0] == matrix.shape[1]:
        is_adjacency = len(matrix) > 3 or bool(np.isin(matrix, (0, 1)).all())
    else:
        is_adjacency = not is_edge_array and bool(
            request.bipartite or np.count_nonzero(matrix) <= matrix.size / 2 or np.isin(matrix, (0, 1)).all()
        )
    if is_adjacency:
        _check_no_column_choice(required)
        return read_adjacency_matrix(name, matrix, request)
    if not is_edge_array:
        raise DlsmError(
            f"{name} has shape {matrix.shape}; expected edges as [m, 2] or [2, m], or a square matrix. "
            "For a matrix of sources by targets, pass `bipartite=True`."
        )
    return read_edge_tables(name, [open_memory_table(matrix, required, name)], required, request, infer=False)


def _check_no_column_choice(required: Sequence[Column]) -> None:
    if any(column.choice is not None for column in required):
        raise DlsmError("`source` and `target` choose columns, and this input has none; omit them.")
