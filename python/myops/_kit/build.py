"""Compiles a formula's loops into a shared library, and keeps it in the user's cache."""

import ctypes
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from myops import _C
from myops._library import BUILD, LIBRARY, PACKAGE
from myops._tracing.errors import FormulaError

REGISTER = "myops_register_formula"
_INCLUDE = PACKAGE / "include"
_COMMON = ["-std=c++20", "-Iinclude", "-c", "-fPIC", "-fvisibility=hidden"]


class BuildError(RuntimeError):
    """A compiler failed."""


def find_compiler() -> list[str]:
    """The command, which in CXX may have a launcher before it or flags after it."""
    names = [os.environ["CXX"]] if os.environ.get("CXX", "").strip() else ["c++", "g++", "clang++"]
    for name in names:
        program, *rest = [name] if shutil.which(name) else shlex.split(name)
        if path := shutil.which(program):
            return [os.path.abspath(path), *rest]
    raise FileNotFoundError(
        f"myops needs a C++20 compiler, and found none named {' or '.join(names)}. "
        "Install g++ (on Debian or Ubuntu: apt install g++), or name yours in CXX"
    )


def _nvcc_command() -> list[str]:
    """The one that built the catalogue's kernels."""
    built_with, *flags = BUILD["nvcc"].split(";")
    nvcc = shutil.which(os.environ.get("CUDACXX") or built_with) or shutil.which("nvcc")
    if not BUILD["cuda"] or not nvcc:
        obstacle = "there is no nvcc" if BUILD["cuda"] else "myops was built without CUDA"
        raise FileNotFoundError(f"myops.define was asked for CUDA kernels, but {obstacle}")
    return [nvcc, *flags, "-Iinclude", "formula.cu"]


class Commands:
    """The sources and commands of one build. They name no path that the user chose."""

    def __init__(self, library: str, sources: dict[str, str], cuda: bool) -> None:
        compiler = find_compiler()
        values = {
            "internal": "0",
            "library": library,
            "target_id": REGISTER.removeprefix("myops_register_"),
        }
        template = (LIBRARY.parent / "cmake/myops/definitions.cpp.in").read_text()
        self.sources = sources | {
            "definitions.cpp": re.sub(r"@(\w+)@", lambda m: values.get(m[1], ""), template),
            "cpu.cpp": '#include "formula.loops.h"\n#include <myops/pointwise/cpu/loop.h>\n'
            "MYOPS_FOR_EACH_ROUTINE(MYOPS_DEFINE_CPU_LOOPS)\n",
        }
        self.nvcc = _nvcc_command() if cuda else None

        flags = [*BUILD["kernel_flags"].split(";"), "-w"]
        self.compiles = {}
        for isa, own in reversed(BUILD["isa_flags"].items()):
            extra = [f"-DMYOPS_ISA={isa}", *filter(None, own.split(";"))]
            self.compiles[f"{isa}.o"] = [*compiler, *_COMMON, *flags, *extra, "cpu.cpp"]
        defined = ["-DMYOPS_WITH_CUDA"] if cuda else []
        self.compiles["definitions.o"] = [*compiler, *_COMMON, *defined, "definitions.cpp"]
        runtime = ["-Xlinker", "-rpath", "-Xlinker", str(LIBRARY.parent)]
        runtime += filter(None, BUILD["link_flags"].split(";"))
        self.link = [*compiler, "-shared", *self.compiles, str(LIBRARY), *runtime]

    def key(self) -> str:
        compiler = Path(self.link[0]).stat()
        facts = vars(self), BUILD, compiler.st_size, compiler.st_mtime
        digest = hashlib.sha256(repr(facts).encode())
        for header in sorted(_INCLUDE.rglob("*.*")):
            digest.update(header.read_bytes())
        return digest.hexdigest()[:24]

    def run(self, folder: Path, name: str) -> None:
        def execute(output: str, command: list[str]) -> None:
            done = subprocess.run(
                [*command, "-o", output],
                cwd=folder,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode != 0:
                log = folder.parent / "failed.log"
                log.write_text(f"{shlex.join(command)}\n{done.stderr}")
                raise BuildError(f"myops.define: {command[0]} failed. Its output is in {log}")
            print(".", end="", file=sys.stderr, flush=True)

        (folder / "include").symlink_to(_INCLUDE)
        for file, text in self.sources.items():
            (folder / file).write_text(text)
        if self.nvcc:
            execute("formula.fatbin", self.nvcc)
            image = (folder / "formula.fatbin").read_bytes()
            (folder / "formula.fatbin.inc").write_text(",".join(map(str, image)))
        with ThreadPoolExecutor() as pool:
            list(pool.map(execute, self.compiles, self.compiles.values()))
        execute(name, self.link)
        for file in ("include", *self.compiles):
            (folder / file).unlink()


def _digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _is_whole(path: Path) -> bool:
    """Loading a damaged library would kill the process."""
    checksum = path.with_suffix(".sha256")
    return (
        path.is_file() and checksum.is_file() and checksum.read_bytes() == _digest_of(path).encode()
    )


class Library(os.PathLike[str]):
    """A formula's shared library. Using it as a path builds it."""

    def __init__(
        self,
        library: str,
        formula: _C.Formula,
        cuda: bool,
        lineages: Sequence[str] | None = None,
    ) -> None:
        """It has loops for the routines with these lineages, or else for the usual ones."""
        self._library, self._name = library, _C.read_signature(formula.signature)[0]
        self._formula, self._cuda = formula, cuda
        self.qualified = f"{library}::{self._name}"
        orders = 1 if formula.is_worth_compiling else -1
        self.lineages = formula.usual_lineages(orders) if lineages is None else lineages

    def __fspath__(self) -> str:
        return str(self.build())

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"<the library of {self.qualified}, which is built when it is used>"

    def build(self) -> Path:
        """A folder has its final name only once it is complete."""
        commands = Commands(
            self._library, self._formula.sources(self._library, self.lineages), self._cuda
        )
        folder = Path(os.fsdecode(_C.cache_folder()), commands.key())
        path = folder / f"lib{self._library}_{self._name}.so"
        if _is_whole(path):
            return path
        # The lock dies with its process, so a build that was killed holds nobody up.
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if _is_whole(path):
                return path
            for abandoned in folder.parent.glob(f"{folder.name}.partial*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            shutil.rmtree(folder, ignore_errors=True)
            partial = Path(tempfile.mkdtemp(prefix=f"{folder.name}.partial", dir=folder.parent))
            print(f"myops: building {self.qualified} ", end="", file=sys.stderr, flush=True)
            start = time.monotonic()
            try:
                commands.run(partial, path.name)
                built = partial / path.name
                built.with_suffix(".sha256").write_text(_digest_of(built))
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
                print(f" {time.monotonic() - start:.0f} s", file=sys.stderr)
        return path


def load(path: Path) -> None:
    """Raises OSError, with nothing changed, if the system cannot load it."""
    register = getattr(ctypes.CDLL(str(path)), REGISTER)
    register.restype = ctypes.c_char_p
    if refusal := register():
        raise FormulaError(refusal.decode())
