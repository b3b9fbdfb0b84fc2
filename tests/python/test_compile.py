"""torch.compile, and the checks that it relies on."""

import pytest
import torch

import myops
from checks import assert_near, check_model
from table import TABLE, Everything
from test_extremes import check_limits, extreme_arguments


@pytest.fixture(autouse=True)
def _fresh_compiler(monkeypatch):
    monkeypatch.setenv("CI", "true")  # Inductor is stricter there.
    torch.compiler.reset()


def overloads_and_arguments(op, device):
    shape = {"numbers": None, "tensors": [3], "mixed": [3]}
    for kind, fresh, out in [
        ("numbers", "default", "out"),
        ("tensors", "Tensor", "Tensor_out"),
        ("mixed", "mixed", "mixed_out"),
    ][: 3 if op.parameters else 1]:
        for packet, name in ((op.packet(), fresh), (op.packet("_"), fresh), (op.packet(), out)):
            overload = getattr(packet, name)
            grad = not overload._schema.is_mutable
            arguments = op.sample([3, 4], device=device, parameter_shape=shape[kind], grad=grad)
            arguments[: op.inputs] = [
                x.detach().T.requires_grad_(grad) for x in arguments[: op.inputs]
            ]
            if kind == "mixed":
                arguments = [
                    *arguments[: op.inputs + 1],
                    *[None] * len(op.numbers[1:]),
                    *op.numbers,
                ]
            yield (
                overload,
                arguments,
                {"out": torch.empty(4, 3, device=device)} if name == out else {},
            )


def test_opcheck(op, device):
    for overload, arguments, keywords in overloads_and_arguments(op, device):
        torch.library.opcheck(overload, arguments, keywords)


def test_fullgraph_with_dynamic_shapes(device):
    model = Everything().to(device)
    compiled = torch.compile(model, fullgraph=True)
    x = torch.randn(5, 6, device=device)
    torch._dynamo.mark_dynamic(x, 0)
    compiled(x.requires_grad_())
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows in (5, 9):
            check_model(compiled, model, torch.randn(rows, 6, device=device))


def test_in_place_and_out_forms(device):
    calls = [(op.function, op.inputs, op.numbers) for op in TABLE]

    def run(x, mutated, out):
        results = []
        for function, inputs, numbers in calls:
            written = x * 0.5
            function(written, *[x] * (inputs - 1), *numbers, out=written)
            results.append(written)
        myops.gaussian(mutated, x[0].detach(), 2.0, out=mutated)
        myops.tanh(mutated, out=out)
        return torch.stack(results)

    x = torch.randn(4, 3, device=device, requires_grad=True)
    mutated, out = torch.ones(3, device=device), torch.empty(3, device=device)
    result = torch.compile(run, fullgraph=True)(x, mutated, out)
    expected = torch.stack(
        [op.reference(x / 2, *[x] * (op.inputs - 1), *op.numbers) for op in TABLE]
    )
    assert_near(result, expected)
    assert_near(*(torch.autograd.grad(y.sum(), x)[0] for y in (result, expected)))
    assert_near(mutated, torch.exp(-((1 - x[0]) ** 2) / 8))
    assert_near(out, mutated.tanh())


def test_extremes_under_inductor(device):
    given = [extreme_arguments(op, torch.float32, device) for op in TABLE]
    leaves = [arguments[0].requires_grad_() for arguments in given]
    calls = [(op.function, arguments) for op, arguments in zip(TABLE, given, strict=True)]
    results = torch.compile(lambda: [function(*rest) for function, rest in calls], fullgraph=True)()
    slopes = torch.autograd.grad(results, leaves, [torch.ones_like(x) for x in leaves])
    for parts in zip(TABLE, leaves, results, slopes, strict=True):
        check_limits(*parts)


def test_compiled_autograd(device):
    model = Everything().to(device)
    graphs = []

    def compiler(graph):
        graphs.append(graph)
        return torch.compile(graph, backend="aot_eager", fullgraph=True)

    x = torch.randn(5, 6, device=device, requires_grad=True)
    leaves = [x, *model.parameters()]
    expected = torch.autograd.grad(model.reference(x).sum(), leaves)
    total = model(x).sum()
    with torch._dynamo.compiled_autograd._enable(compiler):
        total.backward()
    assert "GaussianBackward" in graphs[0].code
    for leaf, reference in zip(leaves, expected, strict=True):
        assert_near(leaf.grad, reference)


def test_compiled_autograd_tells_numbers_apart():
    x = torch.ones(3, requires_grad=True)
    for omega in (1.0, 2.0):
        x.grad = None
        total = myops.sine(x, omega).sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
            total.backward()
        assert_near(x.grad, omega * torch.cos(omega * x))


def test_numbers_that_change_and_transforms_inside():
    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def slopes(x, sigma):
        return torch.func.vmap(torch.func.grad(lambda one: myops.gaussian(one, 0, sigma)))(x)

    for length, sigma in ((3, 0.5), (7, 2.0)):
        x = torch.randn(length)
        assert_near(slopes(x, sigma), -x / sigma**2 * torch.exp(-((x / sigma) ** 2) / 2))


def test_a_device_without_our_kernels():
    lazy = pytest.importorskip("torch._lazy.ts_backend", reason="needs torch's lazy device")
    lazy.init()
    model, x = Everything(), torch.randn(5, 6, requires_grad=True)
    expected = model.reference(x)
    wanted = torch.autograd.grad(expected.sum(), [x, *model.parameters()])
    moved = x.detach().to("lazy").requires_grad_()
    result = model.to("lazy")(moved)
    assert result.device.type == "lazy"
    assert_near(result.cpu(), expected)
    gradients = torch.autograd.grad(result.sum(), [moved, *model.parameters()])
    for actual, reference in zip(gradients, wanted, strict=True):
        assert_near(actual.cpu(), reference)
