"""One layer of LGVG's ladder in one pass: the Weibull sample, and its KL divergence from the Gamma prior."""

from dlsm.kernels.weibull_layer.ops import sample_weibull_layer
from dlsm.kernels.weibull_layer.types import WeibullLayerParams

__all__ = ["WeibullLayerParams", "sample_weibull_layer"]
