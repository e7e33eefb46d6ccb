"""Deep latent space models of large directed graphs."""

from typing import TYPE_CHECKING, Any

from dlsm.engine.errors import DlsmError
from dlsm.kernels.openmp import limit_idle_spinning
from dlsm.launch.api import generate, load, prepare, train, update
from dlsm.launch.trained_run import TrainedRun

if TYPE_CHECKING:
    from dlsm.engine.models.functional import link_loss, link_scores

__all__ = ["DlsmError", "TrainedRun", "generate", "link_loss", "link_scores", "load", "prepare", "train", "update"]

limit_idle_spinning()


def __getattr__(name: str) -> Any:
    """Import the decoder's functions on first use, since they need torch."""
    if name in ("link_loss", "link_scores"):
        from dlsm.engine.models import functional

        return getattr(functional, name)
    raise AttributeError(f"module 'dlsm' has no attribute {name!r}")
