"""One layer of DLSM's ladder in one pass: the gate, the position, both factors and their KL terms."""

from dlsm.kernels.dlsm_layer.ops import sample_dlsm_layer
from dlsm.kernels.dlsm_layer.types import DlsmLayerParams

__all__ = ["DlsmLayerParams", "sample_dlsm_layer"]
