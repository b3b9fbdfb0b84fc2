"""The operator table. Every test that takes `op` runs for each row."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
import torch.nn.functional as F

import myops

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]

# The functions that reference formulas use. test_accuracy.py has their mpmath twins.
TORCH = SimpleNamespace(
    **{
        name: getattr(torch, name)
        for name in ["exp", "expm1", "log1p", "sin", "cos", "tanh", "erfc", "sigmoid"]
    },
    where=torch.where,
    minimum=torch.minimum,
    constant=float,  # Takes decimal text, which mpmath keeps whole.
)


@dataclass(frozen=True)
class Row:
    name: str
    module: str
    formula: Callable  # (functions, *inputs, *parameters), to be run in higher precision.
    parameters: dict[str, float] = field(default_factory=dict)  # Values to test with.
    inputs: int = 1
    eager: Callable | None = None  # How people write it, if not as `formula`.
    ulps: float | None = None  # The contract's bound, if it states one in ULP.
    # The limits at -inf and +inf in the first input, where any other input is 1. None: no limit.
    limits: tuple = (None, None)
    slope_limits: tuple = (None, None)
    library: str = "myops"
    load: Callable = lambda: myops  # Gives the object that has the function, and `nn`.

    def __str__(self):
        return self.name

    @property
    def function(self):
        return getattr(self.load(), self.name)

    @property
    def module_class(self):
        return getattr(self.load().nn, self.module)

    @property
    def numbers(self):
        return list(self.parameters.values())

    def packet(self, suffix=""):
        self.load()
        return getattr(getattr(torch.ops, self.library), self.name + suffix)

    def reference(self, *arguments):
        """The formula in float64. Gradients flow back to the arguments."""
        device = arguments[0].device
        return self.formula(
            TORCH, *(torch.as_tensor(a, dtype=torch.float64, device=device) for a in arguments)
        )

    def sample(self, shape, dtype=torch.float32, device="cpu", parameter_shape=None, grad=False):
        """Inputs and parameters. The latter are tensors if `parameter_shape` is given."""
        spread = 0.1 if self.name == "gabor" else 1.5
        arguments = [(torch.randn(shape) * spread).to(device, dtype) for _ in range(self.inputs)]
        for value in self.numbers:
            if parameter_shape is not None:
                value = (value * (0.75 + torch.rand(parameter_shape) / 2)).to(device, dtype)
            arguments.append(value)
        return [a.requires_grad_(grad) if torch.is_tensor(a) else a for a in arguments]


def _xielu(m, x, alpha_p, alpha_n, beta, eps):
    negative = alpha_n * (m.expm1(m.minimum(x, eps)) - x) + beta * x
    return m.where(x > 0, alpha_p * x * x + beta * x, negative)


def _gelu(m, x):
    return m.erfc(-x * m.constant("0.70710678118654752440")) / 2 * x


def _gelu_tanh(m, x):
    cubic = x + m.constant("0.044715") * x**3
    return x * m.sigmoid(m.constant("1.5957691216057307117597842") * cubic)


def _negative_part(m, x):
    return m.where(x > 0, 0 * x, x)  # Keeps an overflow out of the branch that is not taken.


INF = math.inf
RELU_LIKE = {"limits": (0, INF), "slope_limits": (0, 1)}

CATALOGUE = [
    Row(
        "gaussian",
        "Gaussian",
        lambda m, x, mean, sigma: m.exp(-((x - mean) ** 2) / (2 * sigma**2)),
        {"mean": 0.25, "sigma": 0.75},
        eager=lambda x, mean, sigma: torch.exp(-0.5 * ((x - mean) / sigma) ** 2),
        limits=(0, 0),
        slope_limits=(0, 0),
    ),
    Row(
        "elu",
        "ELU",
        lambda m, x, alpha: m.where(x > 0, x, alpha * m.expm1(_negative_part(m, x))),
        {"alpha": 1.375},
        ulps=3,
        limits=(-1.375, INF),
        slope_limits=(0, 1),
    ),
    Row(
        "celu",
        "CELU",
        lambda m, x, alpha: m.where(x > 0, x, alpha * m.expm1(_negative_part(m, x) / alpha)),
        {"alpha": 0.875},
        ulps=4,
        limits=(-0.875, INF),
        slope_limits=(0, 1),
    ),
    Row("tanh", "Tanh", lambda m, x: m.tanh(x), ulps=3, limits=(-1, 1), slope_limits=(0, 0)),
    Row(
        "add",
        "Add",
        lambda m, a, b, alpha: a + alpha * b,
        {"alpha": 0.625},
        inputs=2,
        limits=(-INF, INF),
        slope_limits=(1, 1),
    ),
    Row("sine", "Sine", lambda m, x, omega: m.sin(omega * x), {"omega": 3.0}),
    Row(
        "gabor",
        "Gabor",
        lambda m, u, v, omega, scale: m.cos(omega * u) * m.exp(-((scale * v) ** 2)),
        {"omega": 10.0, "scale": 5.0},
        inputs=2,
    ),
    Row(
        "snake",
        "Snake",
        lambda m, x, alpha, beta: x + m.sin(alpha * x) ** 2 / (beta + 1e-9),
        {"alpha": 1.25, "beta": 0.75},
    ),
    Row(
        "swiglu",
        "SwiGLU",
        lambda m, gate, up: gate * m.sigmoid(gate) * up,
        inputs=2,
        eager=lambda gate, up: F.silu(gate) * up,
        **RELU_LIKE,
    ),
    Row(
        "geglu",
        "GeGLU",
        lambda m, gate, up: _gelu(m, gate) * up,
        inputs=2,
        eager=lambda gate, up: F.gelu(gate) * up,
        **RELU_LIKE,
    ),
    Row(
        "geglu_tanh",
        "GeGLUTanh",
        lambda m, gate, up: _gelu_tanh(m, gate) * up,
        inputs=2,
        eager=lambda gate, up: F.gelu(gate, approximate="tanh") * up,
        **RELU_LIKE,
    ),
    Row(
        "squared_relu",
        "SquaredReLU",
        lambda m, x: m.where(x > 0, x * x, 0 * x),
        limits=(0, INF),
        slope_limits=(0, None),
    ),
    Row("quick_gelu", "QuickGELU", lambda m, x: x * m.sigmoid(1.702 * x), **RELU_LIKE),
    Row("silu", "SiLU", lambda m, x: x * m.sigmoid(x), eager=F.silu, **RELU_LIKE),
    Row("gelu", "GELU", _gelu, eager=F.gelu, **RELU_LIKE),
    Row(
        "gelu_tanh",
        "GELUTanh",
        _gelu_tanh,
        eager=lambda x: F.gelu(x, approximate="tanh"),
        **RELU_LIKE,
    ),
    Row(
        "xielu",
        "XIELU",
        _xielu,
        {"alpha_p": 0.75, "alpha_n": 0.875, "beta": 0.5, "eps": -(2.0**-20)},
        limits=(INF, INF),
        slope_limits=(-0.375, None),
    ),
    Row(
        "dyt",
        "DyT",
        lambda m, x, alpha, weight, bias: weight * m.tanh(alpha * x) + bias,
        {"alpha": 0.625, "weight": 1.5, "bias": 0.25},
        limits=(-1.25, 1.75),
        slope_limits=(0, 0),
    ),
]


@functools.cache
def _kit():
    """Formulas of a user's own, compiled and on the evaluator. They are made on first use."""

    @myops.define("table", zero_absorbs=True, compile=False)
    def mish(x):
        return x * torch.tanh(F.softplus(x, threshold=40))

    @myops.define("table", zero_absorbs=True, compile=True)
    def laplace(x, b=1.0):
        return torch.exp(-x.abs() / b)

    @myops.define("table", compile=True)
    def growing_cosine(x):
        return x * torch.cos(x)

    @myops.define("table", zero_absorbs=True, compile=False)
    def swish_gate(gate, up, beta=1.0):
        return gate * torch.sigmoid(beta * gate) * up

    functions = {f.__name__: f for f in (mish, laplace, growing_cosine, swish_gate)}
    modules = {f.Module.__name__: f.Module for f in functions.values()}
    return SimpleNamespace(**functions, nn=SimpleNamespace(**modules))


FROM_KIT = {"library": "table", "load": _kit}
DEFINED = [
    Row(
        "mish",
        "MishModule",
        lambda m, x: x * m.tanh(m.log1p(m.exp(x))),
        eager=lambda x: x * torch.tanh(F.softplus(x, threshold=40)),
        **RELU_LIKE,
        **FROM_KIT,
    ),
    Row(
        "laplace",
        "LaplaceModule",
        lambda m, x, b: m.exp(-abs(x) / b),
        {"b": 0.75},
        limits=(0, 0),
        slope_limits=(0, 0),
        **FROM_KIT,
    ),
    Row("growing_cosine", "GrowingCosineModule", lambda m, x: x * m.cos(x), **FROM_KIT),
    Row(
        "swish_gate",
        "SwishGateModule",
        lambda m, gate, up, beta: gate * m.sigmoid(beta * gate) * up,
        {"beta": 1.25},
        inputs=2,
        **RELU_LIKE,
        **FROM_KIT,
    ),
]
TABLE = CATALOGUE + DEFINED
BY_NAME = {row.name: row for row in TABLE}
WITH_PARAMETERS = [row for row in TABLE if row.parameters]


class Everything(torch.nn.Module):
    """Every operator, with fixed and with learned parameters, for features that are slow to run."""

    def __init__(self, channels=6, rows=TABLE):
        super().__init__()

        self.scale = torch.nn.Parameter(torch.linspace(0.5, 1, channels))
        self.unary, self.binary = torch.nn.ModuleList(), torch.nn.ModuleList()
        for row in rows:
            for learnable in (False, True) if row.parameters else (False,):
                module = row.module_class(
                    *row.numbers, learnable=learnable, channels=channels, dim=-1
                )
                (self.unary if row.inputs == 1 else self.binary).append(module)

    def forward(self, x):
        x = x * self.scale
        other = 0.25 * x - 0.125
        results = [module(x) for module in self.unary]
        for module in self.binary:
            results.append(module(x, other))
        return torch.stack(results, 1)

    def reference(self, x):
        x = x.double() * self.scale.double()
        results = []
        for module in [*self.unary, *self.binary]:
            (row,) = [row for row in TABLE if type(module).__name__ == row.module]
            inputs = [x, 0.25 * x - 0.125][: row.inputs]
            results.append(row.reference(*inputs, *(getattr(module, p) for p in row.parameters)))
        return torch.stack(results, 1)
