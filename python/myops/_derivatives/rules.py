"""The registry of rules. Each gives an operator's rows from its operands' rows."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from myops import _C
from myops._derivatives import composite, linear, matrices, pointwise
from myops._derivatives.carried import Carried
from myops._derivatives.errors import NeedsReverseMode
from myops._derivatives.tape import Constant, Step, Value
from myops._torch import aten, integration
from myops._tracing.finish import finish
from myops._tracing.graph import Graph, unnamed_signature

if TYPE_CHECKING:
    from myops._derivatives.replay import Replay

# It gives rows or a Carried for each floating-point result, or for the first few; or None if it
# does not serve this call.
Rule = Callable[["Replay", Step], Any]
RULES: dict[str, list[Rule]] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names:
            RULES.setdefault(name, []).append(rule)
        return rule

    return register


def rules_for(step: Step) -> list[Rule]:
    """In the order in which they are tried."""
    own = RULES.get(step.name, []) if step.op is None or step.op.namespace == "aten" else []
    return [*own, _formula, _decomposition, _series]


def _carried(step: Step) -> list[str]:
    return [
        key for key, x in step.given.items() if any(isinstance(v, Value) for v in aten.leaves_in(x))
    ]


def _first(step: Step) -> Any:
    return next(iter(step.given.values()))


def _options(replay: "Replay", step: Step) -> dict[str, Any]:
    return {key: replay.constants_in(value) for key, value in list(step.given.items())[1:]}


def _in_rank(rows: Tensor, rank: int) -> Tensor:
    """With axes of size 1 after the rows' own, so that it broadcasts."""
    return rows[(slice(None), *[None] * (rank + 1 - rows.dim()))]


@_rule("clone", "alias")
def _same(replay: "Replay", step: Step) -> Any:
    return replay.carried[_first(step)]


@_rule(*linear.RESHAPES)
def _reshape(replay: "Replay", step: Step) -> Any:
    rows = replay.rows_of(_first(step))
    return None if "dtype" in step.given else rows.reshape(len(rows), *step.results.shape)


@_rule("expand", "copy", "fill")
def _broadcast(replay: "Replay", step: Step) -> Any:
    source = step.given.get("src", step.given.get("value", _first(step)))
    if not isinstance(source, (Value, Constant)):
        source = Constant(
            torch.full((), source, dtype=step.results.dtype, device=step.results.device)
        )
    rows = replay.rows_of(source).to(step.results.device, step.results.dtype)
    shape = step.results.shape
    if rows.dim() > len(shape) + 1:  # A source may have more axes of size 1.
        rows = rows.reshape(len(rows), *rows.shape[rows.dim() - len(shape) :])
    return _in_rank(rows, len(shape)).expand(-1, *shape)


@_rule("zero")
def _zero(replay: "Replay", step: Step) -> Any:
    return torch.zeros_like(replay.rows_of(_first(step)))


@_rule("_to_copy")
def _cast(replay: "Replay", step: Step) -> Any:
    return replay.rows_of(_first(step)).to(step.results.device, step.results.dtype)


@_rule("permute", "t")
def _permute(replay: "Replay", step: Step) -> Any:
    rows = replay.rows_of(_first(step))
    dims = step.given.get("dims", range(rows.dim() - 2, -1, -1))
    return rows.permute(0, *linear.shifted(dims))


@_rule("cat", "stack")
def _join(replay: "Replay", step: Step) -> Any:
    """cat skips a tensor of shape [0], whatever the others' rank."""
    parts = list(map(replay.rows_of, step.given["tensors"]))
    if step.name == "cat":
        parts = [part for part in parts if part.shape[1:] != (0,)] or parts
    return step.op(parts, linear.shifted(step.given["dim"]))


@_rule("view_window", "view_put")
def _through_view(replay: "Replay", step: Step) -> Any:
    rows = {key: replay.rows_of(step.given[key]) for key in step.given.keys() & {"base", "value"}}
    return getattr(linear, step.name.removeprefix("view_"))(**step.given | rows)


@_rule(*linear.LINEAR_IN)
def _linear(replay: "Replay", step: Step) -> Any:
    keys = linear.LINEAR_IN[step.name]
    if not set(_carried(step)).issubset(keys):
        return None
    rows = {key: replay.rows_of(step.given[key]) for key in keys}
    others = {k: replay.constants_in(v) for k, v in step.given.items() if k not in keys}
    found = linear.rearranged(step.op, step.name, rows[keys[0]], others)
    return linear.row_by_row(step.op, others, rows) if found is None else found


@_rule("mm", "bmm", "mv", "addmm")
def _product(replay: "Replay", step: Step) -> Any:
    if step.given.get("alpha", 1) != 1 or step.given.get("beta", 1) != 1:
        return None
    *added, left, right = (x for x in step.given.values() if isinstance(x, (Value, Constant)))
    if isinstance(left, Constant) and isinstance(right, Constant):
        return None
    if isinstance(left, Value) and isinstance(right, Value):
        if step.name == "mv":
            return matrices.product(
                replay.request, replay.rows_of(left), replay.rows_of(right)[..., None]
            )[..., 0]
        found = Carried(
            matrices.product(replay.request, replay.rows_of(left), replay.rows_of(right))
        )
    elif (
        isinstance(left, Value)
        and isinstance(right, Constant)
        and right.tensor.dim() == 2
        and aten.has_storage(right.tensor)
    ):
        found = replay.chains.linear(replay.carried[left], right.tensor.t())
    else:
        sides = [replay.rows_of(x) if isinstance(x, Value) else x.tensor for x in (left, right)]
        found = Carried(linear.product(sides[0], sides[1], isinstance(left, Value)))
    return _with_bias(replay, found, added[0] if added else None)


@_rule("linear")
def _linear_layer(replay: "Replay", step: Step) -> Any:
    source, weight, bias = step.given.values()
    if not (isinstance(source, Value) and isinstance(weight, Constant)):
        return None
    return _with_bias(replay, replay.chains.linear(replay.carried[source], weight.tensor), bias)


def _with_bias(replay: "Replay", product: Carried, bias: Value | Constant | None) -> Carried:
    """It joins the formula that follows."""
    if bias is None:
        return product
    return replay.chains.wait(pointwise.SUM, [product, replay.operand(bias)])


@_rule("convolution")
def _convolution(replay: "Replay", step: Step) -> Any:
    if _carried(step) != ["input"]:
        return None
    source, options = replay.rows_of(_first(step)), _options(replay, step)
    rows = step.op(source.flatten(0, 1), **options | {"bias": None}).unflatten(0, source.shape[:2])
    if options["bias"] is None:
        return rows
    return replay.chains.wait(
        pointwise.SUM, [Carried(rows), options["bias"].view(-1, *[1] * (rows.dim() - 3))]
    )


@_rule("max", "min", "sort", "topk", "median", "kthvalue", "cummax", "cummin")
def _selection(replay: "Replay", step: Step) -> Any:
    """Its indices say which elements it has taken."""
    rows = replay.rows_of(_first(step))
    if "dim" not in step.given or rows.dim() == 1:
        return None
    dim, indices = linear.shifted(step.given["dim"]), step.results[1].tensor[None]
    indices = indices if indices.dim() == rows.dim() else indices.unsqueeze(dim)
    taken = rows.gather(dim, indices.expand(len(rows), *indices.shape[1:]))
    return taken.reshape(len(rows), *step.results[0].shape)


@_rule("native_dropout")
def _dropout(replay: "Replay", step: Step) -> Any:
    p, value = step.given["p"], step.results[0]
    scale = 1.0 if step.given["train"] is False else 0.0 if p == 1 else 1 / (1 - p)
    factors = step.results[1].tensor.to(value.dtype) * scale
    return replay.chains.wait(pointwise.PRODUCT, [replay.operand(_first(step)), factors])


@_rule("linalg_inv_ex")
def _inverse(replay: "Replay", step: Step) -> Any:
    return matrices.inverse(replay.request, replay.rows_of(_first(step)))


@_rule("_linalg_slogdet")
def _log_determinant(replay: "Replay", step: Step) -> Any:
    rows = replay.rows_of(_first(step))
    sign = replay.rows_of(Constant(torch.linalg.slogdet(rows[0].detach()).sign))
    return sign, matrices.log_determinant(replay.request, rows)


@_rule("_linalg_solve_ex")
def _solve(replay: "Replay", step: Step) -> Any:
    if not step.given["left"]:
        return None
    matrix, shape = step.given["A"], step.results[0].shape
    carries = isinstance(matrix, Value)
    sides, right = (
        replay.rows_of(matrix) if carries else matrix.tensor,
        replay.rows_of(step.given["B"]),
    )
    is_vector = right.dim() == 2 or right.shape[1:] == sides.shape[carries:-1]
    right, rank = right[..., None] if is_vector else right, len(shape) + is_vector
    sides = _in_rank(sides, rank) if carries else _in_rank(sides[None], rank)[0]
    right = _in_rank(right, rank).expand(-1, *shape[: rank - 2], -1, -1)
    return matrices.solution(replay.request, sides, right, carries).reshape(len(right), *shape)


@_rule("sqrt", "pow")
def _root(replay: "Replay", step: Step) -> Any:
    """At 0 its slope is infinite. That is harmless only where its operand is flat, as after a relu.

    Elsewhere the rows become NaN, since a later slope of 0 would absorb an infinity.
    """
    source, power = step.given["self"], step.given.get("exponent", 0.5)
    if not isinstance(source, Value) or not isinstance(power, float) or power < 0 or power % 1 == 0:
        return None
    rows = replay.rows_of(source)
    is_flat = (rows == 0).all(0)
    moved = Value(None, source.shape, source.dtype, source.device)
    replay.carried[moved] = Carried(rows.masked_fill(is_flat, 1))
    found = _formula(replay, dataclasses.replace(step, given=step.given | {"self": moved}))
    rows = replay.chains.rows_of(found).masked_fill(is_flat, 0)
    del replay.carried[moved]
    return torch.cat([rows[:1], rows[1:].nan_to_num(math.nan, math.nan, math.nan)])


@_rule(*composite.RULES)
def _composite(replay: "Replay", step: Step) -> Any:
    return replay.through(composite.RULES[step.name], step)


def _formula(replay: "Replay", step: Step) -> Any:
    dtype = step.values[0].dtype

    def type_of(x: Any) -> torch.dtype | None:
        return (
            x.dtype if isinstance(x, Value) else x.tensor.dtype if isinstance(x, Constant) else None
        )

    found = pointwise.formula_of(step.op, step.name, step.given, dtype, type_of)
    return found and replay.chains.wait(found[0], [replay.operand(x, dtype) for x in found[1]])


def _decomposition(replay: "Replay", step: Step) -> Any:
    """Ours, or one that PyTorch writes in ATen's own operators."""
    found = integration.decomposition_of(step.op) or aten.decomposition_of(step.op)
    if found is None or torch.Tag.nondeterministic_seeded in step.op.tags:
        return None
    keywords = aten.keywords_of(step.op)
    count = len(step.given) - len(keywords)
    return replay.through(
        lambda *xs: found(*xs[:count], **dict(zip(keywords, xs[count:], strict=True))), step
    )


@functools.cache
def _polynomial(order: int) -> _C.Formula:
    graph = Graph()
    total = graph.argument(order + 1)
    for position in range(order, 0, -1):
        total = total * graph.argument(0) + graph.argument(position)
    return finish(unnamed_signature("series", 1, order + 2), [total])


def _series(replay: "Replay", step: Step) -> Any:
    """A pointwise function of one tensor is its Taylor series. Reverse mode gives the terms."""
    keys = _carried(step)
    is_random = torch.Tag.nondeterministic_seeded in step.op.tags
    if (
        len(keys) != 1
        or torch.Tag.pointwise not in step.op.tags
        or is_random
        or not isinstance(step.results, Value)
    ):
        return None
    rows = replay.rows_of(step.given[keys[0]])
    if rows.shape[1:] != step.results.shape or rows.dtype != step.results.dtype:
        return None
    with torch.enable_grad():
        x = rows[0] if rows.requires_grad else rows[0].detach().requires_grad_()
        terms = [
            step.op(
                **{k: x if k in keys else replay.constants_in(v) for k, v in step.given.items()}
            )
        ]
        for _ in range(replay.request.rows.order):
            if not terms[-1].requires_grad:
                raise NeedsReverseMode(step.name)
            terms += torch.autograd.grad(
                terms[-1].sum(), x, create_graph=True, materialize_grads=True
            )
    change = Carried(torch.cat([torch.zeros_like(rows[:1]), rows[1:]]))
    scaled = [term / math.factorial(k) for k, term in enumerate(terms)]
    return replay.chains.wait(_polynomial(replay.request.rows.order), [change, *scaled])
