"""What myops.define understands: PyTorch's operators and modules, and published activations."""

import inspect
import itertools
import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from derivatives import assert_same_derivatives, decomposition_of, defined
from published import PUBLISHED

KINKS = [-6.0, -3.0, -2.5, -1.0, -0.5, 0.0, 0.25, 0.5, 1.0, 1.5, 3.0, 6.0]
NUMBERS = {"min_val": -1.0, "min": -1.0, "alpha": 1.5, "threshold": 1.0, "eps": 0.25, "decimals": 1}
MAY_BE_REFUSED = re.compile(
    "shift|bitwise|gcd|lcm|frexp|nextafter|gamma|zeta|bessel|airy|^i0|_i[01]e?$|polynomial|^equal"
    "|xor__|dropout"
)


def points(count):
    """Every combination of kinks in the first two, and then random values."""
    pairs = torch.tensor(list(itertools.product(KINKS, repeat=2)), dtype=torch.float64).T
    columns = [*pairs, *torch.rand(max(count - 2, 0), pairs.size(1), dtype=torch.float64)][:count]
    return [torch.cat([column, torch.randn(100), torch.rand(50)]) for column in columns]


def pointwise_overloads():
    for schema in torch._C._jit_get_all_schemas():
        if schema.name.startswith("aten::") and not any(a.is_out for a in schema.arguments):
            packet = getattr(torch.ops.aten, schema.name.removeprefix("aten::"), None)
            op = getattr(packet, schema.overload_name or "default", None)
            if op is not None and torch.Tag.pointwise in op.tags:
                yield op


def calling(op, rounding_mode):
    """A function of as many tensors as the operator takes, and their number."""
    makers, count = {}, 0
    for argument in op._schema.arguments:
        kind, name = str(argument.type), argument.name
        if "Tensor" in kind:
            is_mask = name in ("mask", "condition") or op.name().startswith("aten::logical")
            makers[name] = lambda xs, i=count, m=is_mask: xs[i] > 0 if m else xs[i] * 1
            count += 1
        elif name == "rounding_mode":
            makers[name] = lambda _: rounding_mode
        elif kind.endswith(("number", "number]", "float", "float]")) or name in NUMBERS:
            makers[name] = lambda _, name=name: NUMBERS.get(name, 0.5)
        elif not argument.has_default_value():
            makers[name] = lambda _: 2

    def call(*xs):
        given = {name: make(xs) for name, make in makers.items()}
        return op(*([given.pop("self")] if next(iter(given)) == "self" else []), **given)

    return [
        lambda a: call(a),
        lambda a, b: call(a, b),
        lambda a, b, c: call(a, b, c),
    ][count - 1], count


@pytest.mark.parametrize("op", sorted(pointwise_overloads(), key=str), ids=str)
def test_every_pointwise_operator_works_or_is_refused_by_name(op):
    name = op.overloadpacket.__name__
    for rounding_mode in ("floor", "trunc") if "mode" in str(op) else (None,):
        function, count = calling(op, rounding_mode)
        try:
            ours = defined(function)
        except ValueError as error:
            message = str(error)
        else:
            for path in itertools.product(range(count), repeat=2):
                # Eager's mixed derivatives of these are 0 on a line, and the true ones are not.
                is_mixed = len(set(path)) > 1 and re.search("pow|xlog", name)
                arguments = [x[len(KINKS) ** 2 if is_mixed else 0 :] for x in points(count)]
                assert_same_derivatives(ours, function, arguments, path, 1e-7)
            continue
        if "don't support automatic differentiation" in message:
            pytest.skip(f"this torch cannot differentiate its own {name}")
        assert MAY_BE_REFUSED.search(name.removesuffix("_") if name[0] != "_" else name), message
        assert name.strip("_") in message or "fails on sample tensors" in message


NOT_ELEMENTWISE = ("Softmax", "Softmin", "LogSoftmax", "Softmax2d", "GLU", "MultiheadAttention")
MODULES = [
    {"Threshold": lambda: nn.Threshold(0.5, 20.0)}.get(name, getattr(nn, name))().eval()
    for name in nn.modules.activation.__all__
    if name not in (*NOT_ELEMENTWISE, "PReLU")
]
MODULES += [
    *(nn.GELU("tanh"), nn.ELU(0.5, inplace=True), nn.Softplus(100), nn.CELU(0.5)),
    *(nn.Identity(), nn.Dropout().eval()),
]


@pytest.mark.parametrize("module", MODULES, ids=repr)
def test_the_modules_of_torch_nn(module):
    op = defined(module)
    tolerance = 1e-7 if isinstance(module, nn.Hardsigmoid) else 1e-9  # Its 1/6 is a float32.
    for ours in (op, decomposition_of(op)):
        assert_same_derivatives(ours, module, points(1), tolerance=tolerance)


def test_the_activations_of_transformers():
    activations = pytest.importorskip("transformers.activations", reason="needs transformers")
    modules = [activations.ACT2FN[name] for name in activations.ACT2FN]
    stateless = [module for module in modules if not list(module.parameters())]
    assert len(stateless) > 15
    for module in stateless:
        assert_same_derivatives(defined(module), module, points(1))


COMPILED = ("xielu", "arctan_spike", "quantiser")


@pytest.mark.parametrize(
    ("name", "compile"),
    [(name, False) for name in PUBLISHED]
    + [pytest.param(name, True, marks=pytest.mark.build) for name in COMPILED],
)
def test_published_activations(name, compile):
    function = PUBLISHED[name]
    op = defined(function, compile)
    defaults = [argument.default for argument in inspect.signature(function).parameters.values()]
    inputs = [x.view(2, -1) for x in points(defaults.count(inspect.Parameter.empty))]
    arguments = inputs + [torch.tensor(d, dtype=torch.float64) for d in defaults[len(inputs) :]]
    last = len(arguments) - 1
    for path in {(0, 0), (0, last), (last, 0)}:
        assert_same_derivatives(op, function, arguments, path, 1e-5 if "32" in name else 1e-8)


@pytest.mark.parametrize(
    ("function", "spelled_out"),
    [
        (lambda x, p=2.0: F.softplus(x, p), lambda x, p: F.softplus(x * p) / p),
        (lambda x, p=2.0: F.softplus(x, beta=2 * p), lambda x, p: F.softplus(x * 2 * p) / (2 * p)),
        (lambda x, p=0.5: F.leaky_relu(x, p), lambda x, p: torch.where(x > 0, x, p * x)),
        (lambda x, p=0.5: F.elu(x, alpha=p), lambda x, p: torch.where(x > 0, x, p * x.expm1())),
        (lambda x, p=0.5: F.celu(x, p), lambda x, p: torch.where(x > 0, x, p * (x / p).expm1())),
        (lambda x, p=0.5: F.hardtanh(x, -p, p), lambda x, p: x.clamp(-p, p)),
        (lambda x, p=0.5: F.threshold(x, 0, p), lambda x, p: torch.where(x > 0, x, p)),
        (lambda x, p=0.5: x.clamp(0, p), lambda x, p: x.relu().minimum(p)),
        (lambda x, p=0.5: torch.add(x, x.sin(), alpha=p), lambda x, p: x + p * x.sin()),
        (lambda x, p=0.5: torch.addcmul(x, x, x, value=p), lambda x, p: x + p * x * x),
        (lambda x, p=0.5: x * torch.full_like(x, p), lambda x, p: x * p),
    ],
)
def test_a_parameter_where_torch_wants_a_number(function, spelled_out):
    arguments = [torch.randn(50, dtype=torch.float64), torch.rand(50, dtype=torch.float64) + 0.25]
    for path in ([0, 1], [1, 1]):
        assert_same_derivatives(defined(function), spelled_out, arguments, path)


@pytest.mark.parametrize(
    "function",
    [
        *(torch.special.erfcx, torch.special.ndtri, torch.special.log_ndtr, torch.special.ndtr),
        *(torch.special.entr, torch.special.logit, torch.special.sinc, torch.special.expit),
        *(torch.erfc, torch.erfinv, torch.tan, torch.asinh, torch.round, torch.nan_to_num),
        lambda x: x % 0.3 + x // 0.3,
        lambda x: torch.atan2(x, x.flatten().view_as(x) * -1) + torch.hypot(x, x),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_special_values(function, dtype):
    x = torch.tensor(
        [0, -0.0, 1, -1, 0.9, 12, -12, 1e4, math.inf, -math.inf, math.nan], dtype=dtype
    )
    torch.testing.assert_close(defined(function)(x), function(x), equal_nan=True)
