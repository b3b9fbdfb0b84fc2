"""Importing myops, its command line, and its behaviour in threads and processes."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import myops
from callers import ROOT, run
from checks import assert_same_bits
from myops._library import LIBRARY, PACKAGE
from table import CATALOGUE, Everything


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_command_line():
    printed = python("-m", "myops", MYOPS_CPU_CAPABILITY="DeFault").stdout
    for fact in (myops.__version__, torch.__version__, "instruction set: default", "CUDA: "):
        assert fact in printed
    assert python("-m", "myops", "--library").stdout == f"{LIBRARY}\n"
    assert Path(python("-m", "myops", "--cmake-dir").stdout.strip(), "myopsConfig.cmake").exists()
    refused = python("-m", "myops", MYOPS_CPU_CAPABILITY="sse")
    assert refused.stderr.endswith("must be default, avx2 or avx512, but got 'sse'\n")
    assert "Traceback" not in refused.stderr


def test_the_library_has_no_python_openmp_or_cuda_of_its_own():
    assert " Py" not in run("nm", "--dynamic", "--undefined-only", LIBRARY)
    needed = run("readelf", "--dynamic", LIBRARY)
    for name in ("python", "torch_python", "gomp", "omp", "cuda", "c10_cuda", "torch_cuda", "nv"):
        assert f"[lib{name}" not in needed


def test_another_torch_gets_a_plain_message(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "myops")
    for facts in copy.rglob("_build.json"):
        facts.write_text(json.dumps(json.loads(facts.read_text()) | {"torch": "2.9.0"}))
    for binary in copy.rglob("*.so"):
        binary.write_text("Loading this would fail.")
    errors = python("-c", "import myops", PYTHONPATH=str(tmp_path)).stderr
    assert f"2.9.0, but torch {torch.__version__} is in use" in errors
    assert "-m pip install --force-reinstall" in errors


def test_a_wheel_loads_the_part_for_this_torch(tmp_path):
    copy, built = shutil.copytree(PACKAGE, tmp_path / "myops"), LIBRARY.parents[1]
    part = copy / f"torch-{myops._library.BUILD['torch']}"
    if built == PACKAGE:
        part.mkdir()
        for file in (copy / "lib", copy / "_build.json", *copy.glob("_C.*.so")):
            shutil.move(file, part)
    (other := copy / "torch-2.1.0").mkdir()
    (other / "_build.json").write_text('{"torch": "2.1.0"}')
    printed = python("-m", "myops", "--library", PYTHONPATH=str(tmp_path)).stdout
    assert printed == f"{part / 'lib/libmyops.so'}\n"
    nightly = f"{myops._library.BUILD['torch']}.dev20260101+cpu"
    script = f"import torch; torch.__version__ = '{nightly}'; import myops"
    assert f"but torch {nightly} is in use" in python("-c", script, PYTHONPATH=str(tmp_path)).stderr


def test_a_library_that_does_not_load_gives_the_cause(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "myops")
    (copy / LIBRARY.relative_to(PACKAGE)).unlink()
    errors = python("-c", "import myops", PYTHONPATH=str(tmp_path)).stderr
    assert "No such file" in errors.partition("ImportError: myops does not load")[2]


@pytest.mark.parametrize(("installer", "command"), [("pip", "-m pip install"), ("uv", "uv pip")])
def test_the_command_to_rebuild_is_the_installers(tmp_path, monkeypatch, installer, command):
    (tmp_path / "INSTALLER").write_text(f"{installer}\n")
    found = [importlib.metadata.PathDistribution(tmp_path)]
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: found)
    assert command in myops._library.rebuild_command()


def test_loading_the_library_before_importing(tmp_path):
    script = "import sys, torch; torch.ops.load_library(sys.argv[1]); import myops"
    assert python("-c", script, LIBRARY).returncode == 0
    copy = shutil.copytree(PACKAGE, tmp_path / "copy") / LIBRARY.relative_to(PACKAGE)
    errors = python("-c", script, copy).stderr
    assert "ImportError: another copy of libmyops.so is loaded" in errors


def test_importing_loads_no_compiler_exporter_or_distributed_tensors():
    script = """
import sys, torch
before = set(sys.modules)
import myops
myops.gaussian(torch.ones(1, requires_grad=True)).backward()
myops.convert(torch.nn.ELU())
print(*(name for name in set(sys.modules) - before if "." in name or name == "sympy"))
"""
    heavy = ("torch._dynamo", "torch._inductor", "torch.onnx", "torch.distributed", "transformers")
    loaded = run(sys.executable, "-c", script).split()
    assert "myops.nn" in loaded
    assert [name for name in loaded if name.startswith(heavy)] == []


@pytest.mark.parametrize("myops_first", [True, False])
def test_either_import_order_registers_the_rules(myops_first):
    imports = [
        "import myops",
        "import torch.onnx, torch._inductor.lowering, torch.distributed.tensor",
    ]
    script = """
op = torch.ops.myops.gaussian.Tensor
assert op in torch._decomp.decomposition_table
assert op in torch._inductor.lowering.fallbacks
assert op in torch.distributed.tensor.DTensor._op_dispatcher._custom_op_handlers
"""
    run(sys.executable, "-c", "\n".join(imports[:: 1 if myops_first else -1]) + script)


def write_torch_headers(root):
    headers = root / "include/torch/headeronly"
    headers.mkdir(parents=True)
    (root / "include/torch/csrc/api/include").mkdir(parents=True)
    parts = {"MAJOR": 2, "MINOR": 14, "PATCH": 1}
    (headers / "version.h").write_text(
        "".join(f"#define TORCH_VERSION_{k} {v}\n" for k, v in parts.items())
    )


@pytest.mark.parametrize("installer", ["pip", "conda"])
@pytest.mark.build
def test_cmake_finds_the_headers_of_a_torch_package(tmp_path, installer):
    package = tmp_path / "lib/python3.12/site-packages/torch"
    root = package if installer == "pip" else tmp_path
    write_torch_headers(root)
    run(
        "cmake", "-S", ROOT, "-B", tmp_path / "b", "-DMYOPS_CUDA=0", f"-DMYOPS_TORCH_ROOT={package}"
    )
    assert f"MYOPS_TORCH_ROOT:PATH={root}\n" in (tmp_path / "b/CMakeCache.txt").read_text()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MYOPS_CUDA": ""}, "building for the CPU alone, because"),
        ({"MYOPS_CUDA": "0"}, "building for the CPU alone, because MYOPS_CUDA=0"),
        ({"MYOPS_CUDA": "1"}, "MYOPS_CUDA=1, but there is no nvcc 99.x"),
        ({"MYOPS_CUDA": "yes"}, "MYOPS_CUDA must be 0 or 1"),
    ],
)
@pytest.mark.build
def test_a_cuda_torch_without_a_matching_toolkit(tmp_path, variables, message):
    write_torch_headers(tmp_path)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libc10_cuda.so").write_text("libcudart.so.99\n")
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "b", f"-DCMAKE_PREFIX_PATH={tmp_path}"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert message in done.stdout + done.stderr
    assert (done.returncode == 0) == ("CPU alone" in message), done.stderr


@pytest.mark.build
def test_cuda_architectures_by_name(tmp_path):
    if not myops._library.BUILD["cuda"]:
        pytest.skip("myops was built without CUDA")
    torch_root = f"-DMYOPS_TORCH_ROOT={torch.__path__[0]}"
    environment = os.environ | {"TORCH_CUDA_ARCH_LIST": "Ampere+Tegra;Hopper 7.5"}
    printed = run("cmake", "-S", ROOT, "-B", tmp_path, torch_root, env=environment)
    assert "CUDA kernels for 87-real;90;75-real" in printed


class Outcomes(torch.utils.data.Dataset):
    def __init__(self):
        self.model, self.x = Everything(64, CATALOGUE), torch.randn(600, 64)

    def __len__(self):
        return 4

    def __getitem__(self, _):
        result = self.model(self.x)
        learned = [*self.model.unary.parameters(), *self.model.binary.parameters()]
        return torch.cat([result.detach().flatten(), *torch.autograd.grad(result.sum(), learned)])


def test_threads_and_loader_workers_give_the_same_bits():
    outcomes = Outcomes()
    with ThreadPoolExecutor(8) as pool:
        threaded = list(pool.map(outcomes.__getitem__, range(16)))
    loader = torch.utils.data.DataLoader(
        outcomes, batch_size=None, num_workers=2, multiprocessing_context="spawn"
    )
    expected = outcomes[0]
    for actual in (*threaded, *loader):
        assert_same_bits(actual, expected)


@pytest.mark.full
def test_memory_stays_flat_over_100_000_steps():
    script = """
import resource, torch, myops
model = torch.nn.Sequential(myops.nn.Gaussian(learnable=True), myops.nn.Tanh(inplace=True))
optimiser, x = torch.optim.SGD(model.parameters(), 1e-6), torch.randn(4, 3)
for steps in (2_000, 100_000):
    for _ in range(steps):
        optimiser.zero_grad()
        model(x).sum().backward()
        optimiser.step()
    print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
"""
    before, after = map(int, run(sys.executable, "-c", script).split())
    assert after - before < 1_000_000  # Ten bytes a step.
