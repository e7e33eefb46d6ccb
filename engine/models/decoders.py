"""Each model's map from its embedding columns to the decoder's inputs, for tensors and NumPy arrays alike.

This module does not import torch, so that a command which only scores stored embeddings starts quickly.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dlsm.engine.errors import DlsmError
from dlsm.kernels.decoder import DecoderInputs, LinkFunction

type Array = Any  # float32: a tensor, or a NumPy array


def build_distance_inputs(z: Array, gamma: Array, delta: Array, betas: Sequence[Array | float]) -> DecoderInputs:
    """Return DLSM Eq. 1, with β_out and β_in folded into the factors. `betas` are β₀, β_out and β_in."""
    beta_0, beta_out, beta_in = betas
    return DecoderInputs(LinkFunction.DISTANCE, z, beta_out * gamma, beta_in * delta, _make_zeros(z, len(z)) + beta_0)


def build_gravity_inputs(z: Array, mass: Array) -> DecoderInputs:
    """Return the gravity link, with unit scales. `mass` is `[node_count, 1]`."""
    ones = _make_zeros(z, *z.shape) + 1
    return DecoderInputs(LinkFunction.GRAVITY, z, ones, ones, mass[:, 0])


def build_dot_inputs(z: Array) -> DecoderInputs:
    """Return the inner product link."""
    return DecoderInputs(LinkFunction.DOT, z, z, z, _make_zeros(z, len(z)))


def build_cosine_inputs(z: Array, softening: float) -> DecoderInputs:
    """Return LGVG Eq. 2, with `softening` added to each squared norm."""
    unit = z * (((z * z).sum(1) + softening) ** -0.5)[:, None]
    return DecoderInputs(LinkFunction.COSINE, unit, unit, unit, _make_zeros(z, len(z)))


def build_poisson_inputs(z: Array, interaction: Array) -> DecoderInputs:
    """Return the Poisson link with the `[dim, dim]` rates between communities."""
    return DecoderInputs(LinkFunction.POISSON, z, z @ interaction, z, _make_zeros(z, len(z)))


def build_stored_inputs(read_column: Callable[[str], np.ndarray], metadata: Mapping[str, Any]) -> DecoderInputs:
    """Return the inputs, as NumPy arrays, from the columns and the metadata of stored embeddings.

    Raises:
        DlsmError: `metadata` describes no known model.
    """
    z = read_column("z")
    match metadata:
        case {"model": "dlsm", "beta": betas}:
            return build_distance_inputs(z, read_column("gamma"), read_column("delta"), betas)
        case {"model": "gravity"}:
            return build_gravity_inputs(z, read_column("mass"))
        case {"model": "vgae"}:
            return build_dot_inputs(z)
        case {"model": "lgvg", "softening": softening}:
            return build_cosine_inputs(z, softening)
        case {"model": "lgvg", "interaction": interaction}:
            return build_poisson_inputs(z, np.array(interaction, np.float32))
    raise DlsmError(f"The stored embeddings have no decoder for the model {metadata.get('model')!r}; upgrade dlsm.")


def _make_zeros(template: Array, *shape: int) -> Array:
    return np.zeros(shape, template.dtype) if isinstance(template, np.ndarray) else template.new_zeros(shape)
