"""Installs outside the checkout, each from a clean build. They test what is committed."""

import math
import os
import site
import sys
import venv
from pathlib import Path

import pytest
import torch

from callers import ROOT, build_project, run, samples, write_project

pytestmark = [pytest.mark.full, pytest.mark.build]
TORCH = Path(torch.__file__).parent
# A build folder at the usual depth lets ccache reuse what `make test` compiled.
CPU_ONLY = os.environ | {"MYOPS_CUDA": "0", "MYOPS_BUILD_DIR": "build/cmake0", "CMAKE_ARGS": ""}
SMALL_BUILD = (f"-DCMAKE_PREFIX_PATH={TORCH}", "-DMYOPS_CUDA=0", "-DMYOPS_OPERATORS=gaussian")


def environment_with_torch(folder):
    """A fresh environment that sees this one's packages, but not its editable myops."""
    venv.create(folder, with_pip=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin" / "python"


def check_cpp_callers(folder, *definitions):
    build = build_project(write_project("README.md", folder / "app"), folder / "a", *definitions)
    assert float(run(build / "app")) == pytest.approx(math.exp(-2), rel=1e-5)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install(tmp_path, source):
    python = environment_with_torch(tmp_path / "venv")
    options = {"cwd": tmp_path, "env": CPU_ONLY}
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", ROOT, tmp_path / "clone")
        (tmp_path / "clone/.venv").symlink_to(sys.prefix)
        installed = "--old-file=.venv/build.installed", "--old-file=.venv/wheel.installed"
        run("make", "-C", tmp_path / "clone", *installed, "wheel", env=CPU_ONLY)
        release = torch.__version__.replace("+", ".")
        (target,) = tmp_path.glob(f"clone/dist/myops-*+torch{release}-*.whl")
        options["env"] = CPU_ONLY | {"PATH": ""}  # It needs no compiler.
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", target, **options)
    assert "CUDA: not built in" in run(python, "-m", "myops", **options)
    cmake_dir = run(python, "-m", "myops", "--cmake-dir", **options).strip()
    assert Path(cmake_dir).is_relative_to(tmp_path)

    last = "\nprint(model(torch.ones(1, 2))[0, 0].item())\n"
    (tmp_path / "sample.py").write_text("\n".join(samples("README.md", "python")) + last)
    value = run(python, "sample.py", **options)
    check_cpp_callers(tmp_path, f"-Dmyops_DIR={cmake_dir}")
    runner = build_project(ROOT / "examples/cpp", tmp_path / "b", f"-Dmyops_DIR={cmake_dir}")
    printed = run(runner / "run_model", tmp_path / "model.pt", 1, 1)
    assert float(printed.split()[0]) == pytest.approx(float(value), rel=1e-5)


def test_cmake_install_without_python(tmp_path):
    build = build_project(ROOT, tmp_path / "b", *SMALL_BUILD)
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    check_cpp_callers(tmp_path, f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'};{TORCH}")


def test_add_subdirectory(tmp_path):
    project = write_project("docs/your-own-activation.md", tmp_path / "app")
    lists = project / "CMakeLists.txt"
    lists.write_text(
        lists.read_text().replace(
            "find_package(myops REQUIRED)", f'add_subdirectory("{ROOT}" myops)'
        )
    )
    build = build_project(project, tmp_path / "b", *SMALL_BUILD)
    assert float(run(build / "app")) == pytest.approx(0.75 * math.exp(-1 / 8), rel=1e-5)
