"""The operators that others have tuned too, and the inputs that are apt to be slow."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import formulas
import myops
from pointwise import contest, forward
from table import BY_NAME
from timing import OURS, Case, Work, one_thread


def onnx_runtime(name: str, x: Tensor) -> Work:
    """On one thread, with every optimisation, and with its input and output bound in advance."""
    import onnxruntime
    from onnx import TensorProto, helper

    steps = {
        "tanh": [("Tanh", ["x"], ["y"])],
        "gelu": [("Gelu", ["x"], ["y"])],
        "silu": [("Sigmoid", ["x"], ["s"]), ("Mul", ["x", "s"], ["y"])],  # It fuses these.
    }[name]
    ends = [[helper.make_tensor_value_info(end, TensorProto.FLOAT, x.shape)] for end in "xy"]
    graph = helper.make_graph([helper.make_node(*step) for step in steps], name, *ends)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding, y = session.io_binding(), torch.empty_like(x)
    binding.bind_input("x", "cpu", 0, TensorProto.FLOAT, x.shape, x.data_ptr())
    binding.bind_output("y", "cpu", 0, TensorProto.FLOAT, y.shape, y.data_ptr())
    return lambda: (session.run_with_iobinding(binding), x, y)


def tuned(_device: torch.device) -> Iterator[Case]:
    for power, target in ((16, 1.2), (20, 1)):
        x = torch.randn(2**power)
        for name, built_in in (("tanh", torch.tanh), ("gelu", F.gelu), ("silu", F.silu)):
            ours = getattr(myops, name)
            contenders = {
                OURS: forward(ours, [x]),
                "eager": forward(built_in, [x]),
                "ONNX Runtime": onnx_runtime(name, x),
                "ours with out=": forward(partial(ours, out=torch.empty_like(x)), [x]),
            }
            targets = {"eager": target, "ONNX Runtime": target}
            yield Case(f"{name}, 2^{power}", contenders, targets, setting=one_thread)


def awkward(device: torch.device) -> Iterator[Case]:
    eager = {
        "sine": lambda x, omega: torch.sin(omega * x),
        "snake": formulas.snake,
        "tanh": torch.tanh,
        "geglu": BY_NAME["geglu"].eager,
        "add": torch.add,
    }
    near_one = torch.rand(2**16, device=device) + 0.5
    huge, vast, tiny = 3e5 * near_one, 3e8 * near_one.double(), 1e-20 * near_one
    points = torch.randn(2**16, 8, device=device)
    corners = points.view(-1, 4, 4)[:, :2, :2]
    for name, what, arguments in [
        *((name, "angles near 3e5", (huge, 1.0)) for name in ("sine", "snake")),
        *((name, "angles near 3e8, float64", (vast, 1.0)) for name in ("sine", "snake")),
        ("tanh", "inputs near 1e-20", (tiny,)),
        ("sine", "inputs near 1e-20", (tiny, 1.0)),
        ("geglu", "inputs near 1e-20", (tiny, near_one)),
        (
            "add",
            "[N, 1, 3] with [2, 3]",
            (points[:, None, :3].contiguous(), points[:2, :3].clone()),
        ),
        ("tanh", "x[:, :2, :2]", (corners,)),
        ("add", "x[:, :2, :2]", (corners, corners)),
        ("add", "x[:, :3]", (points[:, :3], points.clone()[:, :3])),
    ]:
        contenders = contest(getattr(myops, name), eager[name], arguments, peers=["eager"])
        yield Case(f"{name}, {what}", contenders, {"eager": 1})
