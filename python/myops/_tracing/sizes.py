"""A function is traced on small tensors, so it may pass their sizes on, but not decide by them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from myops._tracing.errors import FormulaError, Place, refusal

_READERS = {"size", "numel", "nelement", "stride"}


def refusal_of_size(place: Place | None = None) -> FormulaError:
    return refusal(
        "a value depends on a tensor's size in a way that a formula cannot follow",
        "Use only arithmetic, roots and logarithms of x.shape[-1], or pass a parameter",
        place,
    )


def _comparison(name: str) -> Callable[["_Size", Any], bool]:
    def compare(size: "_Size", other: Any) -> bool:
        # All the arguments have one shape, and a size of 1 is traced as it is.
        is_known = name in ("__eq__", "__ne__") if isinstance(other, _Size) else other <= 1
        answer = getattr(int, name)(size, other)
        return answer if is_known else size.watcher.decide(answer)

    return compare


class _Size(int):
    watcher: "SizeWatcher"

    def __mul__(self, other: Any) -> Any:
        product = int(self) * other
        return self.watcher.watched(product) if isinstance(other, int) else product

    __rmul__ = __mul__

    def __mod__(self, other: Any) -> Any:
        remainder = int(self) % other
        return remainder if self.watcher.decide(True) else int(remainder == 0)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(_Size, f"__{_name}__", _comparison(f"__{_name}__"))


class SizeWatcher(TorchFunctionMode):
    """Counts the comparisons of sizes, and gives the other answer to one of them."""

    def __init__(self, reversed_one: int = 0) -> None:
        super().__init__()
        self.reversed_one, self.count = reversed_one, 0

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if not isinstance(result, torch.Size) and name not in _READERS:
            return result
        if isinstance(result, int):
            return self.watched(result)
        return type(result)(map(self.watched, result))

    def decide(self, answer: bool) -> bool:
        """For a comparison that the real sizes may answer otherwise."""
        self.count += 1
        return answer != (self.count == self.reversed_one)

    def watched(self, number: int) -> int:
        if number <= 1:
            return number
        size = _Size(number)
        size.watcher = self
        return size
