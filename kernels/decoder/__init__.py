"""The decoder: scores of explicit pairs, and sums over blocks of non-edges without a rows × columns array."""

from typing import TYPE_CHECKING, Any

from dlsm.kernels.decoder.types import DecoderInputs, LinkFunction, NegativeBlock

if TYPE_CHECKING:
    from dlsm.kernels.decoder.ops import check_decoder_inputs, compute_block_loss, compute_softmax_terms, score_pairs

__all__ = [
    "DecoderInputs",
    "LinkFunction",
    "NegativeBlock",
    "check_decoder_inputs",
    "compute_block_loss",
    "compute_softmax_terms",
    "score_pairs",
]


def __getattr__(name: str) -> Any:
    """Import the operations on first use, since they need torch and `cpu_scores` does not."""
    if name in __all__:
        from dlsm.kernels.decoder import ops

        return getattr(ops, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
