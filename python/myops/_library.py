"""Loads libmyops.so, once it is known to fit the installed torch."""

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
LIBRARY = PACKAGE / "lib" / "libmyops.so"


def rebuild_command() -> str:
    """The pip command that builds myops again from where it was installed."""
    source = "<the folder or git URL of myops>"
    for distribution in importlib.metadata.distributions(name="myops"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "vcs_info" in origin:
            source = shlex.quote(f"git+{origin['url']}@{origin['vcs_info']['commit_id']}")
        elif "dir_info" in origin:
            editable = "--editable " if origin["dir_info"].get("editable") else ""
            source = editable + shlex.quote(origin["url"])
    pip = f"{shlex.quote(sys.executable)} -m pip"
    return f"{pip} install --force-reinstall --no-deps --no-cache-dir {source}"


def _refuse(reason: str) -> ImportError:
    return ImportError(f"{reason} Build it again for this torch with:\n    {rebuild_command()}")


def _load() -> dict[str, Any]:
    if not LIBRARY.exists():
        raise _refuse(f"myops has not been built: there is no {LIBRARY}.")
    build: dict[str, Any] = json.loads((PACKAGE / "_build.json").read_text())
    # torch's C++ interface changes with each release.
    if ".".join(re.findall(r"\d+", torch.__version__)[:3]) != build["torch"]:
        raise _refuse(
            f"myops was built for torch {build['torch']}, but torch {torch.__version__} is in use."
        )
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
        raise _refuse(f"myops was built for another build of torch {build['torch']}.") from error
    return build


BUILD = _load()
