"""torch.compile, and the checks that it relies on."""

import numpy as np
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


@pytest.mark.parametrize("values", [(1.5, 2.5, 3.5, 4.5), (2, 3, 4, 5)], ids=["float", "int"])
def test_a_number_that_changes_compiles_twice_and_keeps_its_checks(values):
    from torch._dynamo.testing import CompileCounterWithBackend

    counter = CompileCounterWithBackend("aot_eager")
    step = torch.compile(lambda x, sigma: myops.gaussian(x, 0.5, sigma), backend=counter)
    x = torch.randn(5).bfloat16().requires_grad_()
    for sigma in values:
        assert torch.equal(step(x, sigma), myops.gaussian(x, 0.5, sigma))
    assert counter.frame_count <= 2
    for wrong in (-values[0], 0 * values[0], 1e-60, float("inf")):
        with pytest.raises(Exception, match="sigma must be"):
            step(x, wrong)


@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int64])
def test_a_numpy_number(kind):
    x = torch.randn(5)
    model = myops.convert(torch.nn.ELU(kind(2)))
    assert_near(torch.compile(model, fullgraph=True, backend="aot_eager")(x), torch.nn.ELU(2.0)(x))
    run = torch.compile(myops.gaussian, fullgraph=True, backend="aot_eager")
    assert_near(run(x, 0, kind(2)), torch.exp(-x * x / 8))
    with pytest.raises(Exception, match="sigma"):
        run(x, 0, kind(-2))


def test_no_copies_around_a_convolution():
    from torch._inductor.utils import run_and_get_code

    def kernels(activation):
        layers = [
            m for _ in range(3) for m in (torch.nn.Conv2d(128, 128, 3, bias=False), activation())
        ]
        model, x = torch.nn.Sequential(*layers), torch.randn(2, 128, 16, 16)
        with torch.no_grad():
            result, (code,) = run_and_get_code(torch.compile(model), x)
            assert_near(result, model(x))
        return code[code.index("def call") :].count("cpp_fused")

    assert kernels(myops.nn.ELU) <= kernels(torch.nn.ELU)


def test_inside_flex_attention():
    from torch._inductor.cpu_vec_isa import pick_vec_isa
    from torch.nn.attention.flex_attention import flex_attention

    if not pick_vec_isa():
        pytest.skip("Inductor cannot build vector code here, which its flex_attention needs")
    q, k, v = (torch.randn(1, 1, 128, 16) for _ in range(3))
    capped = torch.compile(flex_attention)(q, k, v, lambda score, *_: 5 * myops.dyt(score, 0.2))
    expected = (5 * torch.tanh(q @ k.mT / 20)).softmax(-1) @ v
    torch.testing.assert_close(capped, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("where", "calls_ours"), [("cpu", True), ("cuda", False)])
def test_inductor_is_given_the_decomposition_on_cuda(op, where, calls_ours):
    from torch._inductor.decomposition import select_decomp_table
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    if where == "cuda" and torch.version.cuda is None:
        pytest.skip("this torch cannot make fake CUDA tensors")
    function = op.function
    with FakeTensorMode():
        x = torch.empty(4, 3, device=where)
        graph = make_fx(lambda x: function(*[x] * op.inputs, *op.numbers), select_decomp_table())(x)
    assert (f"ops.{op.library}" in graph.code) == calls_ours


def test_roi_align_under_the_global_table_of_decompositions():
    import torch.onnx
    from torch.fx.experimental.proxy_tensor import make_fx

    arguments = torch.ones(1, 1, 8, 8), torch.tensor([[0, 1, 1, 6, 6.0]])
    table = torch._decomp.decomposition_table
    traced = make_fx(lambda x, boxes: myops.roi_align(x, boxes, 2), table)(*arguments)
    assert_near(traced(*arguments), torch.ones(1, 1, 2, 2))
