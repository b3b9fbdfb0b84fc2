"""What a formula may use. Each method has the name and the arguments of a torch function."""

import functools
import math
from collections.abc import Callable

import torch

from myops._kit.graph import FormulaError, Graph, Operand, Step, monomial

_LARGEST_WHOLE_POWER = 64


@functools.cache
@torch.inference_mode(False)
@torch.enable_grad()
def _slope_at_clamp_limit(limit_is_tensor: bool) -> float:
    """This differs between versions of torch, so it is asked of the one in use."""
    x = torch.zeros((), device="cpu", requires_grad=True)
    return torch.autograd.grad(x.clamp_min(x.detach() if limit_is_tensor else 0), x)[0].item()


def _function(name: str) -> Callable[["Operations", Operand], Step]:
    def apply(self: "Operations", input: Operand) -> Step:
        return self._graph.add(f"{name}({{}})", self._number(input))

    return apply


def _binary(pattern: str, gives_condition: bool = False) -> Callable[..., Step]:
    def apply(self: "Operations", input: Operand, other: Operand) -> Step:
        operands = self._number(input), self._number(other)
        return self._graph.add(pattern, *operands, is_condition=gives_condition)

    return apply


class Operations:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def _number(self, operand: Operand) -> Operand:
        is_condition = isinstance(operand, Step) and operand.is_condition
        return self._graph.add("where({}, 1, 0)", operand) if is_condition else operand

    def _logic(self, pattern: str, *operands: Operand) -> Step:
        if not all(isinstance(operand, Step) and operand.is_condition for operand in operands):
            raise FormulaError("&, |, ~ and where need a comparison, such as (x > 0)")
        return self._graph.add(pattern, *operands, is_condition=True)

    abs = absolute = _function("abs")
    atan = arctan = _function("atan")
    cos = _function("cos")
    cosh = _function("cosh")
    erf = special_erf = _function("erf")
    expm1 = special_expm1 = _function("expm1")
    floor = _function("floor")
    log = _function("log")
    log1p = special_log1p = _function("log1p")
    reciprocal = _function("reciprocal")
    rsqrt = _function("rsqrt")
    sigmoid = special_expit = _function("sigmoid")
    sign = sgn = _function("sign")
    sin = _function("sin")
    sinh = _function("sinh")
    sqrt = _function("sqrt")
    tanh = _function("tanh")
    detach = _function("detach")

    maximum = _binary("maximum({}, {})")
    minimum = _binary("minimum({}, {})")
    lt = less = _binary("{} < {}", gives_condition=True)
    le = less_equal = _binary("{} <= {}", gives_condition=True)
    gt = greater = _binary("{} > {}", gives_condition=True)
    ge = greater_equal = _binary("{} >= {}", gives_condition=True)
    eq = _binary("{} == {}", gives_condition=True)
    ne = not_equal = _binary("{} != {}", gives_condition=True)

    def logical_and(self, input: Operand, other: Operand) -> Step:
        return self._logic("{} & {}", input, other)

    def logical_or(self, input: Operand, other: Operand) -> Step:
        return self._logic("{} | {}", input, other)

    def logical_not(self, input: Operand) -> Step:
        return self._logic("~{}", input)

    def where(self, condition: Operand, input: Operand, other: Operand) -> Step:
        if not (isinstance(condition, Step) and condition.is_condition):
            raise FormulaError("where needs a comparison, such as (x > 0), as its condition")
        return self._graph.add("where({}, {}, {})", condition, *map(self._number, (input, other)))

    def add(self, input: Operand, other: Operand, *, alpha: Operand = 1) -> Step:
        scaled = other if alpha == 1 else self.mul(other, alpha)
        return self._graph.add("{} + {}", self._number(input), self._number(scaled))

    def sub(self, input: Operand, other: Operand, *, alpha: Operand = 1) -> Step:
        scaled = other if alpha == 1 else self.mul(other, alpha)
        return self._graph.add("{} - {}", self._number(input), self._number(scaled))

    def mul(self, input: Operand, other: Operand) -> Step:
        return self._graph.multiply(self._number(input), self._number(other))

    def div(self, input: Operand, other: Operand) -> Step:
        return self._graph.multiply(self._number(input), self._number(other), -1)

    def neg(self, input: Operand) -> Step:
        return self.mul(input, -1.0)

    def square(self, input: Operand) -> Step:
        return self.mul(input, input)

    subtract, multiply, divide, true_divide, negative = sub, mul, div, div, neg

    def pow(self, input: Operand, exponent: Operand) -> Operand:
        if exponent == 0:
            return self.ones_like(input)
        if exponent in (0.5, -0.5):
            return self.sqrt(input) if exponent == 0.5 else self.rsqrt(input)
        whole = range(-_LARGEST_WHOLE_POWER, _LARGEST_WHOLE_POWER + 1)
        if isinstance(exponent, Step) or exponent not in whole:
            return self._graph.add("pow({}, {})", self._number(input), self._number(exponent))
        if exponent < 0:
            return self.pow(self.div(1.0, input), -exponent)
        if exponent % 2 == 0:
            return self.square(self.pow(input, exponent // 2))
        return input if exponent == 1 else self.mul(self.pow(input, exponent - 1), input)

    def exp(self, input: Operand) -> Step:
        """However a Gaussian is written, it gets the primitive that is made for it."""
        coefficient, factors = monomial(input)
        if not (-1e30 < coefficient < -1e-30 and all(abs(n) in (2, 4) for n in factors.values())):
            return self._graph.add("exp({})", self._number(input))
        root: Operand = math.sqrt(-2 * coefficient)
        for factor, power in sorted(factors.items(), key=lambda item: item[1] < 0):
            half = self.pow(factor, abs(power) // 2)
            root = (
                self.div(root, half) if power < 0 else half if root == 1 else self.mul(root, half)
            )
        return self._graph.add("bell({})", root)

    def clamp_min(self, input: Operand, min: Operand) -> Step:
        return self._clamp(input, min, self.maximum, self.lt, self.le)

    def clamp_max(self, input: Operand, max: Operand) -> Step:
        return self._clamp(input, max, self.minimum, self.gt, self.ge)

    def _clamp(self, x: Operand, limit: Operand, *choices: Callable[..., Step]) -> Step:
        shared, beyond, at_or_beyond = choices
        slope = _slope_at_clamp_limit(isinstance(limit, Step))
        if slope == 0.5:
            return shared(x, limit)
        return self.where((beyond if slope else at_or_beyond)(x, limit), limit, x)

    def clamp(
        self, input: Operand, min: Operand | None = None, max: Operand | None = None
    ) -> Operand:
        raised = input if min is None else self.clamp_min(input, min)
        return raised if max is None else self.clamp_max(raised, max)

    clip = clamp

    def max(self, input: Operand, other: Operand | None = None, **reduction: object) -> Step:
        if not isinstance(other, Step) or reduction:
            raise FormulaError(
                "max over a tensor is a reduction. For a limit, write x.clamp(min=0)"
            )
        return self.maximum(input, other)

    def min(self, input: Operand, other: Operand | None = None, **reduction: object) -> Step:
        if not isinstance(other, Step) or reduction:
            raise FormulaError(
                "min over a tensor is a reduction. For a limit, write x.clamp(max=0)"
            )
        return self.minimum(input, other)

    def relu(self, input: Operand, inplace: bool = False) -> Step:
        return self._graph.add("relu({})", self._number(input))

    def silu(self, input: Operand, inplace: bool = False) -> Step:
        return self._graph.add("silu({})", self._number(input))

    def gelu(self, input: Operand, approximate: str = "none") -> Step:
        if approximate not in ("none", "tanh"):
            raise FormulaError(f"gelu's approximate must be 'none' or 'tanh', not {approximate!r}")
        pattern = "gelu({})" if approximate == "none" else "gelu_tanh({})"
        return self._graph.add(pattern, self._number(input))

    def softplus(self, input: Operand, beta: Operand = 1, threshold: Operand = 20.0) -> Step:
        scaled = self._number(input) if beta == 1 else self.mul(input, beta)
        smooth = self._graph.add("softplus({})", scaled)
        rescaled = smooth if beta == 1 else self.div(smooth, beta)
        return self.where(self.gt(scaled, threshold), input, rescaled)

    def full_like(self, input: Operand, fill_value: Operand) -> Step:
        return self._graph.add("decltype(detach(a0))(0) + {}", self._number(fill_value))

    def zeros_like(self, input: Operand) -> Step:
        return self.full_like(input, 0.0)

    def ones_like(self, input: Operand) -> Step:
        return self.full_like(input, 1.0)

    def type_as(self, input: Operand, other: object = None) -> Operand:
        """Everything in a formula has one type, so this only turns a comparison into 0 or 1."""
        return self._number(input)

    float = clone = type_as
