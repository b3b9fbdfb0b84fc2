"""The tensors that autograd has saved, and memory that is copied on write."""

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from myops import _C
from myops._torch import checkpoints

_CLONING = threading.Lock()  # A lazy clone changes its source's storage.

base_of: Callable[[Tensor], Tensor | None] = operator.attrgetter("_base")  # None but for a view.
version_of: Callable[[Tensor], int] = operator.attrgetter("_version")


@functools.lru_cache(1024)
def _names_of_saved(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def saved_by(node: Any) -> list[Any]:
    """An autograd node's SavedTensors."""
    if type(node).__name__ == "CppFunction":
        return _C.saved_by(node)
    found: list[Any] = []
    for name in _names_of_saved(type(node)):  # type: ignore[arg-type]
        try:
            saved = getattr(node, name)
        except RuntimeError:  # A backward has freed them.
            return []
        found += saved if isinstance(saved, tuple) else [saved] * (saved is not None)
    return found


def nodes_behind(tensors: Iterable[Any], seen: set[int], oldest: int = -1) -> list[Any]:
    """Those whose sequence numbers are above `oldest` and not in `seen`, which it adds them to."""
    found = []
    unvisited = [tensor.grad_fn for tensor in tensors if isinstance(tensor, Tensor)]
    while unvisited:
        node = unvisited.pop()
        if node is None or (number := node._sequence_nr()) <= oldest or number in seen:
            continue
        if edges := node.next_functions:
            seen.add(number)
            found.append(node)
            unvisited += [earlier for earlier, _ in edges]
    return found


def nodes_leading_to(targets: Collection[Any], tensors: Iterable[Tensor]) -> list[Any]:
    """Those on the way from the tensors back to a target, and the targets that are reached."""
    readers: dict[Any, list[Any]] = {}
    unvisited: list[tuple[Any, Any]] = [(tensor.grad_fn, None) for tensor in tensors]
    while unvisited:
        node, reader = unvisited.pop()
        if node is not None and node not in readers and node not in targets:
            unvisited += [(earlier, node) for earlier, _ in node.next_functions]
        readers.setdefault(node, []).append(reader)
    found = [target for target in targets if target in readers]
    seen = {None, *found}
    for node in found:
        found += (
            fresh := [reader for reader in dict.fromkeys(readers[node]) if reader not in seen]
        )
        seen.update(fresh)
    return found


def sequence_number(tensor: Any) -> int:
    number: int = tensor.grad_fn._sequence_nr()
    return number


def is_training_batch_norm(node: Any) -> bool:
    return "BatchNorm" in (name := node.name()) and getattr(
        node, "_saved_training", "No" not in name
    )


def has_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def after_this_backward(callback: Callable[[], None]) -> bool:
    """False if none is running."""
    if is_running := torch._C._current_graph_task_id() != -1:
        torch.autograd.Variable._execution_engine.queue_callback(callback)
    return is_running


def address_of(storage: torch.UntypedStorage) -> int:
    return storage._cdata


def version_counter_of(tensor: Tensor) -> Tensor:
    """A tensor that has its version, now and later, and none of its memory."""
    alias = tensor.detach()
    alias.data = tensor.new_empty(0)
    return alias


def watch_for_writes(fresh: Tensor) -> None:
    """Its memory is copy-on-write with one owner. A write ends that, even one through `.data`."""
    torch._lazy_clone(fresh.detach())


def stop_watching(storage: torch.UntypedStorage) -> None:
    storage.data_ptr()


def is_unwritten(tensor: Tensor) -> bool:
    """Since `watch_for_writes`."""
    answer: bool = torch._C._is_cow_tensor(tensor)  # type: ignore[attr-defined]
    return answer


def is_of_parameter(tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter) or isinstance(tensor._base, Parameter)


def snapshot(tensor: Tensor) -> Tensor:
    """A clone. Where that is safe, it shares the memory until one of the two is written."""
    storage = tensor.untyped_storage()
    # Others may know these by their address, which a write would move. NumPy's are not resizable.
    if not (tensor.requires_grad and storage.resizable()) or is_of_parameter(tensor):
        return tensor.clone()
    if tensor.is_cuda:
        # The copy would go on the default stream, and a hook's record_stream would be ignored.
        device = tensor.device
        is_safe = torch.cuda.current_stream(device) == torch.cuda.default_stream(device) and (
            not has_hooks() or checkpoints.innermost() is not None
        )
    else:
        is_safe = not storage.is_shared()
    with _CLONING, contextlib.suppress(RuntimeError):  # Pinned memory cannot be shared so.
        if is_safe:
            return torch._lazy_clone(tensor)
    return tensor.clone()
