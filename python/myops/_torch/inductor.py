"""How torch.compile's default backend treats our operators."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from myops import _C
from myops._library import BUILD
from myops._torch.aten import tensors_in
from myops._torch.features import LOST, once_imported

_CACHE_KEYS = "formulas' versions in torch.compile's cache keys"
_SEEN_INTO = ("aten::", "prims::", "myops::", "_c10d_functional::")
_PACKAGES_SEEN_INTO = ("torch", "_operator", "builtins", "math")


def _refuse_stale_caches(op: Any) -> None:
    if _CACHE_KEYS in LOST and not torch.compiler.config.force_disable_caches:
        raise RuntimeError(
            f"{op}: in torch {torch.__version__}, torch.compile's cache could return the code of "
            "an earlier formula. Set TORCHINDUCTOR_FORCE_DISABLE_CACHES=1, or update myops"
        )


def call_kernels_of(overloads: list[Any]) -> None:
    """Inductor would object to a decomposition that it has not been told to use or to ignore."""

    def teach() -> None:
        from torch._inductor.lowering import make_fallback

        for op in overloads:
            # The pointwise kernels take any layout. The others choose a method by it.
            if torch.Tag.flexible_layout in op.tags:
                make_fallback(op, override_decomp=True)
            else:
                from torch._inductor.lowering import constrain_to_fake_tensors

                make_fallback(op, constrain_to_fake_tensors, override_decomp=True)

    once_imported("torch._inductor.lowering", "Inductor's calls of its kernels", teach)


def fuse_where_better(rules: Mapping[Any, Callable[..., Any]]) -> None:
    """On the CPU Inductor calls our kernels; docs/benchmarks.md says why. Elsewhere it fuses the
    decomposition, and so it does on single values, which is how flex_attention traces."""

    def decompose(op: Any, *args: Any, **kwargs: Any) -> Any:
        _refuse_stale_caches(op)
        tensors = tensors_in(args)
        if all(t.device.type == "cpu" for t in tensors) and any(t.dim() > 0 for t in tensors):
            return NotImplemented
        return rules[op](*args, **kwargs)

    def teach() -> None:
        from torch._inductor.decomposition import decompositions, fast_random_decomps

        fast_random_decomps.cache_clear()  # It keeps a copy of the table.
        decompositions.update({op: functools.partial(decompose, op) for op in rules})

    once_imported("torch._inductor.decomposition", "Inductor's fusion of its operators", teach)


def _keys_of_formulas_in(module: torch.fx.GraphModule | None) -> list[str]:
    """All of them if it calls code that we cannot see into, such as another custom operator."""
    keys = {key.partition("@")[0]: key for key in _C.formula_keys()}
    graphs = (
        [m.graph for m in module.modules() if isinstance(m, torch.fx.GraphModule)] if module else []
    )
    named: set[str] = set()
    for node in (node for graph in graphs for node in graph.nodes):
        value = node.meta.get("example_value")
        is_opaque = node.op == "call_module" or hasattr(value, "__tensor_flatten__")
        if node.op == "call_function":
            packet = getattr(node.target, "overloadpacket", node.target)
            if name := getattr(packet, "_qualified_op_name", None):
                named.add(name.removesuffix("_"))
                is_opaque |= name.removesuffix("_") not in keys and not name.startswith(_SEEN_INTO)
            elif not isinstance(packet, torch._ops.HigherOrderOperator):
                home = getattr(packet, "__module__", None) or ""
                is_opaque |= home.partition(".")[0] not in _PACKAGES_SEEN_INTO
        if is_opaque:
            return list(keys.values())
        # A layer takes a formula's name, and _evaluate its key.
        texts = (text for text in (*node.args, *node.kwargs.values()) if isinstance(text, str))
        named.update(text.partition("@")[0].removesuffix(".slope") for text in texts)
    return [key for name, key in keys.items() if name in named]


def _put_versions_in_cache_keys() -> None:
    """torch.compile's disk caches cannot see inside an operator, so they would outlive a formula.

    Its own cache_key_tag will not do: that is per thread, and the user may have set it.
    """
    from torch._inductor.codecache import FxGraphHashDetails

    gather = FxGraphHashDetails.__init__

    @functools.wraps(gather)
    def gather_with_versions(details: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
        gather(details, gm, *args, **kwargs)
        details.myops_versions = (BUILD["version"], _keys_of_formulas_in(gm))

    FxGraphHashDetails.__init__ = gather_with_versions  # type: ignore[method-assign, assignment]


once_imported("torch._inductor.codecache", _CACHE_KEYS, _put_versions_in_cache_keys)
