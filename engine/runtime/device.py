"""Device selection, and the choice between device memory and pinned host memory for large arrays."""

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.config.options import DeviceName
from dlsm.engine.errors import DlsmError
from dlsm.engine.runtime.memory import GIB

log = logging.getLogger("dlsm")

MAX_RESIDENT_TENSOR_BYTES = 2**28
CACHE_LINE_BYTES = 64
USABLE_MEMORY_FRACTION = 0.7  # Of a GPU's free memory. The rest is reserved for batches.


def select_device(name: str) -> torch.device:
    """Return the device for a `DeviceName`. Raises `DlsmError` if the name is unknown or there is no such device."""
    if name not in get_args(DeviceName):
        raise DlsmError(f"Invalid `device={name!r}`: expected one of {', '.join(get_args(DeviceName))}.")
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name == "cuda":
        raise DlsmError("`device='cuda'` needs a GPU and torch finds none; use `device='cpu'` or install a CUDA torch.")
    return torch.device("cpu")


class MemoryPlacement(NamedTuple):
    """Where an array is stored. GPU kernels read pinned host memory directly, so only the rows in use are moved."""

    device: torch.device
    pinned: bool = False

    def allocate_tensor(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return an uninitialized tensor."""
        byte_count = math.prod(shape) * dtype.itemsize
        if self.device.type == "cpu" and byte_count:
            # Unlike torch, NumPy requests huge pages, which speed up random reads. It does not align to cache lines.
            buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
            aligned = buffer[-buffer.ctypes.data % CACHE_LINE_BYTES :][:byte_count]
            return torch.from_numpy(aligned).view(dtype).view(shape)
        return torch.empty(shape, dtype=dtype, device="cpu" if self.pinned else self.device, pin_memory=self.pinned)

    def allocate_pageable_tensor(self, *shape: int) -> Tensor:
        """Return an uninitialized float32 tensor. On the CPU a large one maps a temporary file."""
        if self.device.type == "cuda" or 4 * math.prod(shape) <= MAX_RESIDENT_TENSOR_BYTES:
            return self.allocate_tensor(*shape)
        with tempfile.TemporaryFile() as file:
            return torch.from_numpy(np.memmap(file, np.float32, "w+", shape=shape))

    def copy_tensor(self, array: np.ndarray | Tensor) -> Tensor:
        """Return `array` in this placement. An array that is already there is shared instead of copied."""
        tensor = torch.as_tensor(array)
        if self.pinned:
            return self.allocate_tensor(*tensor.shape, dtype=tensor.dtype).copy_(tensor)
        return tensor.to(self.device)


def count_pinned_bytes(byte_count: int) -> int:
    """Return the host memory that a pinned array takes: torch's allocator rounds up to a power of two."""
    return 1 << max(0, byte_count - 1).bit_length()


def get_usable_device_bytes(device: torch.device) -> float:
    """Return the memory of a GPU that large arrays may take."""
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return USABLE_MEMORY_FRACTION * (torch.cuda.mem_get_info(device)[0] + cached_bytes)


def choose_pinned_arrays(byte_counts: list[int], usable_bytes: float) -> list[bool]:
    """Return which arrays do not fit into `usable_bytes` of device memory. Earlier arrays have priority."""
    pinned = []
    for byte_count in byte_counts:
        pinned.append(byte_count > usable_bytes)
        if not pinned[-1]:
            usable_bytes -= byte_count
    return pinned


def plan_memory_placement(device: torch.device, byte_counts: dict[str, int]) -> list[MemoryPlacement]:
    """Return a placement for each named array, in order of priority, and log those that stay on the host."""
    if device.type != "cuda":
        return [MemoryPlacement(device) for _ in byte_counts]
    pinned = choose_pinned_arrays(list(byte_counts.values()), get_usable_device_bytes(device))
    for (name, byte_count), is_pinned in zip(byte_counts.items(), pinned, strict=True):
        if is_pinned:
            log.info("The %s (%.2f GiB) does not fit on the GPU; using pinned host memory.", name, byte_count / GIB)
    return [MemoryPlacement(device, is_pinned) for is_pinned in pinned]


@contextmanager
def translate_gpu_memory_error(remedy: str) -> Iterator[None]:
    """Turn an out-of-memory error of the GPU into a `DlsmError` that ends with `remedy`."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise DlsmError(f"The GPU ran out of memory; {remedy}.") from None


@contextmanager
def use_tf32() -> Iterator[None]:
    """Run cuBLAS float32 products on tensor cores. The decoder kernels have their own precision."""
    precision = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = precision
