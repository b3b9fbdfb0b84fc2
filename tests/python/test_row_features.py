"""docs/features.md, for formulas that look along axes or give several results."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import myops
import published_rows
from callers import build_formulas, run
from checks import assert_near, assert_same_bits, reloaded_script, tensors_of
from derivatives import defined
from row_table import (
    FEW_ROWS,
    ROW_TABLE,
    ROWS_BY_NAME,
    check_orders,
    listed,
    spelled_layer_norm,
    spelled_rms_norm,
)
from test_laplacian import nested

SHAPE = [2, 3, 4, 5]
a_few_formulas = pytest.mark.parametrize("formula", FEW_ROWS, ids=str)


def on_tensors(function, arguments):
    """The function of only those arguments that are tensors, with its results stacked."""

    def call(*tensors):
        given = iter(tensors)
        full = [next(given) if torch.is_tensor(a) else a for a in arguments]
        return torch.stack(listed(function(*full)))

    return call


def both_sides(formula):
    arguments = formula.sample(SHAPE, torch.float64)
    functions = (on_tensors(f, arguments) for f in (formula.function, formula.reference))
    return *functions, tensors_of(arguments)


@pytest.mark.parametrize("formula", ROW_TABLE, ids=str)
def test_forward_mode_and_its_mix_with_reverse(formula):
    *functions, tensors = both_sides(formula)
    tangents, outcomes = tuple(map(torch.randn_like, tensors)), []
    for f in functions:
        slope = torch.func.grad(lambda *a, f=f: f(*a).sin().sum(), tuple(range(len(tensors))))
        curvatures = torch.func.jvp(slope, tuple(tensors), tangents)[1]
        outcomes.append([torch.func.jvp(f, tuple(tensors), tangents)[1], *curvatures])
    for actual, expected in zip(*outcomes, strict=True):
        torch.testing.assert_close(actual, expected)


@a_few_formulas
def test_vmap_and_batched_gradients(formula):
    ours, eager, tensors = both_sides(formula)
    for position, tensor in enumerate(tensors):
        batch = [tensor, tensor.flip(-1) * 2, tensor + 1]
        given = [torch.stack(batch, -1) if x is tensor else x for x in tensors]
        dims = tuple(-1 if x is tensor else None for x in tensors)
        for transform in (lambda f: f, lambda f: torch.func.grad(lambda *a: f(*a).cos().sum(), -1)):
            actual = torch.vmap(transform(ours), dims)(*given)
            for own, sample in zip(actual, batch, strict=True):
                arguments = [*tensors[:position], sample, *tensors[position + 1 :]]
                assert_near(own, transform(eager)(*arguments))
    jacobians = (
        torch.autograd.functional.jacobian(f, tuple(tensors), vectorize=f is ours)
        for f in (ours, eager)
    )
    torch.testing.assert_close(*jacobians)


def test_vmap_does_not_take_the_batch_for_a_row():
    x = torch.tensor([1.0, -2.0, 3.0])
    assert_near(torch.vmap(myops.rms_norm)(x), x.sign())
    slopes = torch.vmap(torch.func.grad(lambda x: myops.rms_norm(x, 1.0, 1.0)))(x)
    assert_near(slopes, (1 + x * x) ** -1.5)


@pytest.mark.parametrize("name", ["layer_norm", "grn"])
def test_in_place_and_out(name, device):
    formula = ROWS_BY_NAME[name]
    x, *others = formula.sample([2, 3, 4, 640], device=device)

    def in_place(x, *others):
        copy = x * 1
        return formula.function(copy, *others, out=copy)

    check_orders(in_place, formula.reference, [x, *others], 1)
    out = torch.empty(2, 3, 640, 4, device=device).mT
    assert formula.function(x, *others, out=out) is out
    assert_same_bits(out.contiguous(), formula.function(x, *others))


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = myops.nn.LayerNorm(5), myops.nn.RMSNorm([4, 5], eps=1e-6)
        self.grn = ROWS_BY_NAME["grn"].function.Module(learnable=True, channels=5)
        self.pair = ROWS_BY_NAME["residual_rms_norm"].function.Module(
            learnable="weight", channels=5
        )
        self.scaled = ROWS_BY_NAME["scalable_softmax"].function.Module()
        self.plus_one = ROWS_BY_NAME["softmax_plus_one"].function.Module()
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, 0.5, 1.5)

    def forward(self, x):
        total, normed = self.pair(self.first(x), self.grn(x))
        return self.second(total) + self.scaled(normed) + self.plus_one(x)

    def reference(self, x):
        x = x.double()
        first = spelled_layer_norm(x, self.first.weight, self.first.bias)
        grn = published_rows.grn(x, self.grn.gamma, self.grn.beta)
        total, normed = published_rows.residual_rms_norm(first, grn, self.pair.weight)
        second = spelled_rms_norm(total.flatten(-2)).view_as(x) * self.second.weight
        return second + published_rows.scalable_softmax(normed) + published_rows.softmax_plus_one(x)


def exported(model, decomposes):
    sizes = ({0: torch.export.Dim("batch"), 1: torch.export.Dim("height", max=1000)},)
    program = torch.export.export(model, (torch.randn(SHAPE),), dynamic_shapes=sizes)
    if decomposes:
        program = program.run_decompositions(myops.decompositions())
    assert ("ops.myops" in program.graph_module.code) != decomposes
    return program.module()


ROUTES = {
    "eager": lambda model: model,
    "Inductor": lambda model: torch.compile(model, fullgraph=True, dynamic=True),
    "our backend": lambda model: torch.compile(model, fullgraph=True, backend="myops"),
    "convert": lambda model: myops.convert(copy.deepcopy(model)) or model,
    "export": lambda model: exported(model, decomposes=False),
    "decomposed": lambda model: exported(model, decomposes=True),
    "fx": torch.fx.symbolic_trace,
    "TorchScript": lambda model: next(iter(reloaded_script(model)), model),
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "pickled TorchScript": lambda model: ROUTES["TorchScript"](ROUTES["pickle"](model)),
    "checkpoint": lambda model: lambda x: checkpoint(model, x, use_reentrant=False),
}


@pytest.mark.parametrize("route", ROUTES)
def test_compilers_and_exporters(route):
    model = Block()
    transformed = ROUTES[route](model)
    for shape in (SHAPE, [3, 7, 4, 5]):
        check_orders(transformed, model.reference, [torch.randn(shape)], 1)


def test_a_decomposition_reads_a_rows_length_at_each_call(tmp_path):
    runtime = pytest.importorskip("onnxruntime", reason="needs ONNX Runtime")
    names = ("scalable_softmax", "annotated_layer_norm", "softmax_plus_one")
    model = torch.nn.Sequential(*(ROWS_BY_NAME[name].function.Module() for name in names)).eval()
    sizes = ({1: torch.export.Dim("length", max=1000)},)
    torch.onnx.export(model, (torch.randn(4, 6),), dynamic_shapes=sizes, verbose=False).save(
        tmp_path / "model.onnx"
    )
    session, x = runtime.InferenceSession(tmp_path / "model.onnx"), torch.randn(4, 11)
    (result,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    for name in names:
        x = ROWS_BY_NAME[name].eager(x.double())
    assert_near(torch.from_numpy(result), x)


@a_few_formulas
def test_the_operator_passes_opcheck(formula):
    arguments = [torch.as_tensor(a).requires_grad_() for a in formula.sample(SHAPE)]
    library = "myops" if formula.built_in else "rows"
    packet = getattr(getattr(torch.ops, library), formula.function.__name__)
    op = getattr(packet, "Tensor", packet.default)
    assert torch.Tag.pointwise not in op.tags
    torch.library.opcheck(op, tuple(arguments))


def test_an_unused_result_gives_no_gradient():
    formula = ROWS_BY_NAME["residual_rms_norm"]
    x, residual, weight, _ = formula.sample(SHAPE)
    leaves = [leaf.requires_grad_() for leaf in (x, residual, weight)]
    total, normed = formula.function(*leaves)
    gradients = torch.autograd.grad(total.sum(), leaves, allow_unused=True, retain_graph=True)
    assert gradients[2] is None
    assert gradients[0].eq(1).all()
    assert torch.autograd.grad(normed.sum(), weight)[0].shape == weight.shape
    with pytest.raises(ValueError, match="no in-place form"):
        formula.function.Module(inplace=True)


def test_layers_compose_or_refuse():
    x, weight = torch.randn(700, 3, 600, dtype=torch.float64), torch.randn(2, 600).double()
    for name in ("rms_norm", "instance_norm"):
        formula = ROWS_BY_NAME[name]
        check_orders(
            lambda x, weight, op=formula.function: myops.activated_linear(op, weight)(x),
            lambda x, weight, f=formula.eager: F.linear(f(x), weight),
            [x, weight],
            1,
        )
    gated, x = ROWS_BY_NAME["gated_rms_norm"], x[:2, :, :40]
    check_orders(
        myops.packed(gated.function), lambda x: gated.reference(*x.chunk(2, -1), 1, 1e-5), [x], 1
    )
    # At twice the rate a constant is the same constant, and its softmax is over twice as many.
    softmax = myops.anti_aliased(defined(lambda x: x.softmax(-1)))
    assert_near(softmax(torch.ones(2, 3, 40)), torch.full([2, 3, 40], 1 / 80))
    with pytest.raises(RuntimeError, match="several results"):
        myops.packed(ROWS_BY_NAME["wire"].function)(x)


def test_the_laplacian_goes_through_a_norm():
    first, last = torch.nn.Linear(2, 6).double(), torch.nn.Linear(6, 1).double()
    x, wire = torch.randn(5, 2, dtype=torch.float64), ROWS_BY_NAME["wire"]
    outcomes = []
    for laplacian, norm, pair in (
        (myops.laplacian, myops.layer_norm, wire.function),
        (nested, spelled_layer_norm, wire.eager),
    ):

        def f(x, norm=norm, pair=pair):
            return last(torch.mul(*pair(norm(first(x)).tanh(), first(x) / 4)))

        parts = laplacian(f, x.clone().requires_grad_())
        outcomes.append([*parts, *torch.autograd.grad(parts[2].square().sum(), first.weight)])
    torch.testing.assert_close(*outcomes)
    across = defined(lambda x: x.softmax(-2))
    with pytest.raises(RuntimeError, match="mixes the points"):
        myops.laplacian(lambda x: last(across(first(x))), x)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RMSNorm", {"normalized_shape": 6}),
        ("RMSNorm", {"normalized_shape": (4, 6), "eps": 1e-3}),
        ("RMSNorm", {"normalized_shape": [6], "elementwise_affine": False}),
        ("LayerNorm", {"normalized_shape": 6}),
        ("LayerNorm", {"normalized_shape": (3, 4, 6), "bias": False, "eps": 1e-2}),
        ("LayerNorm", {"normalized_shape": 6, "elementwise_affine": False}),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_modules_stand_in_for_their_namesakes(name, options, dtype):
    ours, theirs = (getattr(nn, name)(**options, dtype=dtype) for nn in (myops.nn, torch.nn))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    x = torch.randn(2, 3, 4, 6, dtype=dtype) * 1e-3  # So small that eps matters.
    for twin in (ours, pickle.loads(pickle.dumps(ours)), *reloaded_script(ours)):
        assert_near(twin(x), theirs(x))
    with pytest.raises(RuntimeError, match=r"normalized_shape=.*the shape \[2, 3, 4, 1\]"):
        ours(x[..., :1])


@pytest.mark.build
def test_a_header_has_the_same_formula(tmp_path):
    def mixed(x, y, w=1.0):
        share = x.max(1, keepdim=True).values + w / x.shape[-1]
        return F.layer_norm(x, x.shape[-1:]) * share, (y.amax(-1) + w).unsqueeze(-1) * y.softmax(-2)

    op = myops.define("row_notebook", compile=False, ndim=3)(mixed)
    (tmp_path / "mixed.h").write_text(op.header.replace("fused_orders = 1", "fused_orders = -1"))
    (tmp_path / "share.h").write_text("""
#include <myops/formula/formula.h>
struct Share {
  static constexpr auto signature = "share(x; w=1)";
  static constexpr int fused_orders = 0;
  static auto apply(auto x, auto w) {
    return std::tuple(x / row_sum(w), (x - row_max(x)) * row_mean(x) / row_length(x));
  }
};""")
    (tmp_path / "main.cpp").write_text("""
#include <row_notebook/row_notebook.h>
int main() {
  const auto [share, spread] = row_notebook::share(at::ones({2}), at::ones({2}));
  const auto [scaled, same] = row_notebook::nn::Share()->forward(at::ones({2}));
  return share.sum().item<float>() == 1 && scaled.sum().item<float>() == 2 ? 0 : 1;
}""")
    more = "add_executable(app main.cpp)\ntarget_link_libraries(app PRIVATE row_notebook)\n"
    library = build_formulas(tmp_path, "row_notebook", "mixed.h", "share.h", more=more)
    run(library.with_name("app"))
    before = myops._C.formula_of("row_notebook::mixed")
    torch.ops.load_library(library)
    assert myops._C.formula_of("row_notebook::mixed") == before

    def share(x, w):
        return x / w.sum(-1, True), (x - x.amax(-1, True)) * x.mean(-1, True) / x.shape[-1]

    for w in (torch.rand(5) + 1, torch.rand(3, 1) + 1):
        check_orders(torch.ops.row_notebook.share, share, [torch.randn(3, 5), w], 2)
