"""The docs' code samples, and C++ programs in CMake projects of their own."""

import math
import os
import re
import subprocess
import sys

import pytest
import torch

import myops
from callers import FIND_MYOPS, ROOT, build_formulas, build_project, run, samples, write_project
from checks import HAS_TORCHSCRIPT, assert_near
from table import CATALOGUE, Everything

pytestmark = pytest.mark.build
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if samples(p, "python")], ids=lambda p: p.name)
def test_python_samples(page, tmp_path):
    source = "\n".join(
        s for s in samples(page, "python") if HAS_TORCHSCRIPT or "torch.jit" not in s
    )
    if "torchvision" in source:
        pytest.importorskip("torchvision", reason="the sample uses torchvision")
    (tmp_path / "sample.py").write_text(source)
    run(sys.executable, "sample.py", cwd=tmp_path)


@pytest.mark.parametrize(
    ("page", "expected"),
    [("README.md", math.exp(-2)), ("docs/your-own-activation.md", 0.75 * math.exp(-1 / 8))],
)
def test_cpp_samples(page, expected, tmp_path):
    project = write_project(page, tmp_path / "my project")
    for header in project.glob("*.h"):
        scopes = "namespace closed { struct Other {}; }\nnamespace open {\nstruct Ricker"
        header.write_text(header.read_text().replace("struct Ricker", scopes) + "}\n")
    build = build_project(project, tmp_path / "b", FIND_MYOPS)
    assert float(run(build / "app")) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return zeta(z);", "zeta.* was not declared|undeclared identifier .zeta"),
        ("return z > 0 ? z : -z;", "myops: a formula cannot branch on a value"),
    ],
)
def test_an_unsupported_formula_gets_a_short_message(tmp_path, body, message):
    header = write_project("docs/your-own-activation.md", tmp_path) / "ricker.h"
    header.write_text(header.read_text().replace("return (1 - square(z)) * bell(z);", body))
    run("cmake", "-S", tmp_path, "-B", tmp_path / "b", "-G", "Ninja", FIND_MYOPS)
    command = ["ninja", "-C", tmp_path / "b", "-j1", "mylib"]
    errors = subprocess.run(command, capture_output=True, text=True).stdout
    assert re.search(message, errors)
    assert len(errors[errors.index("FAILED") :].splitlines()) < 23, errors


def test_saved_models_run_in_a_program_that_names_no_myops_symbol(tmp_path):
    linker = f"-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed {os.environ.get('LDFLAGS', '')}"
    program = build_project(ROOT / "examples/cpp", tmp_path, FIND_MYOPS, linker) / "run_model"
    assert "myops" not in run("nm", "--dynamic", program)
    model, x = Everything(rows=CATALOGUE), torch.randn(1, 6)
    if HAS_TORCHSCRIPT:
        torch.jit.script(model).save(tmp_path / "model.pt")
    exported = torch.export.export(model, (x,))
    torch._inductor.aoti_compile_and_package(exported, package_path=str(tmp_path / "model.pt2"))
    for file in ("model.pt", "model.pt2") if HAS_TORCHSCRIPT else ("model.pt2",):
        printed = run(program, tmp_path / file, *x[0].tolist())
        assert_near(torch.tensor(list(map(float, printed.split()))), model.reference(x).flatten())


AWKWARD_HEADER = r"""
#pragma once
#include <myops/activations/gaussian.h>
#include <scale.h>

/* struct Commented { static constexpr auto signature = "commented(x)"; }; */
#if 0
struct Disabled { static constexpr auto signature = "disabled(x)"; };
#endif

namespace outer::inner { inline namespace v1 {
struct Helper { static constexpr auto text = "} struct Quoted { signature"; int signature; };

struct [[nodiscard]] First final {
  struct Nested { char brace = '{'; };
  static constexpr const char* signature{"first(x; " "gain=2)"};
  static constexpr int channel_dim{1};
  MYOPS_INLINE static auto apply(auto x, auto gain) {
    return kScale * gain * myops::activations::Gaussian::apply(x, 0, 1);
  }
};
}}

class Second {
 public:
  static constexpr char signature[] = "second(x)";
  MYOPS_INLINE static auto apply(auto x) {
    return custom_gradient(round(x), gradient_to(x, [=](auto grad, auto) { return grad * x; }));
  }
};
"""


def test_the_compiler_reads_headers_and_their_operators_are_complete(tmp_path):
    (tmp_path / "two.h").write_text(AWKWARD_HEADER)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/scale.h").write_text("inline constexpr double kScale = 3;")
    more = "target_include_directories(awkward PRIVATE elsewhere)"
    library = build_formulas(tmp_path, "awkward", "two.h", more=more)
    interface = tmp_path / "b/awkward_include/awkward"
    assert {path.stem for path in interface.iterdir()} == {
        "awkward",
        "first_operator",
        "second_operator",
    }
    assert "ActivationOptions<FirstOptions, 1>" in (interface / "first_operator.h").read_text()

    torch.ops.load_library(library)  # After myops was imported.
    x = torch.randn(2, 3, requires_grad=True)
    assert_near(torch.vmap(torch.ops.awkward.first)(x), 6 * torch.exp(-x * x / 2))
    assert_near(myops.decompositions()[torch.ops.awkward.second.default](x), x.round())
    assert_near(torch.autograd.grad(torch.ops.awkward.second(x).sum(), x)[0], x)
    before = """
import sys, torch
torch.ops.load_library(sys.argv[1])
import myops
assert torch.ops.awkward.first.Tensor in myops.decompositions()
torch.vmap(torch.ops.awkward.first)(torch.ones(2))
"""
    run(sys.executable, "-W", "error:There is a performance drop", "-c", before, library)
