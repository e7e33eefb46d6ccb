"""Argument checks for tensors and NumPy arrays. They read metadata only, so they are safe in a CUDA graph capture."""

from collections.abc import Sequence
from typing import Protocol


class ShapedArray(Protocol):
    """A torch tensor or a NumPy array."""

    @property
    def dtype(self) -> object: ...

    @property
    def shape(self) -> Sequence[int]: ...


def check_array(name: str, array: ShapedArray, dtypes: tuple[object, ...], shape: tuple[int | None, ...]) -> None:
    """Check the argument `name` of an operation. `None` in `shape` matches any size.

    Raises:
        TypeError: The dtype is not in `dtypes`.
        ValueError: The shape differs from `shape`.
    """
    if array.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {array.dtype}; expected {' or '.join(map(str, dtypes))}.")
    if not _matches_shape(array.shape, shape):
        expected = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} has shape {list(array.shape)}; expected [{expected}].")


def check_minimum(name: str, value: int, minimum: int) -> None:
    """Raise `ValueError` if the argument `name` is below `minimum`."""
    if value < minimum:
        raise ValueError(f"{name}={value} must be at least {minimum}.")


def _matches_shape(actual: Sequence[int], expected: tuple[int | None, ...]) -> bool:
    if len(actual) != len(expected):
        return False
    for axis, size in enumerate(expected):  # noqa: SIM110 (a generator doubles the cost of a check)
        if size is not None and size != actual[axis]:
            return False
    return True
