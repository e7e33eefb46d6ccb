"""pycleora, with a point at a few of its iterations. Pairs are scored by cosine."""

import numpy as np
import pycleora

from bench.systems.job import Job


def run_job(job: Job) -> None:
    """Report one point for each count in the setting `iterations`."""
    path = job.output_directory / "edges.tsv"
    iteration_counts = job.settings.pop("iterations")
    path.write_text("".join(f"{source} {target}\n" for source, target in zip(*job.edges.tolist(), strict=True)))
    graph = pycleora.SparseMatrix.from_files([str(path)], "complex::reflexive::node", num_workers=job.thread_count)
    rows = np.array(graph.entity_ids, np.int64)

    def report_iteration(iteration: int, embeddings: np.ndarray) -> None:
        if iteration + 1 in iteration_counts:
            with job.pause_timer() as seconds:
                table = np.zeros((job.node_count, embeddings.shape[1]), np.float32)
                table[rows] = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-20)
                job.report_vectors(f"{iteration + 1} iterations", seconds, table, table)

    job.start_timer()
    pycleora.embed(
        graph,
        num_iterations=max(iteration_counts),
        num_workers=job.thread_count,
        callback=report_iteration,
        **job.settings,
    )


if __name__ == "__main__":
    run_job(Job())
