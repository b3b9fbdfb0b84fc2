"""Loads the libmyops.so that was built for the torch in use."""

import ctypes
import importlib.metadata
import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import torch

PACKAGE = Path(__file__).resolve().parent


def rebuild_command() -> str:
    """The command that builds myops from source, with the installer that has put it here."""
    source, installer = "<the folder or git URL of myops>", "pip"
    for distribution in importlib.metadata.distributions(name="myops"):
        installer = (distribution.read_text("INSTALLER") or installer).strip()
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "vcs_info" in origin:
            source = shlex.quote(f"git+{origin['url']}@{origin['vcs_info']['commit_id']}")
        elif "dir_info" in origin:
            editable = "--editable " if origin["dir_info"].get("editable") else ""
            source = editable + shlex.quote(origin["url"])
    python = shlex.quote(sys.executable)
    if installer != "uv":
        return f"{python} -m pip install --force-reinstall --no-deps --no-cache-dir {source}"
    install = f"uv pip install --python {python}"  # Its isolation would hide the installed torch.
    return (
        f"{install} 'setuptools>=77' cmake ninja pybind11\n    "
        f"{install} --reinstall --no-deps --no-cache --no-build-isolation {source}"
    )


def _refuse(reason: str, remedy: str = "Build it") -> ImportError:
    return ImportError(f"{reason} {remedy} for this torch with:\n    {rebuild_command()}")


def _find_part() -> tuple[Path, dict[str, Any]]:
    """torch's C++ interface changes with each release, so a wheel may have a folder for each."""
    release = torch.__version__.partition("+")[0]
    numbers = ".".join(re.findall(r"\d+", release)[:3])
    built = []
    for path in [*PACKAGE.glob("_build.json"), *sorted(PACKAGE.glob("torch-*/_build.json"))]:
        facts = json.loads(path.read_text())
        # A build from source may be for a nightly. A wheel's parts are for releases alone.
        if facts["torch"] == (numbers if path.parent == PACKAGE else release):
            return path.parent, facts
        built.append(facts["torch"])
    if not built:
        raise _refuse(f"myops has not been built in {PACKAGE}.")
    raise _refuse(
        f"myops was built for torch {', '.join(built)}, but torch {torch.__version__} is in use.",
        f"Install torch=={built[-1]}, or build myops",
    )


def _load() -> None:
    if hasattr(torch.ops.myops, "gaussian"):  # A second copy would abort the process.
        try:
            ctypes.CDLL(str(LIBRARY), os.RTLD_NOLOAD)
        except OSError:
            raise ImportError(
                f"another copy of libmyops.so is loaded. Use only {LIBRARY}"
            ) from None
    try:
        torch.ops.load_library(str(LIBRARY))
    except OSError as error:
        raise _refuse(
            f"myops does not load beside this build of torch: {error.__cause__ or error}."
        ) from error
    if _PART != PACKAGE:
        sys.modules["myops"].__path__.append(str(_PART))  # For myops._C.


_PART, BUILD = _find_part()
LIBRARY = _PART / "lib" / "libmyops.so"
_load()
