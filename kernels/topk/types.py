"""The argument and result types of top-k search."""

from typing import NamedTuple

import torch
from torch import Tensor

from dlsm.kernels.decoder import DecoderInputs


class TopKResult(NamedTuple):
    """The best candidates of each query."""

    indices: Tensor  # int32 [query_count, k]; -1 where a query has fewer than k candidates
    scores: Tensor  # float32 [query_count, k]; -inf there


class CandidateChunk(NamedTuple):
    """The queries, and a range of consecutive candidates."""

    inputs: DecoderInputs  # One row per query, then one per candidate.
    centered_position: Tensor  # The same rows' positions, translated to reduce cancellation.
    query_count: int
    first_index: int  # Of the candidates.

    def get_factors(self, incoming: bool) -> tuple[Tensor, Tensor]:
        """Return the factors that apply to queries and those that apply to candidates."""
        if incoming:
            return self.inputs.receiver, self.inputs.sender
        return self.inputs.sender, self.inputs.receiver

    def compute_factor_norms(self, incoming: bool) -> Tensor:
        """Return the Euclidean norm of each row's factor, which bounds the rounding error of a product link."""
        query_factors, candidate_factors = self.get_factors(incoming)
        return torch.cat(
            [query_factors[: self.query_count].norm(dim=1), candidate_factors[self.query_count :].norm(dim=1)]
        )
