"""The rows of a stack of layers, forward and backward, as a share of the processor's peak."""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import myops
from equations import EQUATIONS, tanh_network
from myops._kit.build import find_compiler
from timing import OURS, Case

PEAK = "the products alone, at the peak"


def _multiply_and_add() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("peak.cpp"), f"{folder}/peak.so"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run([*find_compiler(), *flags, source, "-o", library], check=True)
        function = ctypes.CDLL(library).multiply_and_add
    function.argtypes = ctypes.c_int64, ctypes.c_float, ctypes.c_int
    return function


def _stack_of(*call: Any, compile: bool) -> tuple[Any, ...]:
    """The arguments of the one operator that myops.derivatives calls."""
    packet = torch.ops.myops._stack
    with mock.patch.object(packet, "default", mock.Mock(wraps=packet.default)) as operator:
        myops.derivatives(*call, compile=compile)
    operator.assert_called_once()
    return operator.call_args.args


def _step(arguments: tuple[Any, ...], gradient: Tensor, learned: list[Tensor]) -> None:
    torch.autograd.grad(torch.ops.myops._stack(*arguments), learned, gradient, retain_graph=True)


def cases(device: torch.device) -> Iterator[Case]:
    if device.type != "cpu":
        return
    at_peak = _multiply_and_add()
    laplacian = [(0,), (1,), (2,), {(0, 0): 1, (1, 1): 1, (2, 2): 1}]
    for name, wanted, inputs, width, points in [
        *((n, EQUATIONS[n][1], 2, 64, 2560) for n in ("Burgers", "Kuramoto-Sivashinsky")),
        ("a Laplacian in 3 inputs, width 128", laplacian, 3, 128, 4096),
    ]:
        network, x = tanh_network(inputs, *[width] * 4, 1), torch.rand(points, inputs)
        learned = list(network.parameters())
        ours, evaluated = (_stack_of(network, x, *wanted, compile=each) for each in (True, False))
        gradient = torch.randn_like(torch.ops.myops._stack(*ours))
        # A layer has one product forward, and two backward.
        count = 3 * gradient.numel() * sum(each.numel() for each in learned if each.dim() == 2)
        contenders = {
            OURS: functools.partial(_step, ours, gradient, learned),
            PEAK: functools.partial(at_peak, count, 0.5, torch.get_num_threads()),
            "our evaluator": functools.partial(_step, evaluated, gradient, learned),
        }
        yield Case(name, contenders)
