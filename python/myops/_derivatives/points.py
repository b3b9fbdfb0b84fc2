"""Follows the points through all that f does, to prove that it treats each on its own."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from myops._derivatives import digits
from myops._derivatives.axes import Lost, axis_in_result
from myops._derivatives.digits import Digits
from myops._torch import aten, modes
from myops._tracing.errors import Place, here


class Doubt(NamedTuple):
    what: str
    is_mixing: bool  # Otherwise it may be.
    place: Place | None


@dataclass
class Dependence:
    """Of a storage that is computed from the points."""

    points: Digits | Doubt | None = None  # None if it has no derivatives in them.
    is_hidden: bool = False  # Something that leads to it was computed under no_grad.


def _joined(found: Sequence[Digits | Doubt | None], name: str) -> Digits | Doubt | None:
    known = [each for each in found if each is not None]
    if doubts := [each for each in known if isinstance(each, Doubt)]:
        return max(doubts, key=lambda doubt: doubt.is_mixing)
    if any(each != known[0] for each in known):
        return Doubt(f"{name} of different points", True, here())
    return known[0] if known else None


class Points:
    def __init__(self, x: Tensor, axes: Sequence[int], ignores_autograd: bool) -> None:
        """Under a transform, the tensors that reach a mode do not show what has a gradient."""
        self.ignores_autograd = ignores_autograd
        self._storages: weakref.WeakKeyDictionary[Any, Dependence] = weakref.WeakKeyDictionary()
        geometry = digits.geometry_of(x)
        own = digits.of_leading_axes(geometry.shape, tuple(axes))
        self._storages[x.untyped_storage()] = Dependence(
            digits.in_storage(own, geometry) if x.numel() else ()
        )
        self.untracked: Doubt | None = None
        self.has_followed_detached = False
        self.is_in_script = True  # Whenever no call from Python is running.

    def dependence_of(self, tensor: Tensor) -> Dependence | None:
        return self._storages.get(tensor.untyped_storage()) if aten.has_storage(tensor) else None

    def _of_tensor(self, tensor: Tensor, dependence: Dependence) -> Digits | Doubt | None:
        stored = dependence.points
        if stored is None or isinstance(stored, Doubt):
            return stored
        found = digits.along_axes(stored, digits.geometry_of(tensor)) if tensor.numel() else None
        if found is None and tensor.numel():
            return Doubt("indexing along their axis", False, here())
        return found

    def along_first_axis(self, tensor: Tensor) -> tuple[Digits, bool] | None:
        """Its digits, if the points lie along that axis alone, and whether anything is hidden."""
        if (dependence := self.dependence_of(tensor)) is None:
            return None
        own = self._of_tensor(tensor, dependence)
        if own is None or isinstance(own, Doubt) or any(digit.axis for digit in own):
            return None
        return own, dependence.is_hidden

    def note_new(self, result: Tensor, own: Digits, is_hidden: bool) -> None:
        stored = self._stored("a layer", own, [digit.axis for digit in own], result)
        self._storages[result.untyped_storage()] = Dependence(stored, is_hidden)

    def read(
        self, given: dict[str, Any]
    ) -> tuple[list[tuple[str, Tensor, Digits | Doubt]], bool] | None:
        """The operands that have derivatives, and whether any is hidden. None if x is in none."""
        has_gradients = torch.is_grad_enabled()
        # These two compute on detached tensors, and give the results a gradient afterwards.
        takes_all = self.is_in_script or modes.is_in_autograd_function()
        takes_all = takes_all and not torch.is_inference_mode_enabled()
        active, depends, is_hidden = [], False, False
        for key, value in given.items():
            for tensor in aten.tensors_in(value):
                if (dependence := self.dependence_of(tensor)) is None:
                    continue
                depends = True
                is_hidden |= dependence.is_hidden or not (has_gradients or takes_all)
                is_active = takes_all or (
                    has_gradients and (tensor.requires_grad or self.ignores_autograd)
                )
                if is_active and (own := self._of_tensor(tensor, dependence)) is not None:
                    active.append((key, tensor, own))
                    self.has_followed_detached |= not (has_gradients and tensor.requires_grad)
        return (active, is_hidden) if depends else None

    def note(
        self,
        op: Any,
        name: str,
        given: dict[str, Any],
        active: Sequence[tuple[str, Tensor, Digits | Doubt]],
        is_hidden: bool,
        result: Tensor,
    ) -> None:
        """A result may be an operand that has been written."""
        found: list[Digits | Doubt | None] = []
        for key, operand, own in active:
            if isinstance(own, Doubt):
                found.append(own)
                continue
            axes = [axis_in_result(op, name, given, key, operand, d.axis, result) for d in own]
            found.append(self._stored(name, own, axes, result))
        if not aten.has_storage(result):
            self.untracked = Doubt(f"{name}, with a sparse result,", False, here())
            return
        known = self._storages.setdefault(result.untyped_storage(), Dependence())
        known.points = _joined([known.points, *found], name.strip("_"))
        known.is_hidden |= is_hidden

    @staticmethod
    def _stored(
        name: str, own: Digits, axes: Sequence[int | Lost], result: Tensor
    ) -> Digits | Doubt | None:
        stored = None
        if Lost not in map(type, axes) and aten.has_storage(result):
            if not result.numel():
                return None
            stored = digits.in_storage(digits.moved(own, tuple(axes)), digits.geometry_of(result))
        if stored is None:
            return Doubt(f"{name.strip('_')} along their axis", Lost.MIXED in axes, here())
        return stored

    def doubt_of(self, result: Tensor, axes: Sequence[int]) -> Doubt | None:
        """Unless each of its elements depends on the point at its own place along those axes."""
        dependence = self.dependence_of(result)
        own = dependence and self._of_tensor(result, dependence)
        if own is None or isinstance(own, Doubt):
            return own or self.untracked
        if own != digits.of_leading_axes(digits.geometry_of(result).shape, tuple(axes)):
            return Doubt("a result whose first axes are not theirs", True, None)
        return self.untracked
