"""How many workers a set of nodes can hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlsm.engine.errors import DlsmError

MAX_DEFAULT_THREAD_COUNT = 8  # A batch is too small to occupy more threads.

type NodeResources = Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class WorkerRequest:
    """A number of workers that each reserve `thread_count` CPUs and, with `on_gpu`, one GPU."""

    worker_count: int
    thread_count: int
    on_gpu: bool

    def __str__(self) -> str:
        resources = f"{self.thread_count} CPU" + (" and 1 GPU" if self.on_gpu else "")
        return f"{self.worker_count} worker(s) with {resources} each"

    @property
    def bundle(self) -> dict[str, float]:
        """The Ray resources of one worker."""
        return {"CPU": self.thread_count} | ({"GPU": 1} if self.on_gpu else {})

    def count_capacity(self, nodes: Sequence[NodeResources]) -> int:
        """Return how many such workers fit on `nodes`, if nothing else runs there."""
        return sum(int(min(node.get(name, 0) // amount for name, amount in self.bundle.items())) for node in nodes)

    def make_capacity_error(self, nodes: Sequence[NodeResources], subject: str) -> DlsmError:
        """Return the error for a request that exceeds `nodes`. `subject` names them, such as "this machine"."""
        remedies = ["lower `workers`"]
        if self.thread_count > 1:
            remedies.append("lower `threads`")
        if self.on_gpu:
            remedies.append("use `device='cpu'`")
        capacity = self.count_capacity(nodes)
        return DlsmError(f"Cannot start {self}: {subject} has capacity for {capacity}; {' or '.join(remedies)}.")


def choose_thread_count(nodes: Sequence[NodeResources], max_worker_count: int, on_gpu: bool) -> int:
    """Return the most threads per worker that still lets `nodes` hold as many workers as with one thread."""

    def count_workers(thread_count: int) -> int:
        request = WorkerRequest(worker_count=max_worker_count, thread_count=thread_count, on_gpu=on_gpu)
        return min(max_worker_count, request.count_capacity(nodes))

    thread_counts = range(1, MAX_DEFAULT_THREAD_COUNT + 1)
    return max((count for count in thread_counts if count_workers(count) == count_workers(1) > 0), default=1)
