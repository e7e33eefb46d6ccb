import torch

from dlsm.kernels.decoder import DecoderInputs, LinkFunction, NegativeBlock, compute_block_loss, score_pairs
from dlsm.kernels.topk.gpu import build_candidate_mask
from dlsm.kernels.topk.types import CandidateChunk
from tests.kernels.sm90 import DIMS, NODE_COUNT, make_indices, make_leaf


def make_inputs(link, dim):
    return DecoderInputs(link, *(make_leaf(NODE_COUNT, dim) for _ in range(3)), make_leaf(NODE_COUNT))


def launch_tiles(link, dim, is_masked):
    inputs = make_inputs(link, dim)
    mask = make_indices(NODE_COUNT, 8) if is_masked else None
    compute_block_loss(
        inputs, NegativeBlock(256, torch.ones(NODE_COUNT), make_indices(2, 256), torch.ones(2, 256), mask)
    )
    chunk = CandidateChunk(inputs, inputs.position, 128, 0)
    build_candidate_mask(chunk, torch.zeros(128), incoming=not is_masked)


def launch_kernels():
    """The tiled kernels compile slowly, so each of their three forms is compiled once. The pairs cover every link."""
    launch_tiles(LinkFunction.DISTANCE, DIMS[0], is_masked=True)
    launch_tiles(LinkFunction.DISTANCE, DIMS[1], is_masked=False)
    launch_tiles(LinkFunction.POISSON, DIMS[0], is_masked=True)
    for link in LinkFunction:
        inputs = make_inputs(link, DIMS[0])
        score_pairs(inputs, make_indices(NODE_COUNT), make_indices(NODE_COUNT)).sum().backward()
