"""The training objective."""

import math

import torch
from torch import Tensor

from dlsm.engine.config.schema import LossConfig
from dlsm.engine.graph.device_graph import DeviceGraph
from dlsm.engine.models.encoder import NodeInputs
from dlsm.engine.models.model import Model
from dlsm.engine.sampling.batch import Batch, SoftmaxTerms
from dlsm.engine.sampling.softmax_terms import count_competitors
from dlsm.kernels.decoder import compute_block_loss, compute_softmax_terms, score_pairs
from dlsm.kernels.pair_loss import compute_pair_loss
from dlsm.kernels.types import SeedIndex

# Of the softplus that ranks an edge above its reverse. Close to a hinge, it ignores pairs that are already in order.
# A `reverse_weight` above 1 lowers it, which widens the margin and improves direction more than the weight alone.
REVERSE_SHARPNESS = 4.0


class LinkPredictionLoss:
    """DLSM Eq. 11 and LGVG Eq. 9, with edges and non-edges each averaged, and the KL scaled to match."""

    def __init__(self, config: LossConfig, graph: DeviceGraph) -> None:
        self.graph = graph
        self.competitor_count = count_competitors(graph)
        self.calibration_count = config.calibration_count
        self.pair_scales = torch.tensor([[1 - config.softmax_fraction], [1.0]], device=graph.device)
        self.kl_weight = config.kl_weight / graph.node_count
        self.reverse_sharpness = REVERSE_SHARPNESS / max(1, config.reverse_weight) ** 0.5

    def __call__(self, model: Model, batch: Batch, table_rows: Tensor | None) -> Tensor:
        """Return the scalar loss. `table_rows` has one row for each node of the batch's subgraph."""
        latent = model.latent
        node_indices, blocks = batch.subgraph
        inputs = NodeInputs(node_indices, table_rows, self.graph.degrees, self.graph.features)
        columns, kl = model(inputs, blocks, batch.seeds[SeedIndex.NOISE])
        decoder_inputs = latent.get_batch_decoder_inputs(columns, batch.node_weights)
        pairs = batch.pairs
        endpoints = pairs.sources.flatten(), pairs.targets.flatten()
        pair_weights = pairs.weights
        if batch.softmax is None:
            scores = score_pairs(decoder_inputs, *endpoints)
            loss = compute_block_loss(decoder_inputs, batch.negatives)
        else:
            scores, log_means = compute_softmax_terms(decoder_inputs, *endpoints, batch.negatives)
            loss = self.compute_softmax_loss(scores, log_means, batch.softmax)
            pair_weights = pair_weights * self.pair_scales[: len(pair_weights)]
        loss = loss + compute_pair_loss(scores.view_as(pair_weights), pair_weights, self.reverse_sharpness)
        auxiliary_losses = latent.compute_node_loss(columns, self.graph.features, node_indices[: len(kl)])
        if auxiliary_losses is not None:
            loss = loss + batch.node_weights @ auxiliary_losses
        return loss.add(batch.node_weights @ kl, alpha=self.kl_weight)

    def compute_softmax_loss(self, scores: Tensor, log_means: Tensor, terms: SoftmaxTerms) -> Tensor:
        """Return the terms that read `log_means` [node_count]: ln m, where m is the mean eˢ of a node's non-edges.

        A ranked pair adds −ln(eˢ / (eˢ + `competitor_count` m)). A node adds ln(1 + `calibration_count` m), which
        stands for the cross-entropies of its non-edges and keeps the scores of different sources comparable.
        """
        ranked_scores = scores[: len(terms.source_rows)]
        margins = ranked_scores - log_means.index_select(0, terms.source_rows) - math.log(self.competitor_count)
        node_margins = -math.log(self.calibration_count) - log_means
        return compute_pair_loss(torch.cat([margins, node_margins])[None], terms.weights, 1.0)
