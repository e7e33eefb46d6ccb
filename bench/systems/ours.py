"""Default dlsm runs at several efforts. Each is timed from the prepared graph to the finished run."""

import shutil

import numpy as np
import pyarrow as pa

import dlsm
from bench.systems.job import Job
from dlsm.engine.config.options import ScorerName
from dlsm.engine.graph.graph import Graph

WARMUP_STEP_COUNT = 3
WARMUP_EDGE_COUNT = 1000


def run_job(job: Job) -> None:
    """Report one point for each `effort` in the setting `efforts`."""
    efforts = job.settings.pop("efforts")
    device = job.settings.pop("device")
    scorer: ScorerName = "ranker" if job.settings["ranker"] else "embedding"
    run_directory = job.output_directory / "run"
    graph = _prepare_graph(job)
    # On a bipartite graph, self-loops and reversed pairs join nodes of the wrong sides, which a run refuses.
    excluded_pairs = np.stack([job.sources[job.excluded[0]], job.excluded[1]])
    excluded = _to_table(excluded_pairs[:, excluded_pairs[1] >= job.first_target])
    is_scored = job.pairs[1] >= job.first_target
    options = job.settings | {"progress": False, "device": device, "test_fraction": 0}
    # Kernels are compiled once for each machine, which is not part of a run's time.
    warmup_options = options | {"steps": WARMUP_STEP_COUNT}
    dlsm.train(graph.path, run_directory, **warmup_options | {"ranker": False})
    if job.settings["ranker"]:  # Its fit takes as long after few steps as after many, so a part of the graph is used.
        dlsm.train(_to_table(job.edges[:, :WARMUP_EDGE_COUNT]), job.output_directory / "warmup", **warmup_options)
    for effort in efforts:
        shutil.rmtree(run_directory)
        job.start_timer()
        run = dlsm.train(graph.path, run_directory, effort=effort, **options)
        seconds = job.elapsed_seconds
        scores = np.zeros(len(is_scored), np.float32)
        scores[is_scored] = run.score(_to_table(job.pairs[:, is_scored]), scorer=scorer)["score"].to_numpy()
        rows = run.recommend(job.sources, job.list_length, scorer=scorer, exclude=excluded)
        lists = np.full((len(job.sources), job.list_length), -1, np.int32)
        lists[np.searchsorted(job.sources, rows["source"]), rows["rank"].to_numpy() - 1] = rows["target"].to_numpy()
        job.report_point(f"effort {effort:g}, {run.summary['steps']} steps", seconds, scores, lists)


def _prepare_graph(job: Job) -> Graph:
    """Store the job's training graph, with node indices as ids."""
    rows = _to_table(job.edges)
    if job.events.size:
        rows = _to_table(job.events[:2].astype(np.int32)).append_column("time", pa.array(job.events[2]))
    nodes = pa.table({"id": np.arange(job.node_count)})
    is_bipartite = job.first_target > 0
    if is_bipartite:
        sides = np.where(np.arange(job.node_count) < job.first_target, "source", "target")
        nodes = nodes.append_column("side", pa.array(sides))
    directory = job.output_directory / "graph"
    return dlsm.prepare(rows, directory, nodes=nodes, undirected=job.undirected, bipartite=is_bipartite)


def _to_table(pairs: np.ndarray) -> pa.Table:
    return pa.table({"source": pairs[0], "target": pairs[1]})


if __name__ == "__main__":
    run_job(Job())
