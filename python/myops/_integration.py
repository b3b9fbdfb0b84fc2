"""Tells Inductor, the ONNX exporter and DTensor about our operators, without importing them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from myops import _library  # noqa: F401 (registers the operators)
from myops._post_import import after_import

_DECOMPOSITIONS: dict[OpOverload, Callable[..., Any]] = {}


def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """Our operators in terms of PyTorch's own, for `ExportedProgram.run_decompositions`."""
    return dict(_DECOMPOSITIONS)


def add_overloads(overloads: list[OpOverload]) -> None:
    """Registers overloads that work element by element."""
    # The forms that write are rewritten as fresh ones before any decomposition runs.
    add_decompositions(
        {
            op: functools.partial(op._op_dk, torch.DispatchKey.CompositeExplicitAutograd)
            for op in overloads
            if not op._schema.is_mutable
        }
    )
    after_import("torch.distributed.tensor", lambda: _teach_dtensor(overloads))


def add_decompositions(table: dict[OpOverload, Callable[..., Any]]) -> None:
    _DECOMPOSITIONS.update(table)
    after_import("torch.onnx", lambda: _teach_onnx(table))
    after_import("torch._inductor.lowering", lambda: _teach_inductor(list(table)))


def _teach_onnx(table: dict[OpOverload, Callable[..., Any]]) -> None:
    torch._decomp.decomposition_table.update(table)
    # Without this, fake tensors would run the decomposition and miss the real strides.
    for op in table:
        torch._decomp.meta_table[op] = functools.partial(op._op_dk, torch.DispatchKey.Meta)


def _teach_inductor(overloads: list[OpOverload]) -> None:
    """Inductor calls our kernels; docs/benchmarks.md shows that fusing is slower."""
    from torch._inductor import lowering

    for op in overloads:
        lowering.make_fallback(op, lowering.constrain_to_fake_tensors, override_decomp=True)


def _teach_dtensor(overloads: list[OpOverload]) -> None:
    from myops import _dtensor

    _dtensor.register(overloads)


add_overloads([torch.ops.myops._derivative.default, torch.ops.myops._gradients.default])
