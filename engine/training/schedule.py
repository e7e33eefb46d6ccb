"""The learning rate schedule: a linear warmup and a cosine decay."""

import math

import torch
from torch import Tensor

from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.training.optimizer import compute_bias_correction

WARMUP_FRACTION = 0.02
MAX_WARMUP_STEPS = 50
FINAL_RATE_FRACTION = 0.07


def compute_learning_rates(config: TrainingConfig, step: int, completed_fraction: float) -> Tensor:
    """Return the rates of the dense weights and of the embedding table, as a float32 CPU tensor [2]."""
    warmup = min(1, (step + 1) / min(WARMUP_FRACTION * config.schedule.step_count + 1, MAX_WARMUP_STEPS))
    cosine = (1 + math.cos(math.pi * min(completed_fraction, 1))) / 2
    scale = warmup * (FINAL_RATE_FRACTION + (1 - FINAL_RATE_FRACTION) * cosine)
    dense_rate = config.optimizer.learning_rate * scale * compute_bias_correction(step)
    return torch.tensor([dense_rate, config.optimizer.embedding_learning_rate * scale])
