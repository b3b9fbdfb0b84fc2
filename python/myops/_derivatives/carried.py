"""A value with its derivatives, whose rows may still wait to be computed."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

Operand: TypeAlias = "Carried | Tensor | float"


class Kind(NamedTuple):
    """Of one row."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


class Carried:
    """While `rows` is None, it is a pointwise `formula` of its operands, or else a *layer*.

    A layer is a step of a stack. `op` names its formula, or is "" for a linear layer.
    """

    __slots__ = ("formula", "kind", "op", "operands", "rows")

    def __init__(
        self, rows: Tensor | None, formula: Any = None, operands: Sequence[Operand] = ()
    ) -> None:
        self.rows, self.formula, self.operands = rows, formula, operands
        self.op = ""
        self.kind: Kind | None = None

    def become_layer(self, op: str, operands: Sequence[Operand], kind: Kind) -> "Carried":
        self.formula, self.op, self.operands, self.kind = None, op, operands, kind
        return self

    def become_rows(self, rows: Tensor) -> Tensor:
        self.rows, self.formula, self.operands = rows, None, ()
        return rows

    def known_kind(self) -> Kind:
        """Not while it is a formula."""
        if self.kind is None:
            assert self.rows is not None
            self.kind = Kind(self.rows.shape[1:], self.rows.dtype, self.rows.device)
        return self.kind


def listed(arguments: Sequence[Tensor | float]) -> tuple[list[Tensor | None], list[float]]:
    """As the layers' operators take them: the tensors, and the numbers."""
    return (
        [x if isinstance(x, Tensor) else None for x in arguments],
        [0.0 if isinstance(x, Tensor) else x for x in arguments],
    )
