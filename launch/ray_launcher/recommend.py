"""Recommendations that Ray tasks compute in parallel."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.retrieval.recommender import Recommender
from dlsm.engine.retrieval.requests import ListRequest
from dlsm.launch.ray_launcher.tasks import stream_tasks


def recommend_in_tasks(
    run: RunDirectory, request: ListRequest, worker_count: int, cluster_timeout: float
) -> Iterator[pa.RecordBatch]:
    """Divide the queries among CPU tasks, and yield their batches in order. See `stream_tasks` for the errors."""
    task_count = max(1, min(worker_count, len(request.queries)))
    requests = [request._replace(queries=queries) for queries in np.array_split(request.queries, task_count)]
    return stream_tasks(partial(_stream_recommendations, run.storage.location), requests, cluster_timeout)


def _stream_recommendations(location: str, request: ListRequest) -> Iterator[pa.RecordBatch]:
    request = request._replace(queries=request.queries.copy())  # Ray's arrays are read-only, which torch warns about.
    return Recommender(RunDirectory(location), torch.device("cpu")).stream_recommendations(request)
