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


once_imported("torch._inductor.codecache", _CACHE_KEYS, _put_versions_in_cache_keys)
