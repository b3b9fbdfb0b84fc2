"""The public interface as lines of text. Run this to add what is new to the snapshot."""

import inspect
import re
from pathlib import Path

import torch

import myops
from myops._library import PACKAGE

STORED = Path(__file__).parents[1] / "stored"
SNAPSHOT = STORED / "interface.txt"
# The other headers are the engine's own.
PUBLIC_HEADERS = (
    *("myops.h", "api/*.h", "operators/*.h", "runtime/capability.h", "runtime/writes.h"),
    *("activations/*.h", "formula/formula.h", "formula/custom_gradient.h"),
)


def describe(name, function):
    """One line for each argument, so that adding one at the end changes no other line."""
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
        yield f"{name} {place} {parameter.replace(annotation=parameter.empty)}"


def interface():
    lines = {str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("myops::")}
    for module in (myops, myops.nn):
        for name in module.__all__:
            if callable(member := getattr(module, name)):
                lines.update(describe(f"{module.__name__}.{name}", member))
    lines.update(
        f"#include <{header.relative_to(PACKAGE / 'include')}>"
        for pattern in PUBLIC_HEADERS
        for header in (PACKAGE / "include/myops").glob(pattern)
    )
    for header in (PACKAGE / "include/myops/operators").glob("*.h"):
        declared = r"^inline (at::Tensor .*\)) \{$|^  (\w+Options\((?!const Other).*?\)) "
        lines.update(
            "C++ " + "".join(found) for found in re.findall(declared, header.read_text(), re.M)
        )
    return lines


if __name__ == "__main__":
    known = set(SNAPSHOT.read_text().splitlines()) if SNAPSHOT.exists() else set()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(known | interface())))
