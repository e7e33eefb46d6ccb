"""A run's retriever on disk: a JSON manifest and one safetensors file."""

from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from dlsm.engine.artifacts.run_directory import RETRIEVER_DIRECTORY, RunDirectory
from dlsm.engine.errors import DlsmError
from dlsm.engine.retrieval.pair_features import FeatureConfig
from dlsm.engine.retrieval.reranker import NETWORK, RULES, Ranker
from dlsm.engine.storage.manifest import make_corrupt_file_error
from dlsm.kernels.pair_features import PathLimits

MANIFEST = "retriever.json"
TENSORS = "retriever.safetensors"
VERSION = 1


class Retriever(NamedTuple):
    """The fitted parts of a `RetrievalPipeline`."""

    ranker: Ranker
    features: FeatureConfig  # What the ranker was fitted on.
    graph_candidate_count: int  # Candidates that a query takes from its path expansion.
    validation_recalls: dict[str, float]  # By method.


def has_validation_edges(run: RunDirectory) -> bool:
    """Return whether the run has the labels that fitting a retriever needs."""
    return bool(np.any(run.split.valid.labels))


def has_retriever(run: RunDirectory) -> bool:
    """Return whether training fitted a retriever for the finished `run`. Its files are not read."""
    return run.config.use_ranker and has_validation_edges(run)


def save_retriever(run: RunDirectory, retriever: Retriever) -> None:
    """Write the tensors, and then the manifest."""
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in retriever.ranker.state_dict().items()}
    run.storage.write_bytes(f"{RETRIEVER_DIRECTORY}/{TENSORS}", save(tensors))
    content = {
        "method": retriever.ranker.method,
        "validation_recalls": retriever.validation_recalls,
        "network_count": len(retriever.ranker.networks),
        "features": retriever.features._asdict() | {"limits": retriever.features.limits._asdict()},
        "graph_candidate_count": retriever.graph_candidate_count,
        "feature_names": retriever.features.list_names(),
    }
    run.storage.write_manifest(f"{RETRIEVER_DIRECTORY}/{MANIFEST}", RETRIEVER_DIRECTORY, VERSION, content)


def load_retriever(run: RunDirectory, device: torch.device, directory: str = RETRIEVER_DIRECTORY) -> Retriever:
    """Read the retriever in `directory` of the run, with its ranker on `device`.

    Raises:
        DlsmError: If a file is missing or corrupt, or the ranker reads other features than this version computes.
    """
    manifest_name = f"{directory}/{MANIFEST}"
    tensors_name = f"{directory}/{TENSORS}"
    manifest = run.storage.read_manifest(manifest_name, RETRIEVER_DIRECTORY, VERSION)
    try:
        features = FeatureConfig(**manifest["features"] | {"limits": PathLimits(**manifest["features"]["limits"])})
        if tuple(manifest["feature_names"]) != features.list_names() or manifest["method"] not in (NETWORK, *RULES):
            raise DlsmError(
                f"{run.storage.name}/{manifest_name} describes the ranker of another version of dlsm; "
                "train again, or pass `scorer='embedding'`."
            )
        ranker = Ranker(features, manifest["network_count"], manifest["method"])
        graph_candidate_count = manifest["graph_candidate_count"]
        recalls = manifest["validation_recalls"]
    except (KeyError, TypeError) as error:
        raise make_corrupt_file_error(f"{run.storage.name}/{manifest_name}", error) from None
    try:
        ranker.load_state_dict(load(run.storage.read_bytes(tensors_name)))
    except (SafetensorError, RuntimeError) as error:
        raise make_corrupt_file_error(f"{run.storage.name}/{tensors_name}", error) from None
    return Retriever(ranker.requires_grad_(False).to(device), features, graph_candidate_count, recalls)
