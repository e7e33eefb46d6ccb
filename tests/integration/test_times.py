"""A run on a log of interactions."""

from unittest.mock import Mock

import numpy as np
import pyarrow as pa

import dlsm
from dlsm.engine.artifacts.model_store import load_table_rows
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.workflows import fit
from tests.support.graphs import GROUP_SIZE
from tests.support.models import EDGES, NODE_COUNT, SHORT_RUN


def test_nodes_that_arrive_after_the_training_edges_are_embedded_by_their_edges(tmp_path, monkeypatch):
    write_embeddings = Mock(wraps=fit.write_embeddings)
    monkeypatch.setattr(fit, "write_embeddings", write_embeddings)
    late_nodes = np.arange(7, NODE_COUNT, GROUP_SIZE)
    times = np.random.default_rng(0).random(len(EDGES)) + np.isin(EDGES, late_nodes).any(1)
    log = pa.table({"source": EDGES[:, 0], "target": EDGES[:, 1], "time": times})
    run = dlsm.train(log, tmp_path, progress=False, test_fraction=0.2, **SHORT_RUN)
    assert not load_table_rows(RunDirectory(tmp_path), late_nodes).any()
    stored_rows = load_table_rows(RunDirectory(tmp_path), np.arange(NODE_COUNT))
    is_trained = stored_rows.any(1)
    _, _, encoded_rows, _ = write_embeddings.call_args.args
    assert encoded_rows[is_trained].equal(stored_rows[is_trained])
    lists = run.recommend(late_nodes, k=3)
    sources, targets = (column.to_numpy() for column in lists.columns[:2])
    assert np.mean(sources // GROUP_SIZE == targets // GROUP_SIZE) > 0.7
    assert not set(zip(sources, targets, strict=True)) & set(map(tuple, EDGES))
