"""Embeddings of new nodes from a finished run's encoder, in the space of its export.

The run's own nodes keep their edges, and so their states. New nodes read them as neighbors.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.model_store import load_model, load_table_rows
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.options import DataSource, NewNodeOptions
from dlsm.engine.graph.graph import as_matrix
from dlsm.engine.graph.message_block import MessageBlock, make_prefix_lists, make_ragged_indices
from dlsm.engine.inference.export import DEGREE_COLUMNS, EmbeddingExport
from dlsm.engine.io.readers.new_nodes import NewNodes, read_new_nodes
from dlsm.engine.models.base import Columns
from dlsm.engine.models.embedding_table import compute_smoothing_weights
from dlsm.engine.models.encoder import NodeInputs
from dlsm.engine.models.model import Model
from dlsm.engine.models.normalization import divide_columns
from dlsm.engine.models.pyg_layers import EncoderFactory
from dlsm.engine.runtime.exchange import compact_lists, compact_weights
from dlsm.kernels.aggregate import RaggedIndices, aggregate
from dlsm.kernels.sampling import allocate_relabel_scratch, relabel
from dlsm.kernels.types import CSR

CHUNK_NODE_COUNT = 2**14
SMOOTHING_ITERATION_COUNT = 8  # The distance, in new edges, up to which a new node inherits a table row.
CPU = torch.device("cpu")


@torch.no_grad()
def embed(
    run: RunDirectory, source: DataSource, options: NewNodeOptions, custom_encoder: EncoderFactory | None = None
) -> EmbeddingExport:
    """Return the columns of the nodes in the edges `source` that the run lacks."""
    new_nodes = read_new_nodes(run.graph, source, options)
    graph = ExtendedGraph(run, new_nodes)
    model = load_model(run, CPU, custom_encoder)
    chunks = [graph.encode_nodes(model, chunk) for chunk in graph.new_node_indices.split(CHUNK_NODE_COUNT)]
    columns = {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}
    means = {name: torch.from_numpy(mean) for name, mean in EmbeddingStore(run).divisors.items()}
    columns = divide_columns(columns, means)
    columns |= dict(zip(DEGREE_COLUMNS, graph.get_degrees(graph.new_node_indices).T, strict=True))
    arrays = {name: column.numpy() for name, column in columns.items()}
    return EmbeddingExport.from_arrays(run, new_nodes.ids, arrays, new_nodes.source_count)


class ExtendedGraph:
    """The run's nodes, followed by the new ones. Methods take int32 indices of both, and read only those rows."""

    def __init__(self, run: RunDirectory, new_nodes: NewNodes) -> None:
        self.run = run
        self.new_nodes = new_nodes
        self.old_count = run.graph.node_count
        self.node_count = self.old_count + len(new_nodes.ids)
        self.new_node_indices = torch.arange(self.old_count, self.node_count, dtype=torch.int32)
        out_weights, in_weights = run.graph.edge_weights or (None, None)
        self.directions = (
            (run.graph.out_edges._replace(weights=out_weights), new_nodes.out_edges),
            (run.graph.in_edges._replace(weights=in_weights), new_nodes.in_edges),
        )
        self.new_table_rows = self._smooth_new_rows() if run.config.encoder.use_embedding_table else None

    def encode_nodes(self, model: Model, node_indices: Tensor) -> Columns:
        """Return the unnormalized posterior means of distinct `node_indices`."""
        blocks: list[MessageBlock] = []
        for _ in model.encoder.layers:
            node_indices, block = self._expand_nodes(node_indices)
            blocks.insert(0, block)
        inputs = NodeInputs(
            node_indices=torch.arange(len(node_indices), dtype=torch.int32),
            table_rows=None if self.new_table_rows is None else self._gather_table(node_indices, self.new_table_rows),
            degrees=self.get_degrees(node_indices).float(),
            features=self._gather_features(node_indices.numpy()),
        )
        return model(inputs, tuple(blocks), None).columns

    def get_degrees(self, node_indices: Tensor) -> Tensor:
        """Return int64 out- and in-degrees [len(node_indices), 2]."""
        degrees = []
        for old_edges, new_edges in self.directions:
            old_lists, new_lists = self._select_lists(node_indices, old_edges, new_edges)
            degrees.append(old_lists.stops - old_lists.starts + new_lists.stops - new_lists.starts)
        return torch.stack(degrees, 1)

    def _select_lists(self, node_indices: Tensor, old_edges: CSR, new_edges: CSR) -> list[RaggedIndices]:
        """Return each node's list in the old and in the new edges. One of the two is empty."""
        selected = []
        for edges, rows in (old_edges, node_indices), (new_edges, node_indices - self.old_count):
            indptr = torch.from_numpy(edges.indptr)
            starts, stops = (indptr[bounds.clamp(0, len(indptr) - 1)] for bounds in (rows, rows + 1))
            weights = None if edges.weights is None else torch.from_numpy(edges.weights)
            selected.append(RaggedIndices(starts, stops, torch.from_numpy(edges.indices), weights))
        return selected

    def _expand_nodes(self, node_indices: Tensor) -> tuple[Tensor, MessageBlock]:
        """Return `node_indices` followed by their neighbors, and the block of all their messages."""
        degrees = self.get_degrees(node_indices)
        self_lists = make_prefix_lists(len(node_indices), CPU)
        scratch = allocate_relabel_scratch(self.node_count, CPU)
        reached = node_indices
        neighbor_lists = []
        for direction, (old_edges, new_edges) in enumerate(self.directions):
            old_lists, new_lists = self._select_lists(node_indices, old_edges, new_edges)
            old_offsets, old_neighbors = compact_lists(old_lists)
            new_offsets, new_neighbors = compact_lists(new_lists)
            reached, rows = relabel(reached, torch.cat([old_neighbors, new_neighbors]), self.node_count, scratch)
            starts = torch.where(node_indices < self.old_count, old_offsets[:-1], len(old_neighbors) + new_offsets[:-1])
            weights = None
            if old_lists.weights is not None:
                compression = self.run.graph.weight_compression
                parts = [
                    compression.compute_row_fractions(offsets.numpy(), compact_weights(lists).numpy())
                    for offsets, lists in ((old_offsets, old_lists), (new_offsets, new_lists))
                ]
                weights = torch.from_numpy(np.concatenate(parts))
            neighbor_lists.append(RaggedIndices(starts, starts + degrees[:, direction], rows, weights))
        out_lists, in_lists = neighbor_lists
        return reached, MessageBlock(self_lists, out_lists, in_lists, degrees.float())

    def _gather_table(self, node_indices: Tensor, new_table_rows: Tensor) -> Tensor:
        is_old = node_indices < self.old_count
        rows = torch.empty(len(node_indices), new_table_rows.shape[1])
        rows[is_old] = load_table_rows(self.run, node_indices[is_old].numpy())
        rows[~is_old] = new_table_rows[node_indices[~is_old] - self.old_count]
        return rows

    def _smooth_new_rows(self) -> Tensor:
        """Return rows along the neighbors' weighted sum, as at initialization, and of the neighbors' mean length.

        A node that reaches none of the run's nodes stays at zero, as the run's isolated nodes do.
        """
        new_count = len(self.new_node_indices)
        dim = self.run.config.encoder.input_dim
        node_indices, block = self._expand_nodes(self.new_node_indices)
        rows = self._gather_table(node_indices, torch.zeros(new_count, dim))
        weights = compute_smoothing_weights(self.get_degrees(node_indices).float())
        weighted_lists = [_scale_entries(lists, weights[lists.indices]) for lists in (block.out_lists, block.in_lists)]
        for _ in range(SMOOTHING_ITERATION_COUNT):
            lengths = rows.norm(dim=1, keepdim=True)
            sums = aggregate(torch.cat([rows, lengths, (lengths > 0).float()], 1), *weighted_lists)
            row_sums, length_sums, weight_sums = sums.view(new_count, 2, -1).sum(1).split([dim, 1, 1], 1)
            rows[:new_count] = normalize(row_sums) * (length_sums / weight_sums.clamp_min(1e-30))
        return rows[:new_count]

    def _gather_features(self, node_indices: np.ndarray) -> Tensor | RaggedIndices | None:
        """Return the rows in the run's own layout, dense or sparse."""
        from scipy.sparse import csr_array, vstack

        graph = self.run.graph
        if graph.features is None:
            return None
        is_old = node_indices < self.old_count
        assert self.new_nodes.features is not None
        old_rows = as_matrix(graph.features, graph.feature_count)[node_indices[is_old]]
        new_rows = csr_array(self.new_nodes.features[node_indices[~is_old] - self.old_count])
        order = np.argsort(np.argsort(~is_old, kind="stable"))
        if not isinstance(graph.features, CSR):
            return torch.from_numpy(np.concatenate([old_rows, new_rows.toarray()])[order])
        matrix = vstack([old_rows, new_rows], "csr")[order]
        lists = make_ragged_indices(torch.from_numpy(matrix.indptr).long(), torch.from_numpy(matrix.indices).int())
        return lists._replace(weights=torch.from_numpy(matrix.data))


def _scale_entries(lists: RaggedIndices, factors: Tensor) -> RaggedIndices:
    """Return consecutive `lists` weighted by `factors`, and by any weights of their own over each list's mean."""
    if lists.weights is not None:
        lengths = lists.stops - lists.starts
        factors = factors * lists.weights * lengths.repeat_interleave(lengths)
    return lists._replace(weights=factors)
