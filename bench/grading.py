"""One split of a graph, the queries that every system answers on it, and the metrics of those answers."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.config.options import GraphOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.evaluation.full_ranking import ListEvaluator
from dlsm.engine.evaluation.link_prediction import add_sampled_non_edges
from dlsm.engine.evaluation.metrics import compute_auc, compute_average_precision
from dlsm.engine.evaluation.sampled import RankingEvaluator, has_both_labels, summarize_outcomes
from dlsm.engine.graph.held_out import HeldOutSampler
from dlsm.engine.graph.split import Split, create_split
from dlsm.engine.io.prepare import prepare
from dlsm.engine.io.prepare_split import prepare_split
from dlsm.engine.io.readers.pairs import read_pairs

RANKED_EDGE_COUNT = 2000
SEED = 0
CPU = torch.device("cpu")


def open_split(source: Path, directory: Path) -> Split:
    """Prepare a directory with a fixed split, or split any other input as `dlsm train` does.

    The directory has `nodes.txt` and `split/{train,valid,test}.tsv.gz` with labeled pairs, or only
    `split/{train,test}.tsv.gz` with edges.
    """
    if not (source / "split").is_dir():
        return prepare_split(prepare(source, directory / "graph"), directory / "split", seed=SEED)
    train, valid, test = (source / f"split/{part}.tsv.gz" for part in ("train", "valid", "test"))
    if not valid.exists():
        graph = prepare(train, directory / "graph")
        edges = read_pairs(test, graph, labels="optional")
        edges = edges._replace(labels=np.ones(len(edges.sources), bool))
        test_pairs = add_sampled_non_edges(edges, HeldOutSampler(graph, graph.undirected), SEED)
        return create_split(graph, directory / "split", SEED, {"valid": 0.0, "test": test_pairs})
    graph = prepare(train, directory / "graph", GraphOptions(nodes=str(source / "nodes.txt")))
    return prepare_split(graph, directory / "split", seed=SEED, valid=valid, test=test)


class Grader:
    """Applies the evaluators of `dlsm evaluate` to systems that run in other processes.

    The pairs that `RankingEvaluator` asks for are recorded first, and a system's scores are replayed to it later.

    Args:
        part: "valid" or "test".

    Attributes:
        pairs: int32 `[2, pair_count]` sources and targets to score: the labeled pairs, and then the recorded ones.
        list_evaluator: Its `batch` has the sources to list targets for, and the targets to exclude.
    """

    def __init__(self, split: Split, part: str) -> None:
        labeled = getattr(split, part)
        if not has_both_labels(labeled):
            raise DlsmError(f"The {part} pairs need both edges and non-edges; use a larger graph.")
        graph = split.train.parent
        assert graph is not None
        self._labels = labeled.labels
        self._pair_evaluator = RankingEvaluator(labeled, graph, SEED, RANKED_EDGE_COUNT)
        self.list_evaluator = ListEvaluator(graph, split, labeled, SEED)
        parts = [np.stack([labeled.sources, labeled.targets])]

        def record_pairs(sources: Tensor, targets: Tensor) -> Tensor:
            parts.append(self._pair_evaluator.node_indices[np.stack([sources, targets])])
            return torch.zeros(len(sources))

        self._pair_evaluator.compute_outcomes(record_pairs, CPU)
        self.pairs = np.concatenate(parts, 1)
        self._part_sizes = [part.shape[1] for part in parts]

    def grade_scores(self, scores: np.ndarray) -> dict[str, float]:
        """Return `auc` and `ap` on all labeled pairs, and `mrr` and `direction` on `RANKED_EDGE_COUNT` edges.

        Raises:
            ValueError: Unless `scores` has one finite value for each of `pairs`.
        """
        if scores.shape != self.pairs[0].shape or not np.isfinite(scores).all():
            raise ValueError(
                f"Expected {self.pairs.shape[1]} finite scores; received an array of shape {scores.shape}."
            )
        parts = iter(torch.tensor(scores, dtype=torch.float64).split(self._part_sizes))
        labeled_scores = next(parts).numpy()
        positives, negatives = labeled_scores[self._labels], labeled_scores[~self._labels]
        sampled = summarize_outcomes(self._pair_evaluator.compute_outcomes(lambda sources, targets: next(parts), CPU))
        return {
            "auc": compute_auc(positives, negatives),
            "ap": compute_average_precision(positives, negatives),
            "mrr": sampled["mrr"],
            "direction": sampled["direction"],
        }

    def grade_lists(self, lists: np.ndarray) -> dict[str, float]:
        """Return the list metrics of int32 `[source_count, k]` targets."""
        return self.list_evaluator.grade_lists(lists, lists.shape[1])
