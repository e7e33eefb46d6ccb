"""Running steps while the next batch is sampled: in a thread on the CPU, and inside one CUDA graph on a GPU."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from dlsm.engine.runtime.allocator import retain_freed_memory
from dlsm.engine.runtime.device import use_tf32
from dlsm.engine.training.schedule import compute_learning_rates
from dlsm.engine.training.step import StepInputs, TrainingStep
from dlsm.kernels.random import RandomStream, derive_seed
from dlsm.kernels.torch_internals import copy_each

log = logging.getLogger("dlsm")

MAX_CORES_WITHOUT_PREFETCH = 3
WARMUP_STEP_COUNT = 2  # Before capture, so that kernels are compiled and cuBLAS and NCCL have their buffers.


class StepRunner(ABC):
    """Runs consecutive steps. It must be closed."""

    def __init__(self, training_step: TrainingStep) -> None:
        self.training_step = training_step

    @abstractmethod
    def run_step(self, step: int, completed_fraction: float) -> None:
        """Run the zero-based `step`, at the learning rates for `completed_fraction` of the schedule."""

    @abstractmethod
    def close(self) -> None:
        """Release threads and graphs."""

    def _derive_dropout_seed(self, step: int) -> int:
        training_step = self.training_step
        return derive_seed(training_step.config.seed, RandomStream.DROPOUT, step, training_step.distributed.rank)


class CpuStepRunner(StepRunner):
    """Samples the next batch in a second thread."""

    def __init__(self, training_step: TrainingStep) -> None:
        super().__init__(training_step)
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(retain_freed_memory())
        self._executor = self._exit_stack.enter_context(ThreadPoolExecutor(1, "dlsm-sampler"))
        # On few cores that the step's threads fill, one more thread stalls all of them at every barrier.
        cores_are_full = 1 < torch.get_num_threads() == (os.cpu_count() or 1) <= MAX_CORES_WITHOUT_PREFETCH
        # pyg-lib shares torch's generator with dropout.
        self._use_prefetch = training_step.config.sampler.backend == "native" and not cores_are_full
        self._next_inputs: Future[StepInputs] | None = None

    def run_step(self, step: int, completed_fraction: float) -> None:
        """Run the step to its end."""
        inputs = self._next_inputs.result() if self._next_inputs else self._prepare_inputs(step)
        if self._use_prefetch:
            self._next_inputs = self._executor.submit(self._prepare_inputs, step + 1)
        torch.default_generator.manual_seed(self._derive_dropout_seed(step))
        learning_rates = compute_learning_rates(self.training_step.config, step, completed_fraction)
        self.training_step.update_weights(inputs, learning_rates)

    def close(self) -> None:
        """Join the sampling thread and restore the allocator."""
        self._exit_stack.close()

    def _prepare_inputs(self, step: int) -> StepInputs:
        return self.training_step.prepare_inputs(self.training_step.derive_seeds(step))


class CudaStepRunner(StepRunner):
    """Runs the step on static buffers while a second stream samples the next batch.

    With `use_graph`, both streams and all collectives are captured after a warmup, and then replayed.
    """

    def __init__(self, training_step: TrainingStep, use_graph: bool) -> None:
        super().__init__(training_step)
        self.use_graph = use_graph
        self.graph: torch.cuda.CUDAGraph | None = None
        self._step_count = 0
        self._step_stream = torch.cuda.Stream(priority=-1)
        self._sampler_stream = torch.cuda.Stream()
        self._next_seeds = training_step.derive_seeds(0).to(training_step.device)
        self._learning_rates = torch.zeros(2, device=training_step.device)

    def run_step(self, step: int, completed_fraction: float) -> None:
        """Enqueue the step."""
        training_step = self.training_step
        if self._step_count == 0:
            seeds = training_step.derive_seeds(step).to(training_step.device)
            self._inputs: StepInputs = _clone_tensors(training_step.prepare_inputs(seeds))
        learning_rates = compute_learning_rates(training_step.config, step, completed_fraction)
        self._learning_rates.copy_(learning_rates.pin_memory(), non_blocking=True)
        self._next_seeds.copy_(training_step.derive_seeds(step + 1).pin_memory(), non_blocking=True)
        if self.use_graph and self._step_count == WARMUP_STEP_COUNT:
            self.graph = self._capture_graph()
        torch.cuda.manual_seed(self._derive_dropout_seed(step))
        if self.graph:
            self.graph.replay()
        else:
            self._step_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._step_stream):
                self._enqueue_step()
            torch.cuda.current_stream().wait_stream(self._step_stream)
        self._step_count += 1

    def close(self) -> None:
        """Free the graph. NCCL would hang at shutdown while a graph holds its communicator."""
        torch.cuda.synchronize()
        self.graph = None

    def _capture_graph(self) -> torch.cuda.CUDAGraph | None:
        """Return None if capture fails. A rank without a graph issues the same collectives as the others."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(self._step_stream):
                # NCCL's watchdog thread polls events, which a global capture would treat as an error.
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._enqueue_step()
                finally:
                    self._step_stream.wait_stream(self._sampler_stream)
                    graph.capture_end()
        except RuntimeError as error:
            log.warning("CUDA graph capture failed (%s); using slower eager steps.", str(error).partition("\n")[0])
            return None
        return graph

    def _enqueue_step(self) -> None:
        self._sampler_stream.wait_stream(self._step_stream)
        with torch.cuda.stream(self._sampler_stream):
            next_inputs = self.training_step.prepare_inputs(self._next_seeds)
        with use_tf32():
            self.training_step.update_weights(self._inputs, self._learning_rates)
        self._step_stream.wait_stream(self._sampler_stream)
        copy_each(_view_as_words(self._inputs), _view_as_words(next_inputs))


def build_step_runner(training_step: TrainingStep) -> StepRunner:
    """Return the runner for the step's device."""
    if training_step.device.type != "cuda":
        return CpuStepRunner(training_step)
    has_static_shapes = all(layer.has_static_shapes for layer in training_step.state.model.encoder.layers)
    return CudaStepRunner(training_step, has_static_shapes and training_step.distributed.supports_graph_capture)


def iterate_tensors(record: object) -> Iterator[Tensor]:
    """Yield the tensors of nested tuples, depth first."""
    if isinstance(record, Tensor):
        yield record
    elif isinstance(record, tuple):
        for item in record:
            yield from iterate_tensors(item)


def _clone_tensors(record: Any) -> Any:
    if isinstance(record, tuple):
        return getattr(record, "_make", tuple)(map(_clone_tensors, record))
    return record.clone() if isinstance(record, Tensor) else record


def _view_as_words(inputs: StepInputs) -> list[Tensor]:
    """Tensors of one dtype are copied in one launch."""
    return [tensor.view(-1).view(torch.int32) for tensor in iterate_tensors(inputs)]
