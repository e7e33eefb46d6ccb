"""A clipped AdamW step on a flat vector, in one pass."""

from dlsm.kernels.optimizer.formulas import BETA_1, BETA_2
from dlsm.kernels.optimizer.ops import update_adam

__all__ = ["BETA_1", "BETA_2", "update_adam"]
