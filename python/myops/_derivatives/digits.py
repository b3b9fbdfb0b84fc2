"""Which point each element of a tensor belongs to.

The point's number is a sum of *digits* of the element's place. They are kept for a storage, by
bytes, so every view has them too, and worked out for a tensor, by axes, when an operator reads it.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor

from myops._torch.dynamo_graph import first_seen


class Digit(NamedTuple):
    """It adds `place // step % radix * worth` to the point's number."""

    worth: int
    radix: int
    step: int
    axis: int = 0  # Unless the place is one in a storage.


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    itemsize: int


Digits = tuple[Digit, ...]


def geometry_of(tensor: Tensor) -> Geometry:
    shape, strides = tensor.shape, tensor.stride()
    offset: Any = tensor.storage_offset()
    if type(tensor) is Tensor:  # Only a subclass has symbolic sizes.
        return Geometry(shape, strides, offset, tensor.itemsize)
    sizes, steps = (tuple(map(first_seen, own)) for own in (shape, strides))
    return Geometry(sizes, steps, first_seen(offset), tensor.itemsize)


def merged(digits: Iterable[Digit]) -> Digits:
    """So that equal numberings have equal digits."""
    found: list[Digit] = []
    for digit in sorted(digits):
        last = found[-1] if found else None
        if last and digit == Digit(
            last.worth * last.radix, digit.radix, last.step * last.radix, last.axis
        ):
            found[-1] = last._replace(radix=last.radix * digit.radix)
        elif digit.radix > 1:
            found.append(digit)
    return tuple(found)


@functools.lru_cache(1024)
def along_axes(stored: Digits, geometry: Geometry) -> Digits | None:
    """None if the tensor has only some of the points, or has them in another order."""
    axes = [
        (stride * geometry.itemsize, size, axis)
        for axis, (size, stride) in enumerate(zip(*geometry[:2], strict=True))
        if size > 1 and stride
    ]
    found = []
    for worth, radix, step, _ in stored:
        end = step * radix
        below, reached = geometry.offset * geometry.itemsize % end, step
        for stride, size, axis in sorted(axes):
            if stride % end == 0:
                continue
            # What this axis adds below the digit must not carry into it.
            inner = max(step // stride, 1) if stride * size > step else size
            below += (inner - 1) * stride
            if inner == size:
                continue
            part = min(size // inner, end // reached)
            if stride * inner != reached or size % (inner * part) or end % (reached * part):
                return None
            found.append(Digit(worth * reached // step, part, inner, axis))
            reached *= part
        if reached != end or below >= step:
            return None
    return merged(found)


@functools.lru_cache(1024)
def in_storage(digits: Digits, geometry: Geometry) -> Digits | None:
    """The inverse of `along_axes`."""
    if any(
        digit.axis >= len(geometry.shape) or not geometry.strides[digit.axis] for digit in digits
    ):
        return None
    strides = [stride * geometry.itemsize for stride in geometry.strides]
    stored = merged(Digit(d.worth, d.radix, d.step * strides[d.axis]) for d in digits)
    return stored if along_axes(stored, geometry) == digits else None


@functools.lru_cache(1024)
def moved(digits: Digits, axes: tuple[int, ...]) -> Digits:
    """Each to an axis of its own."""
    return merged(digit._replace(axis=axis) for digit, axis in zip(digits, axes, strict=True))


@functools.lru_cache(1024)
def of_leading_axes(shape: tuple[int, ...], axes: tuple[int, ...]) -> Digits:
    """For points that lie along these axes."""
    found, worth = [], 1
    for axis in reversed(axes):
        found.append(Digit(worth, shape[axis], 1, axis))
        worth *= shape[axis]
    return merged(found)
