"""The samplers that the `sampler` option names."""

from dlsm.engine.config.options import SamplerName
from dlsm.engine.sampling.base import Sampler
from dlsm.engine.sampling.full import FullSampler
from dlsm.engine.sampling.neighbor import NeighborSampler
from dlsm.engine.sampling.subgraph import SubgraphSampler

SAMPLERS: dict[SamplerName, type[Sampler]] = {
    "full": FullSampler,
    "neighbor": NeighborSampler,
    "subgraph": SubgraphSampler,
}
