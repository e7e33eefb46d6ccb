"""The parameters of a Weibull layer."""

from typing import NamedTuple


class WeibullLayerParams(NamedTuple):
    """Constants of one layer. The kernels unpack the fields in this order."""

    rate: float  # Of the Gamma prior.
    min_shape: float  # Of the Weibull. A larger shape means a lower variance.
    add_prior_shape: bool  # Whether the prior's shape is added to the Weibull's, as in Eq. 8.
    parameterize_by_mean: bool  # Whether the second head gives the Weibull's mean instead of its scale.
