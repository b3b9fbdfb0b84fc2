"""Builds C++ programs against an installed myops, and reads the code samples of the docs."""

import re
import subprocess
from pathlib import Path

from myops._library import LIBRARY

ROOT = Path(__file__).parents[2]
FIND_MYOPS = f"-Dmyops_DIR={LIBRARY.parent / 'cmake' / 'myops'}"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def write_project(page, folder):
    """Each of a page's C++ and CMake samples names its file on its first line."""
    folder.mkdir(exist_ok=True)
    for text in samples(page, "cpp") + samples(page, "cmake"):
        (folder / text.split()[1]).write_text(text)
    return folder


def build_project(source, build, *definitions):
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", *definitions)
    run("cmake", "--build", build, "--parallel", 2)
    return build


def build_formulas(folder, library, *headers, more=""):
    """Builds a user's library with myops_add_activations, and returns its path."""
    listed = " ".join(f'"{header}"' for header in headers)
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(app LANGUAGES CXX)\n"
        f"find_package(myops REQUIRED)\nmyops_add_activations({library} FORMULAS {listed})\n{more}"
    )
    return build_project(folder, folder / "b", FIND_MYOPS) / f"lib{library}.so"
