"""The checked, differentiable entry point of a DLSM layer."""

from torch import Tensor

from dlsm.kernels.dispatch import Backend, check_array, get_backend, get_float_dtypes, load_kernels
from dlsm.kernels.dlsm_layer import reference
from dlsm.kernels.dlsm_layer.types import DlsmLayerParams
from dlsm.kernels.stochastic.ops import check_key, run_layer


def sample_dlsm_layer(
    heads: Tensor, parent_layer: Tensor, prior_log_odds: Tensor, key: Tensor | None, params: DlsmLayerParams
) -> tuple[Tensor, Tensor]:
    """Sample one layer of the posterior.

    Args:
        heads: float32 `[node_count, 5, dim]` from the encoder: gate log-odds, position, activity, popularity, spread.
        parent_layer: float32 `[4, node_count, dim]`: the linear maps of the parent layer's (s, z, γ, δ).
        prior_log_odds: float32 `[dim]` of the gates. It has no gradient.
        key: An int64 scalar that determines the noise. `None` gives the posterior means, zero KL and no gradients.
        params: The layer's constants.

    Returns:
        (s, z, γ, δ) as `[4, node_count, dim]`, and the `[node_count]` KL divergences from the prior.
    """
    float_dtypes = get_float_dtypes()
    check_array("heads", heads, float_dtypes, (None, 5, None))
    node_count, _, dim = heads.shape
    check_array("parent_layer", parent_layer, float_dtypes, (4, node_count, dim))
    check_array("prior_log_odds", prior_log_odds, float_dtypes, (dim,))
    check_key(key)
    if get_backend(heads.device) is Backend.REFERENCE:
        return reference.sample_dlsm_layer(heads, parent_layer, prior_log_odds, key, params)
    kernels = load_kernels(__package__, heads.device).KERNELS
    return run_layer(kernels, heads, parent_layer, (prior_log_odds,), key, params)
