"""Follows the inputs' axes through views and reductions, by the positions of their elements."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from myops._tracing.errors import FormulaError, refusal

MAX_AXES = 8  # As kMaxAxes in csrc/formula/operations.h.

# Axes are counted from the end, and a set of them has a bit for each.
Axes = int


def bits_of(axes: Axes) -> list[int]:
    return [axis for axis in range(MAX_AXES) if axes >> axis & 1]


class Extent(NamedTuple):
    """What a tensor's shape would be for other arguments than the samples."""

    reduced: Axes = 0  # Its positions have the coordinate 0 along these.
    # For each axis, the arguments whose sizes it broadcasts.
    spans: tuple[frozenset[int], ...] = (frozenset(),) * MAX_AXES

    @staticmethod
    def of_argument(position: int) -> "Extent":
        return Extent(0, (frozenset([position]),) * MAX_AXES)

    @staticmethod
    def joined(extents: Sequence["Extent"], reduced: Axes) -> "Extent":
        spans = zip(Extent().spans, *(extent.spans for extent in extents), strict=True)
        return Extent(reduced, tuple(frozenset().union(*along) for along in spans))

    @property
    def arguments(self) -> frozenset[int]:
        return frozenset().union(*self.spans)

    def without(self, axes: Axes) -> "Extent":
        spans = (frozenset() if axes >> k & 1 else own for k, own in enumerate(self.spans))
        return Extent(self.reduced | axes, tuple(spans))


class Placed(NamedTuple):
    """For each element of a tensor, the element of the inputs that it stands for."""

    positions: Tensor
    reduced: Axes


class Grid:
    """The inputs' shape in one trace. If anything is reduced, none of its sizes is 1."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self.positions = torch.arange(math.prod(shape), dtype=torch.int).view(self.shape)

    def _part(self, positions: Tensor, axis: int) -> Tensor:
        """What the coordinate along that axis adds to each position."""
        stride = math.prod(self.shape[len(self.shape) - axis :])
        return positions // stride % self.shape[-1 - axis] * stride

    def _known(self, reduced: Axes) -> list[int]:
        return [axis for axis in range(len(self.shape)) if not reduced >> axis & 1]

    def in_order(self, shape: Sequence[int]) -> Placed | None:
        """Of a tensor that broadcasts to the inputs, and has not been rearranged."""
        sizes = (*[1] * (len(self.shape) - len(shape)), *shape)
        pairs = list(zip(sizes, self.shape, strict=False))
        if len(shape) > len(self.shape) or any(own not in (1, whole) for own, whole in pairs):
            return None
        reduced = sum((own < whole) << axis for axis, (own, whole) in enumerate(reversed(pairs)))
        return Placed(self.positions[tuple(map(slice, sizes))].reshape(tuple(shape)), reduced)

    def agrees(self, part: Placed, whole: Tensor) -> bool:
        """Whether broadcasting `part` gives each element of `whole` its own row's value."""
        kept = sum((self._part(whole, axis) for axis in self._known(part.reduced)), whole * 0)
        return torch.equal(part.positions.expand(whole.shape), kept)

    def joined(self, parts: Sequence[Placed], shape: Sequence[int]) -> Placed | None:
        """Of what those tensors broadcast to. None if that pairs different rows."""
        merged, reduced = torch.zeros(tuple(shape), dtype=torch.int), (1 << len(self.shape)) - 1
        for positions, own in parts:
            for axis in self._known(own | ~reduced):
                merged += self._part(positions, axis)
            reduced &= own
        count = math.prod(self.shape[-1 - axis] for axis in self._known(reduced))
        for whole in (
            self.in_order(shape),
            Placed(merged, reduced) if count == merged.numel() else None,
        ):
            if whole and all(self.agrees(part, whole.positions) for part in parts):
                return whole
        return None

    def axes_in_order(self, placed: Placed) -> int:
        """How many of the last axes are still where a parameter would broadcast along them."""
        positions = placed.positions
        for axis in range(min(len(self.shape), positions.dim())):
            size = 1 if placed.reduced >> axis & 1 else self.shape[-1 - axis]
            line = self.positions.movedim(-1 - axis, 0).reshape(self.shape[-1 - axis], -1)[:size, 0]
            if positions.size(-1 - axis) != size or not bool(
                (self._part(positions, axis) == line.view(-1, *[1] * axis)).all()
            ):
                return axis
        return MAX_AXES if positions.dim() <= len(self.shape) else len(self.shape)

    def axes_along(self, placed: Placed, dims: Sequence[int]) -> Axes | None:
        """The inputs' axes that those of a tensor, counted from its end, consist of.

        None if they have only a part of one.
        """
        positions, in_order = placed.positions, self.axes_in_order(placed)
        axes = sum(1 << -1 - dim for dim in set(dims) if -dim <= in_order)
        others = [dim for dim in range(-positions.dim(), 0) if dim not in dims]
        for axis in self._known(placed.reduced):
            part = self._part(positions, axis)
            if _varies(part, dims):
                if _varies(part, others):
                    return None
                axes |= 1 << axis
        return axes


def _varies(values: Tensor, dims: Sequence[int]) -> bool:
    return bool(dims) and not torch.equal(values.amin(list(dims)), values.amax(list(dims)))


def refusal_of_rank(what: str, place: tuple[str, int] | None = None) -> FormulaError:
    return refusal(
        f"{what}, and the formula does not know how many axes its inputs have",
        "Count axes from the end, as in dim=-1, or pass their number, as in define(..., ndim=4)",
        place,
    )
