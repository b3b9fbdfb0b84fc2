"""Prints how myops was built, or one of its paths."""

import argparse
import platform

import torch

from myops import _C
from myops._library import BUILD, LIBRARY


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m myops", description=__doc__)
    paths = parser.add_mutually_exclusive_group()
    paths.add_argument("--cmake-dir", action="store_true", help="print the folder for -Dmyops_DIR")
    paths.add_argument("--library", action="store_true", help="print the path of libmyops.so")
    arguments = parser.parse_args()
    if arguments.cmake_dir:
        print(LIBRARY.parent / "cmake" / "myops")
    elif arguments.library:
        print(LIBRARY)
    else:
        try:
            capability = _C.cpu_capability()
        except ValueError as error:
            raise SystemExit(str(error)) from None
        cuda = f"built in (nvcc {BUILD['cuda']})" if BUILD["cuda"] else "not built in"
        print(f"myops: {BUILD['version']}")
        print(f"torch: {torch.__version__}")
        print(f"Python: {platform.python_version()}")
        print(f"CPU instruction set: {capability}")
        print(f"CUDA: {cuda}. Other kernels are compiled at first use")


if __name__ == "__main__":
    main()
