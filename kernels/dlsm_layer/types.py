"""The parameters of a DLSM layer."""

from typing import NamedTuple


class DlsmLayerParams(NamedTuple):
    """Constants of one layer. The kernels unpack the fields in this order."""

    min_shape: float  # ξ and ψ: the minimum Gamma shape of a factor.
    concentration: float  # Multiplies the factors' shapes and divides their samples, which lowers their variance.
    has_parent: bool = True  # False in the top layer, whose prior does not depend on another layer.
    use_gates: bool = True  # False fixes s at 1.
    use_gamma_kl: bool = True
    use_delta_kl: bool = True
