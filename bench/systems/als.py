"""Alternating least squares from `implicit`, with sources as users and targets as items."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from bench.systems.job import Job


def run_job(job: Job) -> None:
    """Report one point for each pair of a confidence weight and a regularization in the setting `grid`."""
    matrix = csr_matrix((np.ones(job.edges.shape[1], np.float32), tuple(job.edges)), (job.node_count, job.node_count))
    matrix = matrix[: job.source_count, job.first_target :]
    for alpha, regularization in job.settings.pop("grid"):
        job.start_timer()
        with threadpool_limits(1, "blas"):  # As `implicit` recommends, since it has its own threads.
            model = AlternatingLeastSquares(
                alpha=alpha, regularization=regularization, num_threads=job.thread_count, random_state=0, **job.settings
            )
            model.fit(matrix, show_progress=False)
        job.report_vectors(
            f"alpha {alpha}, regularization {regularization}",
            job.elapsed_seconds,
            np.pad(model.user_factors, ((0, job.node_count - job.source_count), (0, 0))),
            np.pad(model.item_factors, ((job.first_target, 0), (0, 0))),
        )


if __name__ == "__main__":
    run_job(Job())
