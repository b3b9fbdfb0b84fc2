"""ATen operators as steps of a graph. Each rule has the name and the arguments of its schema.

Only these need one: the primitives; operators with a kink, whose gradient there must be eager's;
and those whose decomposition is slow or inaccurate. The tracer decomposes the rest.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from myops import _C
from myops._tracing.graph import Node, Operand

Rule = Callable[..., Node]
RULES: dict[str, Rule] = {}

_LARGEST_WHOLE_POWER = 64
_MOST_FACTORS = 16


def _rule(function: Rule) -> Rule:
    RULES[function.__name__.removeprefix("_")] = function
    return function


def _primitive(name: str) -> Rule:
    return lambda x: x.apply(name)


def _catalogue(name: str, x: Node) -> Node:
    return x.graph.inline(_C.formula_of(f"myops::{name}"), [x], keeps_limits=False)[0]


@functools.cache
def slopes_at_kinks() -> dict[str, float]:
    """These differ between releases of torch, so they are asked of the one in use."""

    def slope(function: Callable[[Tensor], Tensor], at: float) -> float:
        x = torch.tensor(at, device="cpu", requires_grad=True)
        return torch.autograd.grad(function(x), x)[0].item()

    return {
        "clamp to a number": slope(lambda x: x.clamp_min(0), 0.0),
        "clamp to a tensor": slope(lambda x: x.clamp_min(x.detach()), 0.0),
        "fmax at a tie": slope(lambda x: x.fmax(x.detach()), 0.0),
        "hardswish at 3": slope(F.hardswish, 3.0),
        "hardswish at -3": slope(F.hardswish, -3.0),
    }


for _name in (
    *("abs", "floor", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"),
    *("atanh", "erf", "erfc", "erfinv"),
):
    RULES[_name] = _primitive(_name)

RULES |= {
    "special_erfcx": _primitive("erfcx"),
    "special_ndtri": _primitive("ndtri"),
    "mul": operator.mul,
    "neg": operator.neg,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": Node.eq,
    "ne": lambda a, b: ~a.eq(b),
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "logical_xor": lambda a, b: (a | b) & ~(a & b),
    "isnan": lambda x: ~x.eq(x),
    "isinf": lambda x: abs(x).eq(math.inf),
    "where": Node.where,
    "masked_fill": lambda x, mask, value: mask.where(value, x),
    "addcmul": lambda x, a, b, value: x + _scaled(a, value) * b,
    "addcdiv": lambda x, a, b, value: x + _scaled(a, value) / b,
    "reciprocal": lambda x: 1.0 / x,
    "rsqrt": lambda x: 1.0 / x.apply("sqrt"),
    "ceil": lambda x: -(-x).apply("floor"),
    "frac": lambda x: x - _trunc(x),
    "fmod": lambda a, b: a.graph.add("fmod", a, b),
    "ldexp": lambda x, exponent: x * exponent.apply("exp2"),
    "angle": lambda x: (x < 0).where(math.pi, (x >= 0).where(0.0, x.detach())),
    "heaviside": lambda x, at_zero: x.eq(0.0).where(at_zero, x > 0),
    "relu": lambda x: (x <= 0).where(0.0, x),
    "threshold": lambda x, threshold, value: (x <= threshold).where(value, x),
    "leaky_relu": lambda x, slope: (x > 0).where(x, x * slope),
    "_prelu_kernel": lambda x, weight: (x > 0).where(x, x * weight),
    "hardtanh": lambda x, low, high: (x <= low).where(low, (x >= high).where(high, x)),
    "hardsigmoid": lambda x: (x <= -3).where(0.0, (x >= 3).where(1.0, (x + 3) / 6)),
    "hardshrink": lambda x, lambd: (abs(x) <= lambd).where(0.0, x),
    "softshrink": lambda x, lambd: (abs(x) <= lambd).where(0.0, x - (x > 0).where(lambd, -lambd)),
    "silu": lambda x: _catalogue("silu", x),
    "gelu": lambda x, approximate: _catalogue("gelu_tanh" if approximate == "tanh" else "gelu", x),
    "mish": lambda x: x * x.apply("softplus").apply("tanh"),
    "log_sigmoid_forward": lambda x: -(-x).apply("softplus"),
    "fmax": lambda a, b: _ignoring_nan(a, b, _maximum, a >= b),
    "fmin": lambda a, b: _ignoring_nan(a, b, _minimum, a <= b),
    "_conj_physical": lambda x: x,
}

# These serve only booleans.
BITWISE = {f"bitwise_{name}": RULES[f"logical_{name}"] for name in ("and", "or", "xor", "not")}


def _scaled(x: Node, factor: Node) -> Node:
    return x if factor.constant == 1 else x * factor


@_rule
def _add(a: Node, b: Node, alpha: Node) -> Node:
    return a + _scaled(b, alpha)


@_rule
def _sub(a: Node, b: Node, alpha: Node) -> Node:
    return a - _scaled(b, alpha)


@_rule
def _rsub(a: Node, b: Node, alpha: Node) -> Node:
    return b - _scaled(a, alpha)


@_rule
def _div(a: Node, b: Node, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return a / b
    return _trunc(a / b) if rounding_mode == "trunc" else _floor_divide(a, b)


@_rule
def _floor_divide(a: Node, b: Node) -> Node:
    """Python's, which is exact where a / b would round up to a whole number."""
    return b.eq(0.0).where(a / b, (a - _remainder(a, b)) / b).apply("round")


@_rule
def _remainder(a: Node, b: Node) -> Node:
    rest = a.graph.add("fmod", a, b)
    return (((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))).where(rest + b, rest)


@_rule
def _trunc(x: Node) -> Node:
    magnitude = abs(x).apply("floor")
    return (x < 0).where(-magnitude, magnitude)


@_rule
def _round(x: Node, decimals: int = 0) -> Node:
    scale = 10.0 ** abs(decimals)
    if decimals == 0:
        return x.apply("round")
    return (
        (x * scale).apply("round") / scale if decimals > 0 else (x / scale).apply("round") * scale
    )


@_rule
def _sign(x: Node) -> Node:
    return (x > 0).where(1.0, (x < 0).where(-1.0, x.detach()))


RULES["sgn"] = _sign


@_rule
def _signbit(x: Node) -> Node:
    return (x < 0) | (1.0 / x < 0)


@_rule
def _copysign(magnitude: Node, sign: Node) -> Node:
    return _signbit(sign).where(-abs(magnitude), abs(magnitude))


@_rule
def _pow(base: Node, exponent: Node) -> Node:
    power = exponent.constant
    if power in (0.5, -0.5):
        return base.apply("sqrt") if power == 0.5 else 1.0 / base.apply("sqrt")
    if power is not None and power.is_integer() and abs(power) <= _LARGEST_WHOLE_POWER:
        return _whole_power(base, int(power))
    return exponent.apply("exp2") if base.constant == 2 else base.graph.add("pow", base, exponent)


def _whole_power(x: Node, power: int) -> Node:
    if power <= 0:
        # The slope of 1 / x^n would overflow, and make a NaN, long before this one is too small.
        return _whole_power(1.0 / x, -power) if power else x.graph.node(1.0)
    if power % 2 == 1:
        return x if power == 1 else _whole_power(x, power - 1) * x
    root = _whole_power(x, power // 2)
    return root * root


def _as_product(x: Node) -> tuple[float, dict[Node, int]]:
    """A coefficient, and the power of each other factor."""
    coefficient, powers, unvisited = 1.0, dict[Node, int](), [(x, 1)]
    for _ in range(4 * _MOST_FACTORS):
        if not unvisited:
            return coefficient, powers
        node, power = unvisited.pop()
        if node.operation in ("multiply", "divide"):
            second = power if node.operation == "multiply" else -power
            unvisited += [(node.operands[1], second), (node.operands[0], power)]
        elif node.operation == "constant" and node.constant:
            coefficient = coefficient * node.constant if power > 0 else coefficient / node.constant
        else:
            powers[node] = powers.get(node, 0) + power
    return 1.0, {x: 1}


def exp_or_bell(x: Node) -> Node:
    """However a Gaussian is written, it gets the primitive that is made for it."""
    coefficient, powers = _as_product(x)
    if not (-1e30 < coefficient < -1e-30 and all(abs(n) in (2, 4) for n in powers.values())):
        return x.apply("exp")
    root = x.graph.node(math.sqrt(-2 * coefficient))
    for factor, power in sorted(powers.items(), key=lambda item: item[1] < 0):
        half = _whole_power(factor, abs(power) // 2)
        root = root / half if power < 0 else _scaled(half, root)
    return root.apply("bell")


@_rule
def _maximum(a: Node, b: Node) -> Node:
    return a.graph.add("maximum", a, b)


@_rule
def _minimum(a: Node, b: Node) -> Node:
    return a.graph.add("minimum", a, b)


def _ignoring_nan(a: Node, b: Node, shared: Rule, a_wins: Node) -> Node:
    chosen = shared(a, b) if slopes_at_kinks()["fmax at a tie"] == 0.5 else a_wins.where(a, b)
    return b.eq(b).where(a.eq(a).where(chosen, b), a)


def _clamp_to(x: Node, limit: Node, shared: Rule, beyond: Node, at_or_beyond: Node) -> Node:
    kind = "a tensor" if limit.constant is None else "a number"
    slope = slopes_at_kinks()[f"clamp to {kind}"]
    return shared(x, limit) if slope == 0.5 else (beyond if slope else at_or_beyond).where(limit, x)


@_rule
def _clamp_min(x: Node, low: Node) -> Node:
    return _clamp_to(x, low, _maximum, x < low, x <= low)


@_rule
def _clamp_max(x: Node, high: Node) -> Node:
    return _clamp_to(x, high, _minimum, x > high, x >= high)


@_rule
def _clamp(x: Node, low: Node | None, high: Node | None) -> Node:
    raised = x if low is None else _clamp_min(x, low)
    return raised if high is None else _clamp_max(raised, high)


@_rule
def _hardswish(x: Node) -> Node:
    kinks = slopes_at_kinks()
    below = x <= -3 if kinks["hardswish at -3"] == 0 else x < -3
    above = x >= 3 if kinks["hardswish at 3"] == 1 else x > 3
    return below.where(0.0, above.where(x, x * (x + 3) / 6))


def _exponential_unit(x: Node, below: Node, slope_at_zero: Node) -> Node:
    """At zero eager takes its first derivative from below, and its second from above."""
    is_smooth = slope_at_zero.constant == 1
    return (x < 0).where(below, x if is_smooth else (x > 0).where(x, x * slope_at_zero))


@_rule
def _elu(x: Node, alpha: Node, scale: Node, input_scale: Node) -> Node:
    below = _scaled(_scaled(x, input_scale).apply("expm1"), alpha)
    return _scaled(_exponential_unit(x, below, _scaled(alpha, input_scale)), scale)


@_rule
def _celu(x: Node, alpha: Node) -> Node:
    return _exponential_unit(x, _scaled((x / alpha).apply("expm1"), alpha), x.graph.node(1.0))


@_rule
def _softplus(x: Node, beta: Node, threshold: Node) -> Node:
    scaled = _scaled(x, beta)
    return (scaled > threshold).where(x, scaled.apply("softplus") / beta)


@_rule
def _rrelu_with_noise(x: Node, _noise: Node, lower: Node, upper: Node, *_: Any, **__: Any) -> Node:
    """The tracer has refused it in training."""
    return (x > 0).where(x, x * ((lower + upper) / 2))


@_rule
def _logit(x: Node, eps: Node | None) -> Node:
    if eps is not None:
        x = (x < eps).where(eps, (x > 1 - eps).where(1 - eps, x))
    return (x / (1 - x)).apply("log")


def _log_of_sum(a: Node, b: Node, softplus: Callable[[Node], Node]) -> Node:
    larger, smaller = (a >= b).where(a, b), (a >= b).where(b, a)
    return (a.eq(b) & abs(a).eq(math.inf)).where(a, larger + softplus(smaller - larger))


RULES["logaddexp"] = lambda a, b: _log_of_sum(a, b, _primitive("softplus"))
RULES["logaddexp2"] = lambda a, b: _log_of_sum(
    a, b, lambda x: (x * math.log(2)).apply("softplus") / math.log(2)
)


def _times_logarithm(x: Node, y: Node, logarithm: Node, zero_at: Operand) -> Node:
    """0 where x is 0, unless y is NaN. Only where the logarithm fails is the gradient cut off."""
    return (x.eq(0.0) & ((y <= zero_at) | y.eq(math.inf))).where(0.0, x * logarithm)


RULES["xlogy"] = lambda x, y: _times_logarithm(x, y, y.apply("log"), 0.0)
RULES["special_xlog1py"] = lambda x, y: _times_logarithm(x, y, y.apply("log1p"), -1.0)


@_rule
def _hypot(a: Node, b: Node) -> Node:
    scale = (abs(a) > abs(b)).where(abs(a), abs(b)).detach()
    x, y = a / scale, b / scale
    is_infinite = abs(a).eq(math.inf) | abs(b).eq(math.inf)
    plain = scale * (x * x + y * y).apply("sqrt")
    return is_infinite.where(math.inf, (a.eq(0.0) & b.eq(0.0)).where(0.0, plain))


@_rule
def _atan2(y: Node, x: Node) -> Node:
    sign = _signbit(y).where(-1.0, 1.0)
    # The quotient of two zeros or two infinities is NaN.
    both_infinite = abs(x).eq(math.inf) & abs(y).eq(math.inf)
    quotient = both_infinite.where(sign * _sign(x), (x.eq(0.0) & y.eq(0.0)).where(0.0, y / x))
    shallow = quotient.apply("atan") + _signbit(x).where(math.pi * sign, 0.0)
    return (abs(y) > abs(x)).where(math.pi / 2 * sign - (x / y).apply("atan"), shallow)


@_rule
def _sinc(x: Node) -> Node:
    angle = math.pi * x
    # The series keeps the second derivative at zero.
    return x.eq(0.0).where(1 - angle * angle / 6, angle.apply("sin") / angle)


@_rule
def _special_log_ndtr(x: Node) -> Node:
    below = (0.5 * (x * -math.sqrt(0.5)).apply("erfcx")).apply("log") - 0.5 * x * x
    return (x < -1).where(below, (-(-x).apply("normal_cdf")).apply("log1p"))


def nan_to_num(x: Node, nan: Operand, positive: Operand, negative: Operand) -> Node:
    finite = x.eq(math.inf).where(positive, x.eq(-math.inf).where(negative, x))
    return x.eq(x).where(finite, nan)
