"""Has autograd compute a formula's result again, where it would have kept it.

A result is *offered* when it is made. Later calls *sweep* the graph behind their arguments, and
put hooks on just the saved tensors that are such results.
"""

import threading
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._fusion.recomputed import Handle, Kept, Recomputation, unpack, view_of
from myops._torch import modes, saved

_MOST_OFFERS = 64
_MOST_SWEPT = 1 << 14
_LONGEST_CHAIN = 2  # Of results that are computed from recomputed results.
_CASTS = "myops.recompute"

Function = Callable[..., Any]  # It gives a tensor, or several.


class _Offer:
    """Until something saves the result, it keeps no large tensor alive."""

    def __init__(
        self, function: Function, arguments: list[Any], index: int, result: Tensor
    ) -> None:
        self.function, self.arguments, self.index = function, arguments, index
        self.depth: int = 1 + max(
            (a.offer.depth for a in arguments if type(a) is _Earlier), default=0
        )
        self.dtype, self.device, self.version = (
            result.dtype,
            result.device,
            saved.version_of(result),
        )
        self.first_node = saved.sequence_number(result)
        self.storage, self.view = weakref.ref(result.untyped_storage()), view_of(result)
        # Autocast's products save a cast. Only the result can tell that it was not written first.
        self.held = result if modes.is_autocast_on() else None
        if self.held is not None:
            node: Any = result.grad_fn
            node.metadata[_CASTS, result.output_nr] = weakref.ref(self)
        self._claimed: Callable[[], Recomputation | None] = lambda: None
        saved.watch_for_writes(result)

    def is_intact(self) -> bool:
        held = self.held
        return held is not None and _offer_viewed_by(held) is self and view_of(held) == self.view

    def is_over(self) -> bool:
        """Whether nobody can save it any more. It lets go of a result that nobody else has."""
        if self.held is not None:
            reference, self.held = weakref.ref(self.held), None
            self.held = reference()
        return self.storage() is None

    def claim(self) -> Recomputation | None:
        """None if an argument is gone, or has changed."""
        if (known := self._claimed()) is not None:
            return known
        arguments = [a.claim() if type(a) in (_Weak, _Earlier) else a for a in self.arguments]
        if any(a is None for a in arguments):
            return None
        self._claimed = weakref.ref(
            made := Recomputation(self.function, arguments, self.index, self.view)
        )
        return made


class _Weak:
    """An argument that the formula's own node keeps."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.version = weakref.ref(tensor), saved.version_of(tensor)
        self.address = saved.address_of(tensor.untyped_storage())

    def claim(self) -> Kept | None:
        tensor = self.tensor()
        if tensor is None or saved.address_of(tensor.untyped_storage()) != self.address:
            return None
        is_intact = saved.version_of(tensor) == self.version
        return Kept(tensor.detach(), self.version) if is_intact else None


class _Earlier:
    """An argument that is an offered result itself."""

    def __init__(self, offer: _Offer, tensor: Tensor) -> None:
        self.offer, self.view = offer, view_of(tensor)

    def claim(self) -> Handle | None:
        recomputation = self.offer.claim()
        return Handle(recomputation, self.view) if recomputation else None


class _Offers(threading.local):
    def __init__(self) -> None:
        self.by_address: dict[int, _Offer] = {}  # The oldest comes first.
        self.swept: set[int] = set()  # The sequence numbers of nodes.


_OFFERS = _Offers()


def _offer_viewed_by(tensor: Tensor) -> _Offer | None:
    storage = tensor.untyped_storage()
    offer = _OFFERS.by_address.get(saved.address_of(storage))
    if offer is None or offer.storage() is not storage or type(tensor) is not Tensor:
        return None
    is_same = (tensor.dtype, saved.version_of(tensor)) == (offer.dtype, offer.version)
    return offer if is_same and not tensor.is_neg() and saved.is_unwritten(tensor) else None


def offer(
    results: Sequence[Tensor], function: Function, arguments: Sequence[Any], large: Container[int]
) -> None:
    """The results are fresh from `function(*arguments)`, whose node keeps the `large` arguments."""
    if saved.has_hooks() or all(result.grad_fn is None for result in results):
        return
    tensors = {i: x for i, x in enumerate(arguments) if isinstance(x, Tensor)}
    small = {i: _unexpanded(x) for i, x in tensors.items() if i not in large or 0 in x.stride()}
    if sum(x.nbytes for x in small.values()) >= results[0].nbytes:
        return
    held = list(arguments)
    for i, tensor in tensors.items():
        # An optimiser may step, or FSDP may free a parameter, before the result is wanted.
        if i in small:
            copy = small[i].clone()
            held[i] = copy if copy.shape == tensor.shape else copy.expand(tensor.shape)
        elif saved.is_of_parameter(tensor):
            return
        elif (earlier := _offer_viewed_by(tensor)) is None:
            held[i] = _Weak(tensor)
        elif earlier.depth < _LONGEST_CHAIN:
            held[i] = _Earlier(earlier, tensor)
        else:
            return
    offers = _OFFERS.by_address
    for index, result in enumerate(results):
        if result.grad_fn is not None and result.storage_offset() == 0:
            offers.pop(address := saved.address_of(result.untyped_storage()), None)
            offers[address] = _Offer(function, held, index, result)
    while len(offers) > _MOST_OFFERS:
        del offers[next(iter(offers))]


def _unexpanded(tensor: Tensor) -> Tensor:
    strides, tensor = tensor.stride(), tensor.detach()
    return tensor[tuple(slice(None if step else 1) for step in strides)] if 0 in strides else tensor


def withdraw(tensor: Tensor) -> None:
    """Before a lazy clone of it, which would hide an earlier write."""
    _OFFERS.by_address.pop(saved.address_of(tensor.untyped_storage()), None)


def call(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """For one operator that keeps its arguments. It needs no trace."""
    if torch.compiler.is_dynamo_compiling() or not (
        torch.is_grad_enabled() and modes.is_ordinary_call()
    ):
        return function(*arguments)
    sweep(arguments)
    result = function(*arguments)
    tensors = {i: x for i, x in enumerate(arguments) if isinstance(x, Tensor)}
    if all(map(modes.is_plain, (result, *tensors.values()))):
        large = [i for i, x in tensors.items() if x.numel() == result.numel()]
        offer([result], function, arguments, large)
    return result


def _handle_of(slot: Any) -> Handle | None:
    address, is_cast = _C.describe_saved(slot)
    if address not in _OFFERS.by_address and not is_cast:
        return None
    tensor = slot.data
    view = view_of(tensor)
    if offer := _offer_viewed_by(tensor):
        recomputation = offer.claim()
        counter = saved.version_counter_of(tensor)
        return Handle(recomputation, view, Kept(counter, offer.version)) if recomputation else None
    if not is_cast:
        return None
    cast: Any = tensor if (base := saved.base_of(tensor)) is None else base
    node, number = cast.grad_fn.next_functions[0]
    reference = node.metadata.get((_CASTS, number))
    offer = reference and reference()
    if offer is None or offer.device != cast.device or tensor.dtype != cast.dtype:
        return None
    recomputation = offer.claim() if offer.is_intact() else None
    return Handle(recomputation, view, cast=(cast.stride(), cast.dtype)) if recomputation else None


def sweep(tensors: Iterable[Any]) -> None:
    offers, swept = _OFFERS.by_address, _OFFERS.swept
    if not offers:
        return
    oldest = next(iter(offers.values())).first_node
    if len(swept) > _MOST_SWEPT:  # Seeing a node again costs only time.
        swept.clear()
    for node in saved.nodes_behind(tensors, swept, oldest):
        for slot in saved.saved_by(node):
            if handle := _handle_of(slot):
                slot.register_hooks(lambda _, handle=handle: handle, unpack)
    for address in [address for address, offer in offers.items() if offer.is_over()]:
        del offers[address]


def finish(outputs: Any, goes_on: bool = False) -> None:
    """At the end of a model, or of one of its graphs, after which it `goes_on`."""
    if not _OFFERS.by_address:
        return
    sweep(modes.leaves_of(outputs))
    for offer in _OFFERS.by_address.values():
        offer.held = None
        if not goes_on and (storage := offer.storage()) is not None:
            saved.stop_watching(storage)
    if not goes_on:
        _OFFERS.by_address.clear()
    _OFFERS.swept.clear()
