"""The tensor that a model sees in place of one that depends on the points."""

import weakref
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor

from myops._laplacian.carried import Carried
from myops._torch import aten

if TYPE_CHECKING:
    from myops._laplacian.sweep import Sweep


class Jet(Tensor):
    """It has no memory of its own. Autograd works on it as on any tensor, and so tells whether it
    has been detached: a jet that does not require a gradient is a constant."""

    sweep: "Sweep"
    content: Carried | Tensor  # A plain value has no derivatives in the points.
    axis: int | None  # The one that counts the points, where that is known.
    mixed_by: str | None  # An operator that has mixed points on the way here.
    aliases: list["weakref.ref[Jet]"]

    def __new__(cls, sweep: "Sweep", content: Carried | Tensor) -> "Jet":
        jet: Jet = aten.make_wrapper(cls, content.shape, content.dtype, content.device)
        jet.sweep, jet.content, jet.axis, jet.mixed_by = sweep, content, None, None
        jet.aliases = [weakref.ref(jet)]
        return jet

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        # Autograd saves jets this way, derivatives and all.
        if op is torch.ops.aten.detach.default:
            return args[0]._twin()
        jets = [tensor for tensor in aten.tensors_in((args, kwargs)) if isinstance(tensor, Jet)]
        # Where calls of laplacian nest, the innermost treats the others' jets as plain tensors.
        sweep = max((jet.sweep for jet in jets), key=lambda sweep: sweep.number)
        with torch.overrides.enable_reentrant_dispatch():
            return sweep.dispatch(op, args, kwargs or {}, [j for j in jets if j.sweep is sweep])

    def _twin(self) -> "Jet":
        twin = Jet(self.sweep, self.content)
        twin.axis, twin.mixed_by = self.axis, self.mixed_by
        twin.share_memory_with(self)
        return twin

    def share_memory_with(self, other: "Jet") -> None:
        other.aliases += self.aliases
        self.aliases = other.aliases

    def has_aliases(self) -> bool:
        return sum(alias() is not None for alias in self.aliases) > 1

    def numpy(self, *, force: bool = False) -> Any:
        return self._outside("NumPy").numpy(force=force)

    def tolist(self) -> Any:
        return self._outside("tolist()").tolist()

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Jet({self.sweep.value_of(self).detach()!r})"

    def _outside(self, route: str) -> Tensor:
        if not self.sweep.is_over:
            refuse_escape(route)
        return self.sweep.value_of(self)


def refuse_escape(route: str) -> NoReturn:
    raise RuntimeError(
        f"myops.laplacian: {route} takes a value that depends on x out of PyTorch, where its "
        "derivatives cannot follow. Use PyTorch's operators, and torch.where in place of if"
    )
