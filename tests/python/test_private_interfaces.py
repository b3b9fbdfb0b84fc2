"""A private name that has moved in torch costs one feature and one warning, and nothing else."""

import sys

import pytest

from callers import run

# Forking after the imports spares each case several seconds.
SCRIPT = """
import functools, os, sys, traceback, warnings
import torch, torch.onnx, torch._inductor.compile_fx, torch._inductor.lowering
import torch.distributed.tensor
from torch.fx.experimental.proxy_tensor import make_fx

def check(path, feature):
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners[1:], torch)
    moved = getattr(owner, name)
    delattr(owner, name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        import myops
        myops.define("late", compile=False)(torch.sin)
    setattr(owner, name, moved)  # torch itself would know its new name.
    messages = [str(w.message) for w in caught if "myops" in str(w.message)]
    assert len(messages) == 1 and feature in messages[0], messages

    x = torch.ones(2)
    assert myops.gaussian(x, 1).tolist() == [1, 1]
    table = torch._inductor.decomposition.select_decomp_table()
    make_fx(lambda x: x.sin(), table)(x)
    try:
        make_fx(lambda x: myops.gaussian(x), table)(x)
    except RuntimeError as error:
        assert "could return the code of an earlier formula" in str(error)
        assert "cache keys" in feature
    else:
        assert "cache keys" not in feature

for path, feature in zip(sys.argv[1::2], sys.argv[2::2]):
    if os.fork() == 0:
        try:
            check(path, feature)
            print(path, flush=True)
        except BaseException:
            traceback.print_exc(file=sys.stdout)
            sys.stdout.flush()
        os._exit(0)
    os.wait()
"""

TENSOR = "torch.distributed.tensor"
NAMES = {
    "torch._decomp.meta_table": "ONNX",
    "torch._decomp.decomposition_table": "ONNX",
    "torch._inductor.lowering.make_fallback": "Inductor's calls",
    "torch._inductor.lowering.constrain_to_fake_tensors": "Inductor's calls",
    "torch._inductor.decomposition.decompositions": "Inductor's fusion",
    "torch._inductor.decomposition.fast_random_decomps": "Inductor's fusion",
    "torch._inductor.codecache.FxGraphHashDetails": "cache keys",
    f"{TENSOR}.DTensor._op_dispatcher": "DTensor",
    f"{TENSOR}.DTensor._op_dispatcher._custom_op_handlers": "DTensor",
    f"{TENSOR}.DTensor._op_dispatcher.sharding_propagator": "DTensor",
    f"{TENSOR}._dtensor_spec.DTensorSpec": "DTensor",
    f"{TENSOR}._dtensor_spec.TensorMeta": "DTensor",
    f"{TENSOR}._op_schema.OpSchema": "DTensor",
    f"{TENSOR}._redistribute.redistribute_local_tensor": "DTensor",
}


@pytest.mark.build
def test_each_name_removed_in_turn():
    arguments = [word for pair in NAMES.items() for word in pair]
    assert run(sys.executable, "-c", SCRIPT, *arguments) == "".join(f"{name}\n" for name in NAMES)


def test_a_failure_inside_an_import_of_torch_does_not_break_it():
    script = """
import torch, myops, torch._decomp
del torch._decomp.meta_table
import torch.onnx
"""
    run(sys.executable, "-c", script)
