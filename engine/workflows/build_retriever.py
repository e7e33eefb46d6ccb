"""Fitting and storing what `recommend` needs beside the embeddings: the ranker, and the limits of its features."""

import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.evaluation.full_ranking import build_held_out_rows, sample_sources
from dlsm.engine.graph.split import Split
from dlsm.engine.inference.training_scorer import build_training_graph_scorer
from dlsm.engine.retrieval.budget import RetrieverBudget, plan_budget
from dlsm.engine.retrieval.candidates import PopularNodes, merge_node_indices
from dlsm.engine.retrieval.exact import ExactSearch
from dlsm.engine.retrieval.filters import PairFilter, get_valid_partners
from dlsm.engine.retrieval.pair_features import PairFeatureExtractor
from dlsm.engine.retrieval.pipeline import (
    CHUNK_SOURCE_COUNT,
    EMBEDDING_CANDIDATE_COUNT,
    compute_embedding_scores,
    count_popular_candidates,
)
from dlsm.engine.retrieval.reranker import GraphNetwork, Ranker
from dlsm.engine.retrieval.snapshot import GraphSnapshot
from dlsm.engine.retrieval.store import Retriever, has_validation_edges, save_retriever
from dlsm.engine.runtime.allocator import retain_freed_memory
from dlsm.engine.training.ranker import fit_correction, fit_network, measure_methods, select_method
from dlsm.engine.training.ranker_examples import (
    GRAPH_CANDIDATE_COUNT,
    Examples,
    collect_examples,
    iterate_examples,
    iterate_training_examples,
)

logger = logging.getLogger("dlsm")

MAX_SEARCHED_NODE_COUNT = 2**15  # Validation lists take the embedding's candidates from a sample of this many nodes.
MAX_TRAINING_LIST_COUNT = 24_000
RANDOM_STREAM = 11


@retain_freed_memory()
def build_retriever(
    run: RunDirectory, device: torch.device, custom_encoder: Callable | None = None, previous: Retriever | None = None
) -> None:
    """Fit the retriever on the training and validation edges, and store it. Call it on one rank only.

    The run's model and embeddings must be stored. Without validation edges nothing is fitted.

    Args:
        previous: The retriever of an earlier state of the graph. Its networks are kept if they read the same features,
            since those describe pairs and not particular nodes. The correction and the method are always chosen anew.
    """
    if not has_validation_edges(run):
        logger.info("The run has no validation edges, so it gets no ranker; `recommend` orders by the embedding.")
        return
    logger.info("Fitting the ranker.")
    random = np.random.default_rng([run.config.seed, RANDOM_STREAM])
    budget = plan_budget(run.split.train)
    config = budget.features
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(random.integers(2**63)))
        ranker = Ranker(config, budget.network_count).to(device)
    if previous is not None and previous.features == config and previous.ranker.networks:
        ranker.networks = previous.ranker.networks
    else:
        _fit_networks(ranker, run.split, budget, device, random)
    examples, embedding_scores = _build_validation_examples(run, budget, device, custom_encoder, random)
    if ranker.networks:
        fit_correction(ranker, examples, embedding_scores)
    list_recalls = measure_methods(ranker, examples, embedding_scores)
    ranker.method = select_method(list_recalls)
    recalls = {name: values.mean().item() for name, values in list_recalls.items()}
    logger.info(
        "Recommendations use the %s scorer; validation recall@10 is %.3f.", ranker.method, recalls[ranker.method]
    )
    save_retriever(run, Retriever(ranker, config, budget.graph_candidate_count, recalls))


def _fit_networks(
    ranker: Ranker, split: Split, budget: RetrieverBudget, device: torch.device, random: np.random.Generator
) -> None:
    """Fit the networks of `ranker`. If `split` yields no examples they are removed, which leaves the rules."""
    chunks = iterate_training_examples(split, budget.features, MAX_TRAINING_LIST_COUNT, device, random)
    examples = collect_examples(chunks, MAX_TRAINING_LIST_COUNT)
    if examples is None:
        del ranker.networks[:]
        return
    for network in ranker.networks:
        assert isinstance(network, GraphNetwork)
        fit_network(network, examples, budget, random)


def _build_validation_examples(
    run: RunDirectory,
    budget: RetrieverBudget,
    device: torch.device,
    custom_encoder: Callable | None,
    random: np.random.Generator,
) -> tuple[Examples, Tensor]:
    """Return lists that the validation edges label, and their embedding scores, both from the training graph alone."""
    graph = run.split.train
    held_out = build_held_out_rows(run.split.valid, run.graph, run.split.both_directions)
    allowed = get_valid_partners(graph)
    batch = PairFilter(allowed, [graph.out_edges]).build_batch(
        sample_sources(held_out, budget.validation_source_count, random)
    )
    snapshot = GraphSnapshot.from_graph(graph)
    extractor = PairFeatureExtractor(snapshot, budget.features, device)
    popular_nodes = PopularNodes(snapshot.compute_popularity(incoming=False))
    popular = popular_nodes.generate_candidates(batch, count_popular_candidates(budget.features)).node_indices
    reached = [extractor.find_candidates(chunk, GRAPH_CANDIDATE_COUNT) for chunk in batch.split(CHUNK_SOURCE_COUNT)]
    listed = merge_node_indices(popular, np.concatenate(reached))
    searched = allowed.intersect(random.permutation(allowed.indices)[:MAX_SEARCHED_NODE_COUNT])

    # Only nodes that can occur in a list are kept, so memory does not grow with the graph. Padding is scored as node 0.
    encoded = np.unique(
        np.concatenate([batch.node_indices, searched.indices, listed.ravel().clip(0), np.zeros(1, np.int32)])
    )
    scorer = build_training_graph_scorer(run, encoded, device, custom_encoder)
    nearest = ExactSearch(scorer).generate_candidates(batch._replace(allowed=searched), EMBEDDING_CANDIDATE_COUNT)
    chunks = iterate_examples(extractor, batch, merge_node_indices(listed, nearest.node_indices), 0, held_out)
    examples = collect_examples(chunks, len(listed))
    assert examples is not None
    return examples, compute_embedding_scores(scorer, examples.features)
