"""The eager baseline: DLSM's own modules on the reference backend, with torch's AdamW and random generator."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.message_block import MessageBlock, make_prefix_lists
from dlsm.engine.models.embedding_table import SQUARED_GRADIENT_DECAY
from dlsm.engine.sampling.batch import Batch, SoftmaxTerms, Subgraph, WeightedPairs
from dlsm.engine.training.step import TrainingStep
from dlsm.kernels.aggregate import RaggedIndices
from dlsm.kernels.aggregate.reference import to_coordinates
from dlsm.kernels.aggregate.types import CoordinateIndices
from dlsm.kernels.decoder import NegativeBlock
from dlsm.kernels.decoder.reference import compute_log_weights, compute_pair_weights
from dlsm.kernels.dispatch import Backend, use_backend
from dlsm.kernels.embedding.reference import update_gathered_rows
from dlsm.kernels.stochastic.noise import use_torch_generator


@contextmanager
def use_eager_backend() -> Iterator[None]:
    """Run every operation in plain torch, with noise from torch's own distributions."""
    with use_backend(Backend.REFERENCE), use_torch_generator():
        yield


def make_eager_block(out_messages: Tensor, in_messages: Tensor, degrees: Tensor) -> MessageBlock:
    """Build a block for the reference backend only, from int64 `[2, message_count]` output and input rows."""
    self_lists = make_prefix_lists(len(degrees), degrees.device)
    rows = self_lists.starts
    identity = CoordinateIndices(rows, rows, rows, degrees.new_ones(len(rows), 1), is_identity=True)

    def make_lists(messages: Tensor) -> RaggedIndices:
        output_rows, input_rows = messages.contiguous()
        mean_scales = 1 / output_rows.bincount(minlength=len(rows)).clamp_min(1)[:, None]
        offsets = torch.arange(len(input_rows), device=rows.device)
        coordinates = CoordinateIndices(output_rows, input_rows, offsets, mean_scales, is_identity=False)
        return RaggedIndices(rows, rows, input_rows, coordinates=coordinates)

    self_lists = self_lists._replace(coordinates=identity)
    return MessageBlock(self_lists, make_lists(out_messages), make_lists(in_messages), degrees)


def make_eager_negatives(block: NegativeBlock, node_count: int) -> NegativeBlock:
    """Return the first `node_count` rows of `block`, with the weight of every pair precomputed."""
    block_count = -(-node_count // block.row_count)
    block = NegativeBlock(
        block.row_count,
        block.row_weights[:node_count],
        block.columns[:block_count].long(),
        block.column_weights[:block_count],
        None if block.exclusion_mask is None else block.exclusion_mask[:node_count],
    )
    return block._replace(pair_weights=compute_pair_weights(block), log_weights=compute_log_weights(block))


def make_eager_batch(batch: Batch) -> Batch:
    """Remove a batch's padding, and precompute its edge lists and pair weights. Benchmarks do not time this."""
    is_valid = batch.subgraph.node_indices >= 0
    compact_indices = is_valid.cumsum(0) - 1

    def list_messages(lists: RaggedIndices) -> Tensor:
        coordinates = to_coordinates(lists)
        return compact_indices[torch.stack([coordinates.rows, coordinates.indices])]

    blocks = tuple(
        make_eager_block(
            list_messages(block.out_lists), list_messages(block.in_lists), block.degrees[is_valid[: block.row_count]]
        )
        for block in batch.subgraph.blocks
    )
    is_pair = batch.pairs.sources[0] >= 0
    sources, targets, weights = (tensor[:, is_pair] for tensor in batch.pairs)
    softmax = batch.softmax
    if softmax is not None:
        is_ranked = is_pair.repeat(len(softmax.source_rows) // len(is_pair))
        is_term = torch.cat([is_ranked, is_valid[: len(batch.node_weights)]])
        softmax = SoftmaxTerms(softmax.source_rows[is_ranked] % blocks[-1].row_count, softmax.weights[:, is_term])
    return batch._replace(
        softmax=softmax,
        subgraph=Subgraph(batch.subgraph.node_indices[is_valid].long(), blocks),
        pairs=WeightedPairs(sources.long(), targets.long(), weights),
        negatives=make_eager_negatives(batch.negatives, blocks[-1].row_count),
        node_weights=batch.node_weights[: blocks[-1].row_count],
    )


class EagerTrainer:
    """Trains a copy of a step's weights on batches from `make_eager_batch`. Use it within `use_eager_backend`."""

    def __init__(self, training_step: TrainingStep, use_compile: bool = False) -> None:
        table = training_step.state.embedding_table
        model_name = training_step.config.model.name
        if model_name != "dlsm" or table is None or training_step.graph.features is not None:
            raise DlsmError(f"The eager baseline needs DLSM with an embedding table and no features; got {model_name}.")
        self.config = training_step.config.optimizer
        self.model = copy.deepcopy(training_step.state.model)
        self.table = table.values.to(training_step.device, copy=True)
        self.squared_sums = table.squared_gradient_sums.to(training_step.device, copy=True)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), self.config.learning_rate, weight_decay=self.config.weight_decay, fused=True
        )

        def compute_loss(batch: Batch, table_rows: Tensor) -> Tensor:
            return training_step.compute_loss(self.model, batch, table_rows)

        self.compute_loss = torch.compile(compute_loss) if use_compile else compute_loss

    def run_step(self, batch: Batch) -> Tensor:
        """Update the weights and the table, and return the loss."""
        nodes = batch.subgraph.node_indices
        rows = self.table.index_select(0, nodes).requires_grad_()
        loss = self.compute_loss(batch, rows)
        self.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        assert rows.grad is not None
        rate = self.config.embedding_learning_rate
        update_gathered_rows(
            self.table, self.squared_sums, nodes, rows.detach(), rows.grad, rate, SQUARED_GRADIENT_DECAY
        )
        return loss.detach()
