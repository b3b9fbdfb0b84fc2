"""Programs keep working, and stored data keeps opening. Never rewrite a file in tests/stored."""

import sys

import pytest
import torch
import torch.nn.functional as F

import myops
from callers import build_formulas, run
from checks import assert_near, needs_torchscript
from layers import eager_anti_aliased
from promises import SNAPSHOT, STORED, interface
from table import BY_NAME, Everything

# The stored model, which must not grow with the table.
STORED_ROWS = (
    "gaussian elu celu tanh add sine gabor snake swiglu geglu geglu_tanh squared_relu quick_gelu "
    "xielu dyt"
)


def test_the_interface_only_grows():
    released, current = set(SNAPSHOT.read_text().splitlines()), interface()
    assert released - current == set(), "these were removed or changed"
    assert current - released == set(), "record these with: python tests/python/promises.py"


def from_state_dict():
    model = Everything(rows=[BY_NAME[name] for name in STORED_ROWS.split()])
    model.load_state_dict(torch.load(STORED / "state_dict.pt"))
    return model


@pytest.mark.parametrize(
    "load",
    [
        from_state_dict,
        pytest.param(lambda: torch.jit.load(STORED / "torchscript.pt"), marks=needs_torchscript),
        lambda: torch.export.load(STORED / "exported.pt2").module(),
    ],
    ids=["state_dict", "torchscript", "exported"],
)
def test_stored_models_give_the_same_results(load):
    expected = torch.load(STORED / "expected.pt")
    assert_near(load()(expected["x"]), expected["y"])


X, P = torch.linspace(-2, 2, 12).view(4, 3), torch.tensor([0.5, 1, 1.5])


def ricker(x, width=1.0):
    z = x / width
    return (1 - z**2) * torch.exp(-0.5 * z * z)


def check_stored_gradients(file, formulas):
    """For each formula the program gives its value, then both gradients of that, of the gradient
    in x, and of the value again."""
    x, p = X.double().requires_grad_(), P.double().requires_grad_()
    expected = []
    for formula in formulas:
        y = formula(x, p)
        first = torch.autograd.grad(y.sum(), (x, p), create_graph=True)
        expected += [y, *first, *torch.autograd.grad(first[0].sum(), (x, p)), *first]
    program = torch.export.load(STORED / file)
    for variant in (program, program.run_decompositions(myops.decompositions())):
        for actual, reference in zip(variant.module()(X, P), expected, strict=True):
            assert_near(actual, reference)


def test_stored_gradients_of_the_catalogue():
    formulas = [
        lambda x, p: BY_NAME["gaussian"].reference(x, 0.25, p),
        lambda x, p: torch.tanh(x * p),
        BY_NAME["swiglu"].reference,
        lambda x, p: BY_NAME["elu"].reference(x * p, 1.5),
    ]
    check_stored_gradients("gradients.pt2", formulas)


def test_stored_gradients_of_a_python_formula_and_its_pickled_module():
    myops.define("stored", compile=False)(ricker)
    check_stored_gradients("gradients_of_python_formula.pt2", [ricker])
    module = torch.load(STORED / "defined_module.pt", weights_only=False)
    assert_near(module(X), ricker(X, 0.75))


@pytest.mark.build
def test_stored_gradients_of_a_cpp_formula(tmp_path):
    torch.ops.load_library(build_formulas(tmp_path, "stored_cpp", STORED / "bump.h"))
    check_stored_gradients("gradients_of_cpp_formula.pt2", [ricker])


def test_stored_pickled_modules():
    model = torch.load(STORED / "modules.pt", weights_only=False)
    model[0].reset_parameters()
    snake = BY_NAME["snake"].reference(BY_NAME["gaussian"].reference(X, 0.25, 0.5), 1.5, 1.5)
    assert_near(model(X), torch.nn.functional.elu(snake, 0.5).tanh())
    assert "learnable=('sigma',)" in repr(model)


def test_an_old_pickle_says_that_it_needs_its_definition():
    script = """
import sys, torch
try:
    torch.load(sys.argv[1], weights_only=False)
except ImportError as error:
    print(error)
"""
    printed = run(sys.executable, "-c", script, STORED / "defined_module.pt")
    assert "names stored::ricker, and does not carry its formula. Define it" in printed


def pulse(x, gain=1.5):
    """The formula in format2/. Its step has the slope 1 / (1 + |v|)^2."""
    v = x - 0.25
    smooth = v / (1 + v.abs())
    return (smooth + ((v > 0).to(v.dtype) - smooth).detach()) * torch.tanh(gain * x) + F.silu(x)


def check_value_and_gradient(stored, reference):
    x, wide = X.clone().requires_grad_(), X.double().requires_grad_()
    actual, expected = stored(x), reference(wide)
    assert_near(actual, expected)
    assert_near(*torch.autograd.grad([actual.sum(), expected.sum()], [x, wide]))


def test_stored_lineages_and_formula_text():
    gaussian = BY_NAME["gaussian"].reference
    formulas = [lambda x, p: gaussian(x, 0.25, p), lambda x, p: torch.tanh(x * p), pulse]
    check_stored_gradients("format2/gradients.pt2", formulas)


@pytest.mark.parametrize(
    ("file", "reference"),
    [
        ("carried.pt", lambda x: pulse(x, P)),
        ("converted.pt", lambda x: F.softsign(F.elu(x, 0.5).tanh())),
    ],
)
def test_stored_modules_that_carry_a_formula_or_were_converted(file, reference):
    check_value_and_gradient(torch.load(STORED / "format2" / file, weights_only=False), reference)


@needs_torchscript
def test_stored_layers():
    def reference(x):
        features = BY_NAME["gaussian"].reference(x, 0.25, 0.5)
        gate, up = F.linear(features, X[:2].double(), P[:2].double()).unbind(1)
        snake = eager_anti_aliased(BY_NAME["snake"].reference, 1)
        return snake((F.silu(gate) * up).view(1, 1, -1), 1.5, 1.5)

    check_value_and_gradient(torch.jit.load(STORED / "format2/layers.pt"), reference)


@pytest.mark.build
def test_a_stored_header_that_myops_wrote(tmp_path):
    torch.ops.load_library(build_formulas(tmp_path, "stored_header", STORED / "format2/pulse.h"))
    check_value_and_gradient(torch.ops.stored_header.pulse, pulse)
