"""A defined formula leaves its process: in a pickle, and as a C++ header."""

import copy
import os
import pickle
import sys

import pytest
import torch

import myops
from callers import ROOT, build_formulas, run
from checks import HAS_TORCHSCRIPT, assert_near, reloaded_script
from published import TruncatedExp


def density(x, gain=1.0):
    return TruncatedExp.apply(gain * x)


def test_a_pickle_loads_in_a_process_that_has_never_seen_the_function(tmp_path):
    op = myops.define("shipped", compile=False)(density)
    torch.save(torch.nn.Sequential(op.Module(2.0, learnable=True)), tmp_path / "model.pt")
    script = """
import sys, torch
model = torch.load(sys.argv[1], weights_only=False)
x = torch.tensor([10.0], requires_grad=True)
model(x).backward()
assert not hasattr(torch.ops.shipped, "density")
torch.save(model, sys.argv[1])
torch.export.save(torch.export.export(model, (x,)), sys.argv[2])
print(x.grad.log().item())
"""
    environment = os.environ | {"MYOPS_CACHE_DIR": str(tmp_path / "cache")}
    files = tmp_path / "model.pt", tmp_path / "model.pt2"
    printed = run(sys.executable, "-c", script, *files, env=environment)
    assert float(printed) == pytest.approx(15.693147)
    assert not (tmp_path / "cache").exists()
    x = torch.tensor([1.5])
    for model in (torch.load(files[0], weights_only=False), torch.export.load(files[1]).module()):
        assert_near(model(x), torch.exp(2 * x))


def test_a_pickle_keeps_its_formula_when_the_name_means_another():
    op = myops.define("shipped", name="changing", compile=False)(lambda x, a=1.0: a * x.sin())
    module = op.Module(2.0, learnable=True, inplace=True)
    stored, copied = pickle.dumps(module), copy.deepcopy(module)
    myops.define("shipped", name="changing", compile=False)(lambda x, a=1.0: a * x.cos())
    loaded, x = pickle.loads(stored), torch.randn(5)
    assert isinstance(loaded, op.Module)
    compiled = torch.compile(loaded, fullgraph=True, backend="aot_eager")
    for twin in (
        loaded,
        copy.deepcopy(loaded),
        compiled,
        torch.vmap(loaded),
        *reloaded_script(loaded),
    ):
        written = x.clone()
        twin(written)
        assert_near(written, 2 * x.sin())
    for follower in (module, copied, lambda x: op(x, 2.0)):
        assert_near(follower(x.clone()), 2 * x.cos())


@pytest.mark.build
def test_the_header_takes_a_saved_model_to_a_cpp_program(tmp_path):
    op = myops.define("notebook", compile=False)(density)
    (tmp_path / "density.h").write_text(op.header)
    more = f"""
add_executable(run_model "{ROOT}/examples/cpp/run_model.cpp")
target_link_libraries(run_model PRIVATE notebook)
"""
    library = build_formulas(tmp_path, "notebook", "density.h", more=more)
    module, file = op.Module(0.5, learnable=True), tmp_path / "model.pt"
    if HAS_TORCHSCRIPT:
        torch.jit.script(module).save(file)
    else:
        exported = torch.export.export(module, (torch.ones(1, 2),))
        file = torch._inductor.aoti_compile_and_package(exported, package_path=f"{file}2")
    printed = run(library.with_name("run_model"), file, 1, 4)
    assert_near(torch.tensor(list(map(float, printed.split()))), torch.tensor([0.5, 2]).exp())

    before = myops._C.formula_of("notebook::density")
    torch.ops.load_library(library)
    assert myops._C.formula_of("notebook::density") == before
