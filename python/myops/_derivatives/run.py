"""One call: runs f once, checks what it did, and takes the cheaper way to its derivatives."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from myops._derivatives import reverse_mode, subclasses
from myops._derivatives.calls import Calls
from myops._derivatives.carried import Carried
from myops._derivatives.chains import Chains
from myops._derivatives.errors import NeedsReverseMode, Refusal, at, mixing, warn_or_raise
from myops._derivatives.points import Doubt, Points
from myops._derivatives.replay import Replay
from myops._derivatives.request import Request
from myops._derivatives.tape import Found, Tape
from myops._torch import aten, modes

Function = Callable[[Tensor], Tensor]

_MOST_ROWS = 600  # A routine has an argument for each row of each input.


class Options(NamedTuple):
    caller: str
    compile: bool | None
    strict: bool
    independent: bool
    only_watches: bool = False  # Then f runs to its end, and does what it would do unwatched.
    # Then the tape is on only within torch's functions, since Tensor.__new__ fails under it.
    has_subclasses: bool = False


def differentiate(f: Function, x: Tensor, request: Request, options: Options) -> list[Tensor]:
    if subclasses.is_labelled(x):
        return differentiate(
            lambda own: subclasses.plain(f(subclasses.labelled_as(x, own))),
            subclasses.plain(x),
            request,
            options._replace(has_subclasses=True),
        )
    if modes.is_exporting():
        graph = modes.traced_below_autograd(lambda own: differentiate(f, own, request, options), x)
        return list(graph.forward(x))
    records = torch.is_grad_enabled()
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(x.device.type, enabled=False),
    ):
        if modes.is_transformed():
            # Inside a transform, only another one can give x a gradient.
            found: list[Tensor] = torch.func.vjp(
                lambda own: (
                    WatchedCall(f, own.view_as(own), request, options).check().by_reverse_mode()
                ),
                x,
            )[0]
        else:
            with aten.without_function_modes():  # An outer call would give x its derivatives back.
                own = x.clone() if x.is_inference() else x
                own = (own if own.requires_grad else own.detach().requires_grad_()).view_as(own)
            watched = WatchedCall(f, own, request, options)
            with contextlib.closing(watched.tape):
                found = watched.check().by_any_route(x, records)
    return found if records else [each.detach() for each in found]


class WatchedCall:
    def __init__(self, f: Function, x: Tensor, request: Request, options: Options) -> None:
        self.x, self.request, self.options = x, request, options
        given = x.clone(memory_format=torch.contiguous_format)
        self._is_transformed = modes.is_transformed()
        self.points = Points(*modes.unwrapped(given, range(x.dim() - 1)), self._is_transformed)
        seeds = [] if self._is_transformed else [given]
        self.tape = Tape(seeds, self.points, options.caller, options.only_watches)
        tape = contextlib.nullcontext() if options.has_subclasses else self.tape
        with tape, Calls(self.tape, self.points, enters_tape=options.has_subclasses):
            self.value = f(given)
        self.has_written_x = self.tape.has_written(given)

    def check(self) -> "WatchedCall":
        options, points, value = self.options, self.points, self.value
        if self.tape.refusal:
            raise Refusal(self.tape.refusal)
        self._check_result()
        real, axes = modes.unwrapped(value, range(self.x.dim() - 1))
        dependence = points.dependence_of(real)
        if dependence and dependence.points is None and dependence.is_hidden:
            raise Refusal(
                f"myops.{options.caller}: f computes its result under no_grad, without derivatives"
            )
        self.doubt: Doubt | None = points.doubt_of(real, axes) if value.requires_grad else None
        self.found: Found | NeedsReverseMode = [], []
        try:
            self.found = self.found if self._is_transformed else self.tape.steps_to([value])
        except NeedsReverseMode as obstacle:
            self.found = obstacle.with_traceback(None)
            if self.tape.has_missed_a_path and not points.has_followed_detached:
                self.doubt = self.doubt or Doubt("work in another thread, or in C++,", False, None)
        if self.doubt and self.doubt.is_mixing:
            raise mixing(options.caller, self.doubt)
        if self.doubt and not options.independent:
            warn_or_raise(
                f"myops.{options.caller}: {self.doubt.what} may mix the points. If f treats each "
                "point independently, say so with independent=True",
                self.doubt.place,
                raises=self._refuses_doubts(),
            )
        return self

    def _refuses_doubts(self) -> bool:
        """laplacian was released without these checks, so it only warns."""
        return self.options.strict or self.options.caller != "laplacian"

    def depends_on_x(self) -> bool:
        return self.value.requires_grad and self._has_derivatives(self.value)

    def _has_derivatives(self, tensor: Tensor) -> bool:
        dependence = self.points.dependence_of(modes.unwrapped(tensor)[0])
        return dependence is not None and dependence.points is not None

    def _check_result(self) -> None:
        value, caller, leading = self.value, self.options.caller, self.x.shape[:-1]
        if not (isinstance(value, Tensor) and value.is_floating_point()):
            given = value.dtype if isinstance(value, Tensor) else type(value).__name__
            raise TypeError(
                f"myops.{caller}: f must return a real floating-point tensor, but gave {given}"
            )
        if value.shape[: len(leading)] != leading:
            raise ValueError(
                f"myops.{caller}: f must return a row for each of the "
                f"{' x '.join(map(str, leading))} points, but gave the shape {list(value.shape)}"
            )

    def by_reverse_mode(self, nodes: list[Any] | None = None) -> list[Tensor]:
        nodes = reverse_mode.nodes_between(self.value, self.x) if nodes is None else nodes
        if self.request.rows.order > 1 and (name := reverse_mode.inexact_node(nodes)):
            raise RuntimeError(
                f"myops.{self.options.caller}: this call needs nested autograd, whose higher "
                f"derivatives of {name} are wrong. Use myops.nn.LayerNorm, or spell the norm out"
            )
        if self.request.rows.order > 1 and (
            name := reverse_mode.function_with_hidden_state(nodes, self._has_derivatives)
        ):
            warn_or_raise(
                f"myops.{self.options.caller}: {name} saves a tensor that it computes from x, so "
                "its higher derivatives may be wrong. Save only its inputs, its results and masks",
                None,
                raises=self._refuses_doubts(),
            )
        return reverse_mode.by_reverse_mode(
            self.value, self.x, self.request, nodes, self.options.caller
        )

    def by_any_route(self, x: Tensor, records: bool) -> list[Tensor]:
        request, caller = self.request, self.options.caller
        # Where the points may mix, the result is at least nested autograd's.
        if (self.doubt and not self.options.independent) or not self.x.numel():
            return self.by_reverse_mode()
        if any(isinstance(size, torch.SymInt) for size in x.shape):  # Rows would fix that size.
            return self.by_reverse_mode()
        outputs = math.prod(self.value.shape[x.dim() - 1 :])
        # A pass of nested autograd costs more than a row does.
        is_cheaper = 1.3 * (1 + outputs * request.reverse_passes()) < len(request.rows)
        if (is_cheaper or len(request.rows) > _MOST_ROWS) and modes.is_ordinary_call():
            nodes = reverse_mode.nodes_between(self.value, self.x)
            if not reverse_mode.inexact_node(nodes):
                return self.by_reverse_mode(nodes)
        try:
            with torch.set_grad_enabled(records):
                return request.results(self._rows(x))
        except NeedsReverseMode as obstacle:
            what, place = obstacle.what, obstacle.place
        message = f"myops.{caller}: {what} has no quick rule, so this takes nested autograd"
        warn_or_raise(message, place, raises=self.options.strict)
        return self.by_reverse_mode()

    def rows(self, x: Tensor) -> Tensor:
        """By the quick route, or not at all."""
        try:
            return self._rows(x)
        except NeedsReverseMode as obstacle:
            what, place = obstacle.what, obstacle.place
        raise Refusal(f"myops.{self.options.caller}: {what} has no quick rule{at(place)}")

    def _rows(self, x: Tensor) -> Tensor:
        if isinstance(self.found, NeedsReverseMode):
            raise NeedsReverseMode(self.found.what, self.found.place)
        chains, seeds = Chains(self.request, self.options.compile), [Carried(self._seed(x))]
        replay = Replay(self.request, chains, self.options.caller)
        return chains.rows_of(replay.run(self.tape, self.found, seeds, [self.value])[0])

    def _seed(self, x: Tensor) -> Tensor:
        rows = x.new_zeros(len(self.request.rows) - 1, *x.shape)
        for columns, place in self.request.rows.place.items():
            if len(columns) == 1:
                rows[place - 1, ..., columns[0]].fill_(1)
        return torch.cat([x[None], rows])
