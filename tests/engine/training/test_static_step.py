"""What a CUDA graph needs of a step, checked on the Triton backend with or without a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dlsm.engine.training.step_runners import iterate_tensors
from dlsm.kernels.dispatch import Backend, use_backend
from tests.support.graphs import build_graph, generate_edges, make_training_step
from tests.support.ranks import run_on_ranks

pytestmark = pytest.mark.triton
SETTINGS = {"input_width": 16, "hidden": 16, "ladder": (4, 16), "dimensions": 16, "batch_edges": 8, "negatives": 8}


class OperationRecorder(TorchDispatchMode):
    """Records each operation's shapes, and whether torch marks its result as dependent on tensor values."""

    def __init__(self):
        super().__init__()
        self.signatures = []
        self.synchronizing_operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        is_dynamic = torch.Tag.dynamic_output_shape in operation.tags
        if operation is torch.ops.aten.index.Tensor:
            is_dynamic = any(index.dtype == torch.bool for index in arguments[1] if index is not None)
        if is_dynamic or torch.Tag.data_dependent_output in operation.tags:
            self.synchronizing_operations.append(str(operation))
        self.signatures.append((str(operation), [tuple(tensor.shape) for tensor in iterate_tensors(tuple(arguments))]))
        return operation(*arguments, **options or {})


def forbid_host_copy(tensor):
    raise AssertionError("The step copied a tensor to the host.")


def record_steps(distributed, graph, sampler):
    pytest.importorskip("tests.support.interpreter").speed_up_interpreter()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    step = make_training_step(
        graph,
        device,
        distributed,
        sampler=sampler,
        smoothing=0,
        fanout=2,
        softmax_share=0.5 if sampler == "subgraph" else 0,
        **SETTINGS,
    )
    learning_rates = torch.tensor([0.01, 0.1], device=device)
    recorders = [OperationRecorder(), OperationRecorder()]
    with use_backend(Backend.TRITON), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "tolist", forbid_host_copy)
        for index, recorder in enumerate(recorders):
            seeds = step.derive_seeds(index).to(device)
            with recorder:
                step.update_weights(step.prepare_inputs(seeds), learning_rates)
    return [(recorder.signatures, recorder.synchronizing_operations) for recorder in recorders]


@pytest.mark.parametrize("sampler", ["subgraph", "full"])
def test_sharded_step_has_static_shapes_and_no_host_synchronization(sampler, tmp_path):
    graph = build_graph(tmp_path, [*generate_edges(24, 80), *generate_edges(24, 80)[::3]])  # Repeats are weights.
    for (signatures, synchronizing), (next_signatures, _) in run_on_ranks(2, record_steps, graph, sampler):
        assert sum("alltoall" in name for name, _ in signatures) == 3
        assert synchronizing == []
        assert signatures == next_signatures


def test_recorder_detects_synchronization():
    with OperationRecorder() as recorder:
        values = torch.arange(3)
        values[values > 0].sum().item()
    assert recorder.synchronizing_operations == ["aten.index.Tensor", "aten._local_scalar_dense.default"]
