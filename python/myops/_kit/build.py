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
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from myops import _C
from myops._library import BUILD, LIBRARY, PACKAGE
from myops._tracing.errors import FormulaError

REGISTER = "myops_register_formula"
_INCLUDE = PACKAGE / "include"
_COMMON = ["-std=c++20", "-Iinclude", "-c"]
_HOST = ["-fPIC", "-fvisibility=hidden"]


class BuildError(RuntimeError):
    """A compiler failed."""


def _cache() -> Path:
    """A folder that only this user can write, since what is in it gets loaded as code."""
    chosen = os.environ.get("MYOPS_CACHE_DIR")
    root = Path(
        os.path.expanduser(chosen or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/myops")
    )
    if root.parts[0].startswith("~"):
        raise FileNotFoundError("myops: this user has no home for a cache. Set MYOPS_CACHE_DIR")
    folder = root.resolve() / f"user-{os.getuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(
            f"myops: others can write to {folder}, so it cannot hold code. "
            "Remove it, or set MYOPS_CACHE_DIR to another folder"
        )
    return folder


def _find_compiler() -> list[str]:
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


def _cuda_command(compiler: list[str], wanted: bool | None) -> list[str] | None:
    if not (torch.cuda.is_available() if wanted is None else wanted):
        return None
    nvcc = shutil.which(os.environ.get("CUDACXX") or BUILD["nvcc"]) or shutil.which("nvcc")
    if not BUILD["cuda"] or not nvcc:
        obstacle = "there is no nvcc" if BUILD["cuda"] else "myops was built without CUDA"
        if wanted:
            raise FileNotFoundError(f"myops.define was asked for CUDA kernels, but {obstacle}")
        warnings.warn(f"myops.define builds for the CPU alone, because {obstacle}", stacklevel=7)
        return None
    architectures = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    for pair in BUILD["cuda_arch_names"].split(";"):
        architectures = architectures.replace(*pair.split("="))
    listed = re.findall(r"(\d+)\.(\d[af]?)", architectures)
    present = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    cards = sorted({f"{major}{minor}" for major, minor in listed or present} or {"80"})
    targets = [f"-gencode=arch=compute_{card},code=[sm_{card},compute_{card}]" for card in cards]
    host = [
        "-ccbin",
        [word for word in compiler if not word.startswith("-")][-1],
        "-Xcompiler",
        ",".join(_HOST),
    ]
    return [nvcc, *_COMMON, *host, *BUILD["cuda_flags"].split(";"), *targets, "device.cu"]


class Commands:
    """The sources and commands of one build. They name no path that the user chose."""

    def __init__(self, library: str, sources: tuple[str, str], cuda: bool | None) -> None:
        compiler = _find_compiler()
        include = '#include "formula.h"\n'
        values = {
            "internal": "0",
            "library": library,
            "target_id": REGISTER.removeprefix("myops_register_"),
        }
        template = (LIBRARY.parent / "cmake/myops/definitions.cpp.in").read_text()
        self.sources = {
            "formula.h": sources[0],
            "definitions.h": include + sources[1],
            "definitions.cpp": re.sub(r"@(\w+)@", lambda m: values.get(m[1], ""), template),
            "cpu.cpp": f"{include}#include <myops/pointwise/cpu/loop.h>\n"
            "MYOPS_FOR_EACH_ROUTINE(MYOPS_DEFINE_CPU_LOOPS)\n",
            "device.cu": f"{include}#include <myops/layers/kernel.cuh>\n"
            "MYOPS_FOR_EACH_ROUTINE(MYOPS_DEFINE_ALL_CUDA_KERNELS)\n",
        }
        on_cuda = _cuda_command(compiler, cuda)

        flags = [*BUILD["kernel_flags"].split(";"), "-w"]
        self.compiles = {"cuda.o": on_cuda} if on_cuda else {}
        for isa, own in reversed(BUILD["isa_flags"].items()):
            extra = [f"-DMYOPS_ISA={isa}", *filter(None, own.split(";"))]
            self.compiles[f"{isa}.o"] = [*compiler, *_COMMON, *_HOST, *flags, *extra, "cpu.cpp"]
        defined = ["-DMYOPS_WITH_CUDA"] if on_cuda else []
        self.compiles["definitions.o"] = [*compiler, *_COMMON, *_HOST, *defined, "definitions.cpp"]
        runtime = ["-Xlinker", "-rpath", "-Xlinker", str(LIBRARY.parent), "-Wl,-z,nodelete"]
        self.link = [*compiler, "-shared", *self.compiles, str(LIBRARY), *runtime]

    def key(self) -> str:
        tools = [Path(command[0]).stat() for command in self.compiles.values()]
        facts = (
            self.sources,
            self.compiles,
            self.link,
            BUILD,
            [(t.st_size, t.st_mtime) for t in tools],
        )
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
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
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
        cuda: bool | None,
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
        folder = _cache() / commands.key()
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
