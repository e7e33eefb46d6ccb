"""The one entry point for launching Triton kernels."""

from typing import Any


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: object, **options: object) -> None:
    """Run `kernel[grid](*arguments, **options)` with fused multiply-add, which is off by default from Triton 3.10."""
    kernel[grid](*arguments, enable_fp_fusion=True, **options)
