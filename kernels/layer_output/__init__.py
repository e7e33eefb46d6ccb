"""The output of a directed graph layer in one pass: activation, skip connection and concatenation."""

from dlsm.kernels.layer_output.formulas import NEGATIVE_SLOPE
from dlsm.kernels.layer_output.ops import combine_layer_output, project_layer_output

__all__ = ["NEGATIVE_SLOPE", "combine_layer_output", "project_layer_output"]
