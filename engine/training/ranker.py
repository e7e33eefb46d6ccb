"""Fitting the ranker, and choosing between it and the simpler scorers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dlsm.engine.retrieval.budget import RetrieverBudget
from dlsm.engine.retrieval.reranker import NETWORK, RULES, GraphNetwork, Ranker
from dlsm.engine.training.optimizer import FlatAdam, compute_bias_correction
from dlsm.engine.training.ranker_examples import Examples

BATCH_SOURCE_COUNT = 128
# The network first sees whole lists. It then samples the candidates that it is trained on, favoring high logits.
WHOLE_LIST_FRACTION = 0.05
SAMPLED_CANDIDATE_COUNT = 24
SAMPLING_EXPONENT = 0.7
MIN_PROBABILITY = 1e-6
MIN_EPOCH_COUNT = 4
MAX_EPOCH_COUNT = 8
SOURCES_PER_EPOCH = 750  # More lists allow more passes before the network overfits.
WARMUP_FRACTION = 0.05
STATISTICS_SOURCE_COUNT = 1024
INITIAL_LOGIT = -5.0  # About one positive in a list.
CORRECTION_STEP_COUNT = 40
CORRECTION_LEARNING_RATE = 0.05
CORRECTION_PRIOR_PRECISION = 10.0  # Of a Gaussian prior on its weights, which matters when validation edges are few.
SELECTION_LIST_LENGTH = 10
PADDING_LOGIT = -1e4


class Recipe(NamedTuple):
    """The hyperparameters of a network's fit."""

    shrinkage: float  # See `WhitenedLinear.fit_statistics`.
    learning_rate: float
    weight_decay: float


# Whitening exposes weak evidence. With few lists, or lists that overlap and drift in time, that is mostly noise.
WHITENED_RECIPE = Recipe(shrinkage=0.05, learning_rate=0.03, weight_decay=0.2)
STANDARDIZED_RECIPE = Recipe(shrinkage=1, learning_rate=0.02, weight_decay=0.3)
MIN_WHITENED_SOURCE_COUNT = 10_000


class _TrainingLists(NamedTuple):
    pair_values: Tensor  # [source_count, candidate_count, feature_count]
    labels: Tensor  # [source_count, candidate_count]
    offsets: Tensor  # The same shape; added to the logits.


def fit_network(
    network: GraphNetwork, examples: Examples, budget: RetrieverBudget, random: np.random.Generator
) -> None:
    """Fit `network` in place, in at most `MAX_EPOCH_COUNT` passes over `examples`."""
    uses_times = budget.features.uses_times
    features = examples.features
    source_count = len(examples.labels)
    is_whitened = source_count >= MIN_WHITENED_SOURCE_COUNT and not uses_times
    recipe = WHITENED_RECIPE if is_whitened else STANDARDIZED_RECIPE
    sample = torch.from_numpy(random.permutation(source_count)[:STATISTICS_SOURCE_COUNT])
    network.pair_layer.fit_statistics(features.pair_values[sample].flatten(0, 1), recipe.shrinkage)
    network.source_layer.fit_statistics(features.source_values[sample, 0], recipe.shrinkage)
    nn.init.constant_(network.output_layer.bias, INITIAL_LOGIT)
    epoch_count = min(max(MIN_EPOCH_COUNT, source_count // SOURCES_PER_EPOCH), MAX_EPOCH_COUNT)
    if uses_times:  # Each label already occurs in several windows.
        epoch_count = MIN_EPOCH_COUNT
    order = np.concatenate([random.permutation(source_count) for _ in range(epoch_count)])[: budget.list_pass_count]
    batches = torch.from_numpy(order).to(examples.labels.device).split(BATCH_SOURCE_COUNT)
    lists = _TrainingLists(features.pair_values, examples.labels, _get_padding_offsets(examples))

    def compute_loss(step: int) -> Tensor:
        nonlocal lists
        if step == math.ceil(WHOLE_LIST_FRACTION * len(batches)):
            lists = _sample_candidates(network, examples, random)
        pair_values, labels, offsets = (tensor.index_select(0, batches[step]) for tensor in lists)
        return compute_list_loss(network(pair_values, features.source_values[batches[step]]) + offsets, labels)

    _minimize(network, compute_loss, len(batches), recipe.learning_rate, recipe.weight_decay)


def fit_correction(ranker: Ranker, examples: Examples, embedding_scores: Tensor) -> None:
    """Fit `ranker.correction` in place. The embedding must not have been trained on the labels of `examples`."""
    features, labels = examples
    offsets = _get_padding_offsets(examples)
    correction = ranker.correction
    correction.fit_knots(embedding_scores.flatten(0, 1))
    with torch.no_grad():
        inputs = correction.build_inputs(ranker.compute_graph_logits(features), embedding_scores)
    correction.layer.fit_statistics(inputs.flatten(0, 1))

    def compute_loss(step: int) -> Tensor:
        penalty = 0.5 * CORRECTION_PRIOR_PRECISION * correction.layer.linear.weight.square().sum() / len(labels)
        return compute_list_loss(correction(inputs) + offsets, labels) + penalty

    _minimize(correction, compute_loss, CORRECTION_STEP_COUNT, CORRECTION_LEARNING_RATE, weight_decay=0)


@torch.no_grad()
def measure_methods(ranker: Ranker, examples: Examples, embedding_scores: Tensor) -> dict[str, Tensor]:
    """Return each list's recall at `SELECTION_LIST_LENGTH`, by each rule and by any networks of `ranker`."""
    recalls = {}
    methods: dict[str, Callable[..., Tensor]] = RULES | ({NETWORK: ranker} if ranker.networks else {})
    for name, score_features in methods.items():
        scores = score_features(examples.features, embedding_scores).masked_fill(
            examples.features.targets < 0, -math.inf
        )
        recalls[name] = examples.labels.gather(1, scores.topk(SELECTION_LIST_LENGTH).indices).sum(1)
    return recalls


def select_method(recalls: dict[str, Tensor]) -> str:
    """Return the best rule, or of equals the simplest, unless the networks are within a standard error of it or above.

    Without this margin, the noise of a few validation edges would often select a rule that is worse.
    """
    best_rule = max(RULES, key=lambda name: recalls[name].mean().item())
    if NETWORK not in recalls:
        return best_rule
    gains = recalls[NETWORK] - recalls[best_rule]
    return NETWORK if gains.mean() > -gains.std(correction=0) / math.sqrt(len(gains)) else best_rule


def compute_list_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean loss of lists `[source_count, candidate_count]`.

    The softmax term orders each list. The binary term calibrates logits across lists, which incoming queries need.
    """
    softmax_loss = -(labels * logits.log_softmax(1)).sum()
    binary_loss = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
    return (softmax_loss + binary_loss) / len(logits)


def _get_padding_offsets(examples: Examples) -> Tensor:
    return torch.where(examples.features.targets >= 0, 0.0, PADDING_LOGIT)


@torch.no_grad()
def _sample_candidates(network: GraphNetwork, examples: Examples, random: np.random.Generator) -> _TrainingLists:
    """Keep the positives and sample the other candidates by Gumbel top-k.

    As in a sampled softmax, each offset is minus the logarithm of the candidate's probability of being sampled.
    """
    features, labels = examples
    chunks = (tensor.split(BATCH_SOURCE_COUNT) for tensor in (features.pair_values, features.source_values))
    padding_offsets = _get_padding_offsets(examples)
    log_rates = SAMPLING_EXPONENT * torch.cat(list(map(network, *chunks))) + padding_offsets
    keys = log_rates + torch.from_numpy(random.gumbel(size=labels.shape)).to(labels)
    top = keys.masked_fill(labels > 0, math.inf).topk(SAMPLED_CANDIDATE_COUNT + 1)
    columns = top.indices[:, :-1]
    thresholds = top.values[:, -1:].nan_to_num(posinf=PADDING_LOGIT)  # Infinite if the positives fill the sample.
    probabilities = -torch.expm1(-(log_rates.gather(1, columns) - thresholds).exp())
    rows = torch.arange(len(labels), device=labels.device)[:, None]
    offsets = padding_offsets[rows, columns] - probabilities.clamp_min(MIN_PROBABILITY).log()
    return _TrainingLists(features.pair_values[rows, columns], labels[rows, columns], offsets)


def _minimize(
    module: nn.Module, compute_loss: Callable[[int], Tensor], step_count: int, learning_rate: float, weight_decay: float
) -> None:
    """Run AdamW with a linear warmup and a linear decay to zero."""
    optimizer = FlatAdam(module, weight_decay)
    for step in range(step_count):
        with torch.enable_grad():
            gradients = torch.autograd.grad(compute_loss(step), optimizer.parameters)
        factor = min((step + 1) / (WARMUP_FRACTION * step_count), 1 - step / step_count) * compute_bias_correction(step)
        rate = optimizer.weights.new_tensor(learning_rate * factor)
        optimizer.apply_gradient(torch.cat([gradient.flatten() for gradient in gradients]), rate)
