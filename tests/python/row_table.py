"""The formulas that look along axes or give several results. A test that takes `formula` runs for
each."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

import myops
import published_rows as published
from checks import assert_near

ALONG_ROW, ONE, CHANNELS = (-1,), (), (-3, None, None)


def spelled_rms_norm(x, weight=1.0, eps=1e-6):
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight


def spelled_layer_norm(x, weight=1.0, bias=0.0, eps=1e-5):
    return spelled_rms_norm(x - x.mean(-1, keepdim=True), weight, eps) + bias


@dataclass(frozen=True)
class RowFormula:
    eager: Callable
    # The parameters to learn. Each has the input's size at those dims, and 1 for None.
    learned: dict[str, tuple] = field(default_factory=dict)
    ndim: int | None = None
    compile: bool = False
    spelled: Callable | None = None  # If PyTorch's own operator is no reference at every order.
    built_in: str = ""

    def __str__(self):
        return self.built_in or self.eager.__name__

    def __hash__(self):
        return hash(str(self))

    @functools.cached_property
    def function(self):
        if self.built_in:
            return getattr(myops, self.built_in)
        return myops.define("rows", ndim=self.ndim, compile=self.compile)(self.eager)

    @property
    def defaults(self):
        """None for an input."""
        listed = inspect.signature(self.eager).parameters.values()
        return {
            p.name: None if p.default is p.empty else p.default for p in listed if p.name != "dim"
        }

    def reference(self, *arguments):
        wide = [
            torch.as_tensor(a, dtype=torch.float64, device=arguments[0].device) for a in arguments
        ]
        return (self.spelled or self.eager)(**dict(zip(self.defaults, wide, strict=False)))

    def sample(self, shape, dtype=torch.float32, device="cpu"):
        arguments = []
        for name, default in self.defaults.items():
            if default is None:
                arguments.append(torch.randn(shape).to(device, dtype))
            elif name in self.learned:
                sizes = [1 if dim is None else shape[dim] for dim in self.learned[name]]
                arguments.append((default + torch.rand(sizes) / 2).to(device, dtype))
            else:
                arguments.append(default)
        return arguments


WEIGHT, AFFINE = {"weight": ALONG_ROW}, {"weight": ALONG_ROW, "bias": ALONG_ROW}
ROW_TABLE = [
    RowFormula(spelled_rms_norm, WEIGHT, built_in="rms_norm"),
    RowFormula(spelled_layer_norm, AFFINE, built_in="layer_norm"),
    RowFormula(published.llama_rms_norm, WEIGHT | {"eps": ONE}),
    RowFormula(published.gemma_rms_norm, WEIGHT | {"eps": ALONG_ROW}),
    RowFormula(published.first_rms_norm, {"scale": ALONG_ROW}),
    RowFormula(published.unit_rms_norm, {"gamma": ALONG_ROW}),
    RowFormula(
        published.gated_rms_norm,
        WEIGHT,
        spelled=lambda x, gate, weight, eps: spelled_rms_norm(
            x * gate * gate.sigmoid(), weight, eps
        ),
    ),
    RowFormula(published.scale_norm, {"g": ONE}),
    RowFormula(published.annotated_layer_norm, {"a": ALONG_ROW, "b": ALONG_ROW}),
    RowFormula(published.channels_first_layer_norm, {"weight": CHANNELS, "bias": CHANNELS}, ndim=4),
    RowFormula(
        published.ada_layer_norm,
        spelled=lambda x, scale, shift: spelled_layer_norm(x, 1 + scale, shift, 1e-6),
    ),
    RowFormula(published.poly_norm, dict.fromkeys(["w0", "w1", "w2", "bias"], ONE)),
    RowFormula(published.grn, {"gamma": ALONG_ROW, "beta": ALONG_ROW}, ndim=4),
    RowFormula(
        published.filter_response_norm, dict.fromkeys(["gamma", "tau", "eps"], CHANNELS), ndim=4
    ),
    RowFormula(published.instance_norm),
    RowFormula(published.squash),
    RowFormula(published.soft_capped_softmax, {"cap": ONE}, compile=True),
    RowFormula(published.scalable_softmax, {"s": (-2, None)}),
    RowFormula(published.softmax_plus_one),
    RowFormula(published.softpick),
    RowFormula(published.tempered_log_softmax, {"temperature": ONE}),
    RowFormula(published.residual_rms_norm, WEIGHT),
    RowFormula(published.wire, {"omega": ALONG_ROW}),
]
ROWS_BY_NAME = {str(row): row for row in ROW_TABLE}
# One of each kind, for what is slow to run.
FEW_ROWS = [
    ROWS_BY_NAME[name] for name in ("layer_norm", "grn", "softmax_plus_one", "residual_rms_norm")
]


def listed(results):
    return [results] if torch.is_tensor(results) else list(results)


def orders_of(function, arguments, count):
    """The results, then their gradients in every tensor, then those of the gradients, and so on."""
    generator = torch.Generator().manual_seed(1)
    arguments = [a.detach().requires_grad_() if torch.is_tensor(a) else a for a in arguments]
    leaves = [a for a in arguments if torch.is_tensor(a)]
    results = listed(function(*arguments))
    yield results
    for left in reversed(range(count)):
        # Multiples of 1/8 are the same in every type.
        weighted = [
            (r, (torch.randint(-8, 9, r.shape, generator=generator) / 8).to(r)) for r in results
        ]
        results = [torch.zeros_like(leaf) for leaf in leaves]
        if live := [pair for pair in weighted if pair[0].requires_grad]:
            outputs, weights = zip(*live, strict=True)
            results = torch.autograd.grad(
                outputs, leaves, weights, create_graph=left > 0, materialize_grads=True
            )
        yield results


def check_orders(function, reference, arguments, count):
    """Against `reference` in float64. A row's terms cancel, so errors go by the largest element."""
    wide = [a.double() if torch.is_tensor(a) else a for a in arguments]
    size = max(a.numel() for a in arguments if torch.is_tensor(a))
    pairs = zip(
        orders_of(function, arguments, count), orders_of(reference, wide, count), strict=True
    )
    for order, (actual, expected) in enumerate(pairs):
        for ours, exact in zip(actual, expected, strict=True):
            assert ours.shape == exact.shape
            largest = exact.detach().nan_to_num(0, 0, 0).abs().max().item() if exact.numel() else 0
            scale = max(largest, (size / max(ours.numel(), 1)) ** 0.5, 1) * 4**order
            assert_near(ours.double() / scale, exact / scale, arguments[0].dtype)
