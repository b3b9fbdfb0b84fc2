"""How myops.define compiles, and what it does when it cannot."""

import functools
import math
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import torch

import myops
from callers import run
from checks import HAS_TORCHSCRIPT
from derivatives import defined
from table import BY_NAME

pytestmark = pytest.mark.build

SCRIPT = """
import torch, myops

@myops.define("ranks")
def cube(x):
    return x**3

print(cube(torch.tensor(2.0)).item(), cube.library_path)
"""


def test_the_cache_survives_a_killed_build_and_eight_ranks(tmp_path):
    cache = tmp_path / "a 'b' \"c\", $(d)"
    options = {"env": os.environ | {"MYOPS_CACHE_DIR": str(cache)}, "text": True}
    killed = subprocess.Popen([sys.executable, "-c", SCRIPT], start_new_session=True, **options)
    while not list(cache.glob("*/*.partial*/formula.loops.h")):
        assert killed.poll() is None
        time.sleep(0.05)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()

    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    ranks = [subprocess.Popen([sys.executable, "-c", SCRIPT], **options) for _ in range(8)]
    printed, logged = zip(*(rank.communicate() for rank in ranks), strict=True)
    (library,) = cache.glob("*/*/*.so")
    assert set(printed) == {f"8.0 {library}\n"}
    assert "".join(logged).count("myops: building ranks::cube") == 1
    assert library.parents[1].stat().st_mode & 0o077 == 0


def test_a_damaged_library_is_rebuilt_and_never_loaded(tmp_path):
    options = {"env": os.environ | {"MYOPS_CACHE_DIR": str(tmp_path)}}
    printed = run(sys.executable, "-c", SCRIPT, **options)
    library = Path(printed.split()[1])
    size = library.stat().st_size
    library.write_bytes(library.read_bytes()[:4096])
    assert run(sys.executable, "-c", SCRIPT, **options) == printed
    assert library.stat().st_size == size


def others_can_write(folder, monkeypatch):
    (own := folder / f"user-{os.getuid()}").mkdir()
    own.chmod(0o777)


def is_a_file(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("MYOPS_CACHE_DIR", str(folder / "file"))


def no_home(folder, monkeypatch):
    monkeypatch.setenv("MYOPS_CACHE_DIR", "~no_such_user/cache")


def cannot_be_loaded(folder, monkeypatch):
    run("c++", "-shared", "-x", "c++", os.devnull, "-o", folder / "libnewer.so")
    monkeypatch.setenv("CXX", f"c++ -Wl,--no-as-needed -L{folder} -lnewer")


def no_compiler(folder, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)


@pytest.mark.parametrize(
    ("spoil", "error", "pattern"),
    [
        (others_can_write, PermissionError, "others can write"),
        (is_a_file, OSError, "Not a directory"),
        (no_home, FileNotFoundError, "no home for a cache"),
        (cannot_be_loaded, OSError, "libnewer"),
        (no_compiler, FileNotFoundError, "needs a C.*20 compiler.*apt install g"),
        (lambda _, monkeypatch: monkeypatch.setenv("CXX", "false"), RuntimeError, "failed.log"),
    ],
)
def test_where_it_cannot_compile(tmp_path, monkeypatch, caplog, spoil, error, pattern):
    monkeypatch.setenv("MYOPS_CACHE_DIR", str(tmp_path))
    spoil(tmp_path, monkeypatch)
    decorate = functools.partial(myops.define, "obstacles", name=f"sine{abs(hash(pattern))}")
    with pytest.raises(error, match=pattern):
        decorate(compile=True)(torch.sin)
    assert decorate(compile=None)(torch.sin)(torch.zeros(1)).item() == 0
    assert "on the evaluator" in caplog.text
    assert pattern.partition(".*")[0] in caplog.text


def test_the_evaluator_writes_no_file_until_its_library_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("MYOPS_CACHE_DIR", str(tmp_path))
    op = defined(lambda x: torch.nan_to_num(x) * 2)
    assert op(torch.ones(1)).item() == 2
    assert list(tmp_path.iterdir()) == []
    script = f"""
import sys, torch
torch.ops.load_library(sys.argv[1])
print(torch.ops.anonymous.{op.__name__}(torch.tensor([1, torch.nan])).tolist())
"""
    assert run(sys.executable, "-c", script, os.fspath(op.library_path)) == "[2.0, 0.0]\n"


def test_the_library_loads_without_myops(tmp_path):
    op = BY_NAME["laplace"]
    call = "torch.ops.table.laplace(x, 2.0)"
    if HAS_TORCHSCRIPT:
        torch.jit.script(op.module_class(2.0, learnable=True)).save(tmp_path / "model.pt")
        call = "torch.jit.load(sys.argv[2])(x)"
    script = f"""
        import sys, torch
        torch.ops.load_library(sys.argv[1])
        x = torch.tensor([2.0], requires_grad=True)
        {call}.backward()
        assert "myops" not in sys.modules
        print(x.grad.item())
    """
    arguments = [textwrap.dedent(script), op.function.library_path, tmp_path / "model.pt"]
    printed = subprocess.check_output([sys.executable, "-c", *arguments])
    assert float(printed) == pytest.approx(-math.exp(-1) / 2)


def test_cuda_kernels_on_request():
    def halve(x):
        return x / 2

    if not myops._library.BUILD["cuda"]:
        with pytest.raises(FileNotFoundError, match="myops was built without CUDA"):
            myops.define("requested", cuda=True)(halve)
        return
    defined = myops.define("requested", cuda=True)(halve)
    assert defined(torch.ones(1)).item() == 0.5
    with open(defined.library_path, "rb") as library:
        assert b".nv_fatbin" in library.read()
