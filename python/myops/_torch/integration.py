"""Tells vmap, Inductor, the ONNX exporter and DTensor about our operators. It imports none."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from myops import _C
from myops._torch import inductor, vmap
from myops._torch.features import once_imported

Rules = Mapping[Any, Callable[..., Any]]  # By overload.

LAYERS = ("activated_linear", "anti_aliased", "packed", "_laplacian_rows", "_taylor_rows")
_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
_BEING_DEFINED: set[str] = set()


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Our operators in terms of PyTorch's own, for `ExportedProgram.run_decompositions`."""
    return dict(_DECOMPOSITIONS)


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    return _DECOMPOSITIONS.get(op)


def overloads_of(qualified: str) -> dict[tuple[bool, bool], list[Any]]:
    """The functional, in-place and out forms, by whether some parameters are tensors and some are
    numbers. None stands for one that would have too many arguments."""
    namespace = getattr(torch.ops, qualified.partition("::")[0])

    def find(name: str) -> Any:
        packet, _, overload = name.partition(".")
        return getattr(getattr(namespace, packet), overload or "default") if name else None

    return {kinds: list(map(find, names)) for kinds, names in _C.overloads_of(qualified).items()}


def _run_kernel(op: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    return op._op_dk(key, *args, **kwargs)


def add_decompositions(overloads: list[Any], key: str = "CompositeExplicitAutograd") -> Rules:
    """An overload's decomposition is the kernel that it has for other devices."""
    kernel = getattr(torch.DispatchKey, key)
    rules = {op: functools.partial(_run_kernel, op, kernel) for op in overloads}
    _DECOMPOSITIONS.update(rules)
    return rules


def add_export_rules(rules: Rules) -> None:
    """The ONNX exporter reads torch's global table of decompositions, and so does Inductor."""

    def teach_onnx() -> None:
        table, meta_table = torch._decomp.decomposition_table, torch._decomp.meta_table
        for op, rule in rules.items():
            # Without this, fake tensors would run the decomposition and miss the real strides.
            meta_table[op] = functools.partial(op._op_dk, torch.DispatchKey.Meta)
            table[op] = rule

    once_imported("torch.onnx", "ONNX export", teach_onnx)
    inductor.call_kernels_of(list(rules))


def _add_pointwise(functional: list[Any], writing: list[Any]) -> None:
    def teach_dtensor() -> None:
        from myops._torch import dtensor

        dtensor.register(functional + writing)

    # The forms that write are rewritten as functional ones before any decomposition runs.
    rules = add_decompositions(functional)
    add_export_rules(rules)
    inductor.fuse_where_better(rules)
    once_imported("torch.distributed.tensor", "DTensor", teach_dtensor)


@functools.cache
def _add_operator(qualified: str) -> None:
    forms = {forms[0]: forms[1:] for forms in overloads_of(qualified).values() if forms[0]}
    inputs = _C.formula_of(qualified).inputs
    for op in forms:
        vmap.register(op, inputs)
    _add_pointwise(list(forms), [op for writing in forms.values() for op in writing if op])


def _add_loaded_operator(qualified: str) -> None:
    if qualified not in _BEING_DEFINED:
        _add_operator(qualified)


@contextlib.contextmanager
def adding(qualified: str) -> Iterator[None]:
    """Adds the operator's rules afterwards. While its library loads, an error would be lost."""
    _BEING_DEFINED.add(qualified)
    try:
        yield
    finally:
        _BEING_DEFINED.discard(qualified)
    _add_operator(qualified)


_OPS = torch.ops.myops
_add_pointwise([_OPS._evaluate.default], [])
add_decompositions(
    [
        getattr(_OPS, name).default
        for name in ("_apply", "_apply_several", "_derivative", "_gradients")
    ],
    "CompositeImplicitAutograd",
)
add_export_rules(add_decompositions([getattr(_OPS, name).default for name in LAYERS]))
inductor.call_kernels_of([getattr(_OPS, f"_{name.strip('_')}_backward").default for name in LAYERS])
_C.for_each_operator(_add_loaded_operator)  # Those of libraries too, whenever they are loaded.
