"""Drives CMake, which is the one description of the build."""

import hashlib
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
# scripts/build-wheel names the folders of the releases that its wheel serves.
WHEEL_TORCHES = [Path(path) for path in os.environ.get("MYOPS_WHEEL_TORCHES", "").splitlines()]
LOCATE_TORCH = "import importlib.util as u; print(u.find_spec('torch').origin)"


def find_torch() -> Path | None:
    """The torch that the user runs, or else the one in the build's own environment."""
    # pip isolates a build through these variables alone, so without them Python sees the user's.
    outside = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    isolated = "pip-build-env" in os.environ.get("PYTHONPATH", "")
    for environment in (outside, None) if isolated else (None,):
        command = [sys.executable, "-c", LOCATE_TORCH]
        found = subprocess.run(command, env=environment, capture_output=True, text=True)
        if found.returncode == 0:
            return Path(found.stdout.strip()).parent
    return None


class CMakeBuild(build_ext):
    def run(self) -> None:
        for torch in WHEEL_TORCHES or [find_torch()]:
            if torch is None:
                raise SystemExit(
                    "myops is built against torch. Install it first: pip install torch"
                )
            self._build_for(torch)

    def _build_for(self, torch: Path) -> None:
        cuda = os.environ.get("MYOPS_CUDA", "")
        # CMake keeps its first answers, so each torch and each choice of CUDA has its own folder.
        release = (torch / "version.py").read_text()
        choices = (torch, release, sys.version, cuda, os.environ.get("TORCH_CUDA_ARCH_LIST"))
        folder = Path(self.build_temp) / hashlib.sha256(repr(choices).encode()).hexdigest()[:12]
        build = os.environ.get("MYOPS_BUILD_DIR", folder)
        in_place = self.inplace or self.editable_mode
        package = ROOT / "python" / "myops" if in_place else Path(self.build_lib) / "myops"
        definitions = {
            "MYOPS_BUILD_PYTHON": "ON",
            "MYOPS_SHARED_CORE": len(WHEEL_TORCHES) > 1,
            "MYOPS_TORCH_ROOT": torch,
            "Python_EXECUTABLE": sys.executable,
        }
        configure = [f"-D{name}={value}" for name, value in definitions.items()]
        if ninja := shutil.which("ninja"):
            configure += ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}"]
        configure += shlex.split(os.environ.get("CMAKE_ARGS", ""))
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        jobs = os.environ.get("MAX_JOBS", str(cores))
        for arguments in (
            ["-S", ROOT, "-B", build, *configure],
            ["--build", build, "--target", "_C", "--parallel", jobs],
            ["--install", build, "--prefix", package.resolve()],
        ):
            subprocess.run(["cmake", *arguments], check=True)


def version_and_requirement() -> tuple[str, str]:
    """A wheel for a single torch names that one."""
    version = re.findall(r"myops VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]
    if len(WHEEL_TORCHES) != 1:
        return version, "torch>=2.10"
    release = runpy.run_path(str(WHEEL_TORCHES[0] / "version.py"))["__version__"]
    return f"{version}+torch{release.replace('+', '.')}", f"torch=={release.partition('+')[0]}"


VERSION, REQUIREMENT = version_and_requirement()
setup(
    version=VERSION,
    install_requires=[REQUIREMENT],
    ext_modules=[Extension("myops._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
    setup_requires=[] if WHEEL_TORCHES or find_torch() else ["torch>=2.10"],
)
