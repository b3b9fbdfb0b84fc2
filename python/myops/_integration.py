"""Tells Inductor, the ONNX exporter and DTensor about our operators, without importing them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._ops import OpOverload

from myops import _C
from myops._library import BUILD
from myops._post_import import after_import

_DECOMPOSITIONS: dict[OpOverload, Callable[..., Any]] = {}


def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """Our operators in terms of PyTorch's own, for `ExportedProgram.run_decompositions`."""
    return dict(_DECOMPOSITIONS)


def add_overloads(overloads: list[OpOverload]) -> None:
    """Registers overloads that work element by element."""
    # The forms that write are rewritten as fresh ones before any decomposition runs.
    add_decompositions([op for op in overloads if not op._schema.is_mutable])
    after_import("torch.distributed.tensor", lambda: _teach_dtensor(overloads))


def add_decompositions(overloads: list[OpOverload]) -> None:
    """An overload's decomposition is the kernel that it has for other devices."""
    key = torch.DispatchKey.CompositeExplicitAutograd
    table = {op: functools.partial(op._op_dk, key) for op in overloads}
    _DECOMPOSITIONS.update(table)
    add_export_rules(table)


def add_export_rules(table: Mapping[OpOverload, Callable[..., Any]]) -> None:
    """The ONNX exporter reads torch's global table of decompositions, and so does Inductor."""
    after_import("torch.onnx", lambda: _teach_onnx(table))
    # Inductor would object to a decomposition that it has not been told to use or to ignore.
    after_import("torch._inductor.lowering", lambda: _teach_inductor(list(table)))


def _teach_onnx(table: Mapping[OpOverload, Callable[..., Any]]) -> None:
    for op, rule in table.items():
        torch._decomp.decomposition_table[op] = rule
        # Without this, fake tensors would run the decomposition and miss the real strides.
        torch._decomp.meta_table[op] = functools.partial(op._op_dk, torch.DispatchKey.Meta)


def _teach_inductor(overloads: list[OpOverload]) -> None:
    """Inductor calls our kernels; docs/benchmarks.md has the comparison with fusing."""
    from torch._inductor import lowering

    for op in overloads:
        lowering.make_fallback(op, lowering.constrain_to_fake_tensors, override_decomp=True)


def _put_versions_in_cache_keys() -> None:
    """torch.compile's disk caches cannot see inside an operator, so they would outlive a formula.

    Its own cache_key_tag will not do: that is per thread, and the user may have set it.
    """
    from torch._inductor.codecache import FxGraphHashDetails

    gather = FxGraphHashDetails.__init__

    @functools.wraps(gather)
    def gather_with_versions(details: Any, *args: Any, **kwargs: Any) -> None:
        gather(details, *args, **kwargs)
        details.myops_versions = (BUILD["version"], _C.formula_keys())

    FxGraphHashDetails.__init__ = gather_with_versions  # type: ignore[method-assign, assignment]


def _teach_dtensor(overloads: list[OpOverload]) -> None:
    from myops import _dtensor

    _dtensor.register(overloads)


add_overloads([torch.ops.myops._derivative.default, torch.ops.myops._gradients.default])
after_import("torch._inductor.codecache", _put_versions_in_cache_keys)
