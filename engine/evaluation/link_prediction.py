"""Evaluation of a finished run. The encoder, the pair features and the baselines see the training edges only."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.options import DataSource, ListOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.evaluation.baselines import build_baselines
from dlsm.engine.evaluation.full_ranking import ListEvaluator
from dlsm.engine.evaluation.sampled import RankingEvaluator, has_both_labels, summarize_outcomes
from dlsm.engine.graph.csr_builder import unpack_pairs
from dlsm.engine.graph.held_out import HeldOutSampler
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.inference.training_scorer import build_training_graph_scorer
from dlsm.engine.io.readers.pairs import UnknownIdMode, read_pairs
from dlsm.engine.retrieval.exact import ExactSearch
from dlsm.engine.retrieval.pipeline import RetrievalPipeline
from dlsm.engine.retrieval.store import has_retriever, load_retriever
from dlsm.kernels.decoder import score_pairs

# The keys of `dlsm evaluate --json`. Those of the list metrics depend on k, and `embedding` and `baselines` are nested.
type Evaluation = dict[str, Any]

MAX_INDEXED_NODE_COUNT = 2**19  # Above this, an index for a few thousand queries is not worth its memory.
RANDOM_STREAM = 9


def evaluate(
    run: RunDirectory,
    source: DataSource,
    options: ListOptions,
    device: torch.device,
    custom_encoder: Callable | None = None,
) -> Evaluation:
    """Return the metrics on the pairs of `source`, or on the run's test pairs if it is None.

    Raises:
        DlsmError: If the pairs have no edge outside the training graph. If they have no non-edge, some are sampled.
    """
    pairs = run.split.test
    skipped_counts: dict[str, int] = {}
    if source is not None:
        pairs, skipped_counts = _read_held_out_pairs(run, source, options)
    elif not has_both_labels(pairs):
        raise DlsmError(
            f"{run.storage.name} has no test pairs; give held-out edges, with or without labels, as `pairs`."
        )
    retriever = load_retriever(run, device) if has_retriever(run) else None
    graph = run.split.train
    scorer = build_training_graph_scorer(run, np.arange(graph.node_count, dtype=np.int32), device, custom_encoder)

    pair_evaluator = RankingEvaluator(pairs, run.graph, run.config.seed)
    score_rows = partial(score_pairs, scorer.read_inputs(pair_evaluator.node_indices))
    pair_metrics = summarize_outcomes(pair_evaluator.compute_outcomes(score_rows, device))

    k = options["k"]
    evaluator = ListEvaluator(run.graph, run.split, pairs, run.config.seed)
    list_metrics = embedding_metrics = evaluator.grade_generator(ExactSearch(scorer), k)
    if retriever is not None:
        pipeline = RetrievalPipeline(graph, scorer, retriever, use_index=graph.node_count <= MAX_INDEXED_NODE_COUNT)
        list_metrics = evaluator.grade_generator(pipeline, k)
    baselines = {name: evaluator.grade_generator(rule, k) for name, rule in build_baselines(graph).items()}
    return {**pair_metrics, **list_metrics, "embedding": embedding_metrics, "baselines": baselines, **skipped_counts}


def _read_held_out_pairs(run: RunDirectory, source: DataSource, options: ListOptions) -> tuple[Pairs, dict[str, int]]:
    """Return labeled pairs without the training edges, and the counts of the omitted rows."""
    unknown_ids: UnknownIdMode = "error" if options["unknown_ids"] == "error" else "mark"
    pairs = read_pairs(
        source, run.graph, labels="optional", unknown_ids=unknown_ids, options={"encoding": options["encoding"]}
    )
    known_rows = np.flatnonzero((pairs.sources >= 0) & (pairs.targets >= 0))
    rows = known_rows[~run.split.train.has_edges(pairs.sources[known_rows], pairs.targets[known_rows])]
    skipped_counts = {
        "skipped_training_edges": len(known_rows) - len(rows),
        "skipped_unknown_ids": len(pairs.sources) - len(known_rows),
    }
    labels = np.ones(len(rows), bool) if pairs.labels is None else pairs.labels[rows]
    held_out = Pairs(pairs.sources[rows], pairs.targets[rows], labels)
    if not np.any(labels & (held_out.sources != held_out.targets)):
        raise DlsmError(
            f"`pairs` has no edge to evaluate: of {len(pairs.sources)} rows, "
            f"{skipped_counts['skipped_training_edges']} are training edges and "
            f"{skipped_counts['skipped_unknown_ids']} have an unknown id. Give edges that the run has not seen."
        )
    if labels.all():
        held_out = add_sampled_non_edges(
            held_out, HeldOutSampler(run.graph, run.split.both_directions), run.config.seed
        )
    return held_out, skipped_counts


def add_sampled_non_edges(edges: Pairs, sampler: HeldOutSampler, seed: int) -> Pairs:
    """Append up to as many uniform non-edges as there are `edges`. Raise `DlsmError` if the graph has none."""
    random = np.random.default_rng([seed, RANDOM_STREAM])
    sources, targets = unpack_pairs(
        sampler.sample_non_edges(len(edges.sources), sampler.compute_positive_keys(edges), random)
    )
    if not len(sources):
        raise DlsmError("`pairs` has no non-edge, and none can be sampled: every other pair of nodes is an edge.")
    labels = np.arange(len(edges.sources) + len(sources)) < len(edges.sources)
    return Pairs(np.append(edges.sources, sources), np.append(edges.targets, targets), labels)
