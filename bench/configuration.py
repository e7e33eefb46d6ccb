"""The training configuration and the training step that a benchmark uses."""

from typing import Any

import torch

from dlsm.engine.config.merge import merge_options
from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.graph.graph import Graph
from dlsm.engine.models.registry import build_training_config, resolve_plan
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.training.initialization import initialize_state
from dlsm.engine.training.step import TrainingStep, build_training_step


def make_config(graph: Graph, on_gpu: bool = False, worker_count: int = 1, **options: Any) -> TrainingConfig:
    """Return the configuration that `dlsm.train(graph, **options)` would resolve."""
    settings = merge_options(options.pop("preset", None), None, options).settings
    return build_training_config(resolve_plan(settings, graph, worker_count, on_gpu))


def make_initialized_step(
    config: TrainingConfig, graph: Graph, device: torch.device | str, distributed: DistributedContext | None = None
) -> TrainingStep:
    """Return a step on all edges of `graph`, in the state in which a new run starts."""
    step = build_training_step(config, graph, torch.device(device), distributed or DistributedContext())
    initialize_state(step.state, step.graph, config)
    return step
