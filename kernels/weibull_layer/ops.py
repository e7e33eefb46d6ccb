"""The checked, differentiable entry point of a Weibull layer."""

from torch import Tensor

from dlsm.kernels.dispatch import Backend, check_array, get_backend, get_float_dtypes, load_kernels
from dlsm.kernels.stochastic.ops import check_key, run_layer
from dlsm.kernels.weibull_layer import reference
from dlsm.kernels.weibull_layer.types import WeibullLayerParams


def sample_weibull_layer(
    heads: Tensor, prior_shape: Tensor, key: Tensor | None, params: WeibullLayerParams
) -> tuple[Tensor, Tensor]:
    """Sample one layer of the posterior.

    Args:
        heads: float32 `[node_count, 2, dim]` from the encoder: the shape and the size, before their softplus.
        prior_shape: float32 `[node_count, dim]` shapes of the Gamma prior.
        key: An int64 scalar that determines the noise. `None` gives the posterior means, zero KL and no gradients.
        params: The layer's constants.

    Returns:
        z as `[node_count, dim]`, and the `[node_count]` KL divergences from the prior.
    """
    check_array("heads", heads, get_float_dtypes(), (None, 2, None))
    check_array("prior_shape", prior_shape, get_float_dtypes(), (heads.shape[0], heads.shape[2]))
    check_key(key)
    if get_backend(heads.device) is Backend.REFERENCE:
        return reference.sample_weibull_layer(heads, prior_shape, key, params)
    kernels = load_kernels(__package__, heads.device).KERNELS
    return run_layer(kernels, heads, prior_shape, (), key, params)
