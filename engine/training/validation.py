"""Metrics on the validation pairs during training. Each rank scores its share of them."""

import math
from functools import partial

import torch

from dlsm.engine.evaluation.sampled import RankingEvaluator, has_both_labels, summarize_outcomes
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.models.encoder import NodeInputs
from dlsm.engine.models.normalization import divide_columns
from dlsm.engine.training.recall import RECALL_NAME, RecallEvaluator
from dlsm.engine.training.step import TrainingStep
from dlsm.kernels.decoder import DecoderInputs, score_pairs

MAX_EDGE_COUNT = 4000
SATURATED_AUC = 0.997  # Above this, `MAX_EDGE_COUNT` edges cannot resolve differences.
# Recall needs every node encoded. Above this node count, that is affordable only beside a long schedule.
MAX_RANKED_NODE_COUNT = 25_000
MIN_SAMPLED_EDGES_PER_RANKED_NODE = 50
AUC_WEIGHT = 10.0  # A relative 1% of recall counts as much as 0.001 of AUC.
RECALL_TOLERANCE = 0.04  # For a whole schedule. Recall is noisy, and a later step has had a lower learning rate.


class Validator:
    """Encodes every node if it measures recall, and otherwise only those of the pairs and the sampled targets."""

    def __init__(self, training_step: TrainingStep, pairs: Pairs) -> None:
        self.state = training_step.state
        self.graph = training_step.graph
        self.distributed = training_step.distributed
        seed = training_step.config.seed
        self.evaluator = RankingEvaluator(pairs, self.graph.graph, seed, MAX_EDGE_COUNT, self.distributed)
        node_indices = torch.from_numpy(self.evaluator.node_indices).to(self.graph.device)
        self.recall_evaluator = None
        if _can_measure_recall(training_step):
            self.recall_evaluator = RecallEvaluator(pairs, self.graph.graph, seed, self.distributed)
            self.subgraph, _ = training_step.sampler.sample_inference_subgraph(self.graph.node_indices)
            self.rows = node_indices
        else:
            self.subgraph, self.rows = training_step.sampler.sample_inference_subgraph(node_indices)
        # Uniform nodes estimate the column means.
        self.uniform_rows = self.rows[torch.from_numpy(self.evaluator.uniform_rows).to(self.graph.device)].unique()

    @torch.no_grad()
    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics of the current weights. This is a collective."""
        model = self.state.model.eval()
        latent = model.latent
        node_indices, blocks = self.subgraph
        table = self.state.embedding_table
        table_rows = self.state.sharding.gather_rows(table.values, node_indices) if table else None
        states = model.encoder(NodeInputs(node_indices, table_rows, self.graph.degrees, self.graph.features), blocks)
        columns = latent.infer(states, node_indices[: blocks[-1].row_count])
        model.train()

        means = {}
        for name in latent.normalized_columns:
            mean = columns[name].index_select(0, self.uniform_rows).mean(0)
            means[name] = self.distributed.all_reduce_sum(mean) / self.distributed.world_size
        inputs = latent.get_decoder_inputs(divide_columns(columns, means))
        selected = DecoderInputs(inputs.link, *(tensor.index_select(0, self.rows) for tensor in inputs.tensors))
        outcomes = self.evaluator.compute_outcomes(partial(score_pairs, selected), self.graph.device)
        metrics = summarize_outcomes(self.distributed.all_reduce_sum(outcomes))
        if self.recall_evaluator:
            metrics[RECALL_NAME] = float(self.recall_evaluator.compute_recall(inputs))
        return metrics


def _can_measure_recall(training_step: TrainingStep) -> bool:
    """Recall selects a model that is trained to rank. A resumed run gets the same result on any workers."""
    config = training_step.config
    sampled_edge_count = config.schedule.step_count * training_step.sampler.expected_edge_count
    max_node_count = max(MAX_RANKED_NODE_COUNT, sampled_edge_count / MIN_SAMPLED_EDGES_PER_RANKED_NODE)
    return bool(config.loss.softmax_fraction) and training_step.graph.node_count <= max_node_count


def build_validator(training_step: TrainingStep, pairs: Pairs) -> Validator | None:
    """Return a validator, or None unless `pairs` has both edges and non-edges."""
    return Validator(training_step, pairs) if has_both_labels(pairs) else None


def compute_selection_score(metrics: dict[str, float], schedule_fraction: float = 0.0) -> float:
    """Return a score of the recall and the AUC, with a bonus for being `schedule_fraction` later.

    Without a recall, relative reductions of the AUC error and of the MRR error count equally, and there is no bonus.
    """
    if RECALL_NAME in metrics:
        bonus = RECALL_TOLERANCE * schedule_fraction
        return math.log(metrics[RECALL_NAME] + 0.01) + AUC_WEIGHT * metrics["auc"] + bonus
    return -math.log(1.001 - min(metrics["auc"], SATURATED_AUC)) - math.log(1.001 - metrics["mrr"])
