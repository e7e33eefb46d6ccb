"""The weights that messages and the loss use: bounded, and independent of the unit of the stored ones."""

from typing import NamedTuple, Self

import numpy as np

from dlsm.engine.graph.edge_attributes import EdgeWeights

SAMPLE_SIZE = 100_000
MAX_LOG_DEVIATION = 0.5  # The standard deviation of the logarithms of compressed weights is at most this.
LOG_LIMIT = 1.5  # The largest compressed weight is e^(2 × LOG_LIMIT) times the smallest.


class WeightCompression(NamedTuple):
    """Maps a weight w to (w / exp(`log_mean`)) ** `exponent`, clipped."""

    log_mean: float
    exponent: float

    @classmethod
    def fit(cls, weights: EdgeWeights) -> Self:
        """Choose the exponent, at most 1, that limits the spread of a fixed sample of `weights`."""
        if not len(weights.outgoing):
            return cls(0.0, 1.0)
        logarithms = np.log(weights.outgoing[:: len(weights.outgoing) // SAMPLE_SIZE + 1], dtype=np.float64)
        return cls(float(logarithms.mean()), MAX_LOG_DEVIATION / max(float(logarithms.std()), MAX_LOG_DEVIATION))

    def compute_row_fractions(self, indptr: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the float32 compressed `weights` of a CSR's entries, scaled so that each row sums to 1."""
        values = np.log(weights)
        values -= self.log_mean
        values *= self.exponent
        np.exp(values.clip(-LOG_LIMIT, LOG_LIMIT, out=values), out=values)
        lengths = np.diff(indptr)
        if len(values):
            values /= np.add.reduceat(values, indptr[:-1][lengths > 0]).repeat(lengths[lengths > 0])
        return values
