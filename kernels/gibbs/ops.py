"""The checked entry point of the Gibbs sampler."""

import numpy as np

from dlsm.kernels.checks import check_array, check_minimum
from dlsm.kernels.gibbs import cpu

FLOAT_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


def sample_influence_log_odds(
    residual: np.ndarray,
    directions: np.ndarray,
    rate: float,
    prior_log_odds: float,
    sweep_count: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """Return the posterior log-odds that each neighbor has a nonzero influence, as float64 `[neighbor_count]`.

    The estimate averages conditional probabilities, which have a far lower variance than the samples. The first tenth
    of the sweeps is burn-in.

    Args:
        residual: `[dim]` position to explain, in units of the noise's standard deviation. It is overwritten.
        directions: `[neighbor_count, dim]` unit vectors, or zeros for a neighbor without a direction.
        rate: The rate of the exponential prior on a nonzero influence, in the same units.
        prior_log_odds: The term that is added to the log Mills ratio to give a neighbor's conditional log-odds.
        sweep_count: The number of passes over all neighbors.
        generator: The source of random numbers.
    """
    check_array("residual", residual, FLOAT_DTYPES, (None,))
    check_array("directions", directions, FLOAT_DTYPES, (None, len(residual)))
    check_minimum("sweep_count", sweep_count, 1)
    return cpu.run_gibbs_sweeps(residual, directions, rate, prior_log_odds, sweep_count, generator)
