"""What autograd holds in place of a formula's result, and how the backward gets the result back."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from myops._torch import modes, saved


class Kept(NamedTuple):
    """Hooks turn autograd's check for writes off, so it is made here."""

    tensor: Tensor
    version: int

    def checked(self) -> Tensor:
        if (version := saved.version_of(self.tensor)) != self.version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                "inplace operation: the result of a formula that myops computes again, or its "
                f"argument, is at version {version}; expected version {self.version}"
            )
        return self.tensor


class Recomputation:
    """All that saved one result share it, so a backward pass computes the result once."""

    def __init__(
        self, function: Callable[..., Any], arguments: list[Any], index: int, view: tuple[Any, ...]
    ) -> None:
        self._view = view  # The result's.
        self._function, self._arguments, self._index = function, arguments, index
        self.readers = 0
        self._cached: Tensor | None = None
        self._reads = 0

    def read(self) -> Tensor:
        result = self._cached
        if result is None:
            result = self._compute()
            reference = weakref.ref(self)  # Some readers may not be part of this pass.
            if self.readers > 1 and saved.after_this_backward(lambda: _forget(reference())):
                self._cached, self._reads = result, 0
        self._reads += 1
        if self._reads >= self.readers:
            self._cached = None
        return result

    def _compute(self) -> Tensor:
        arguments = [
            x.checked() if type(x) is Kept else unpack(x) if type(x) is Handle else x
            for x in self._arguments
        ]
        with torch.no_grad(), modes.without_autocast():
            results = self._function(*arguments)
        result: Tensor = results if isinstance(results, Tensor) else results[self._index]
        if view_of(result) != self._view:  # A copied argument may lie otherwise in memory.
            return result.new_empty_strided(*self._view[:2]).copy_(result)
        return result


def _forget(recomputation: Recomputation | None) -> None:
    if recomputation is not None:
        recomputation._cached = None


def view_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


class Handle:
    """A view of the result, or of a cast of it that has these strides and this type."""

    def __init__(
        self,
        recomputation: Recomputation,
        view: tuple[Any, ...],
        counter: Kept | None = None,
        cast: tuple[tuple[int, ...], torch.dtype] | None = None,
    ) -> None:
        self.recomputation, self.view, self.counter, self.cast = recomputation, view, counter, cast
        recomputation.readers += 1


def unpack(handle: Handle) -> Tensor:
    if torch.compiler.is_dynamo_compiling():  # Compiled autograd.
        uncompiled: Callable[[Handle], Tensor] = torch.compiler.disable(unpack)
        return uncompiled(handle)
    if handle.counter is not None:
        handle.counter.checked()
    result = handle.recomputation.read()
    if handle.cast is not None:
        strides, dtype = handle.cast
        result = result.new_empty_strided(result.shape, strides, dtype=dtype).copy_(result)
    return result.as_strided(*handle.view)
