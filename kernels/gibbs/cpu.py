"""The Gibbs sampler of DLSM's Theorem 1 in numba."""

import math

import numpy as np

from dlsm.kernels.compiler.numba_jit import kernel


@kernel
def _compute_log_mills_ratio(a: float) -> float:
    """Return ln(Φ(a) / φ(a)); far below zero Φ underflows, so its asymptotic series is used."""
    if a < -20:
        return math.log(-(1 - 1 / a**2 + 3 / a**4) / a)
    return math.log(math.erfc(-a / math.sqrt(2)) * math.sqrt(math.pi / 2)) + a * a / 2


@kernel
def _sample_positive_normal(mean: float, generator: np.random.Generator) -> float:
    """Sample Normal(mean, 1) given that it is positive. The tail is drawn by Robert's exponential rejection."""
    rate = (math.sqrt(mean * mean + 4) - mean) / 2
    while True:
        if mean > 0:
            sample = mean + generator.standard_normal()
            if sample > 0:
                return sample
        else:
            sample = generator.standard_exponential() / rate
            if generator.standard_exponential() > (sample - mean - rate) ** 2 / 2:
                return sample


@kernel
def run_gibbs_sweeps(
    residual: np.ndarray,
    directions: np.ndarray,
    rate: float,
    prior_log_odds: float,
    sweep_count: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """Return the result of `ops.sample_influence_log_odds`."""
    neighbor_count, dim = directions.shape
    influences = np.zeros(neighbor_count)
    log_present_sums = np.full(neighbor_count, -np.inf)
    log_absent_sums = np.full(neighbor_count, -np.inf)
    for sweep in range(sweep_count):
        for j in range(neighbor_count):
            projection = 0.0
            squared_norm = 0.0
            for d in range(dim):
                projection += (residual[d] + influences[j] * directions[j, d]) * directions[j, d]
                squared_norm += directions[j, d] ** 2
            # A neighbor at the mean has no direction, and keeps its prior odds.
            log_odds = prior_log_odds + (
                _compute_log_mills_ratio(projection - rate) if squared_norm else -math.log(rate)
            )
            log_absent = -np.logaddexp(0.0, log_odds)
            if sweep >= sweep_count // 10:
                log_present_sums[j] = np.logaddexp(log_present_sums[j], log_odds + log_absent)
                log_absent_sums[j] = np.logaddexp(log_absent_sums[j], log_absent)
            influence = (
                _sample_positive_normal(projection - rate, generator)
                if generator.random() > math.exp(log_absent)
                else 0.0
            )
            if influence != influences[j]:
                for d in range(dim):
                    residual[d] += (influences[j] - influence) * directions[j, d]
                influences[j] = influence
    return log_present_sums - log_absent_sums
