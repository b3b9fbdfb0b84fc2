"""What myops.convert must leave to the module's own forward."""

import copy
import logging
import random
from collections import deque

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import myops
from fusing import fused_nodes, learned, module_of, swish


def remember(self, x):
    self.last = x
    return swish(x)


def counting(self, x):
    self.calls += 1
    return swish(x) * self.calls


def clamp_data(self, x):
    self.a.data = self.a.data.clamp(0, 1)
    return swish(x * self.a)


def tagging(_, x):
    result = swish(x)
    result.tag = 2
    return result


LEFT = {
    "branch_on_a_value": lambda: module_of(lambda s, x: swish(x) if s.a else x, a=learned()),
    "print": lambda: module_of(lambda _, x: print("called") or swish(x)),
    "logging": lambda: module_of(lambda _, x: logging.debug("called") or swish(x)),
    "more_memory": lambda: module_of(lambda _, x: (x + 1).relu()),
    "write_to_the_input": lambda: module_of(lambda _, x: x.mul_(x.sigmoid())),
}
# Dynamo replays these effects and guards on these facts, so they may be fused or left.
EITHER = {
    "one_pass": lambda: module_of(lambda _, x: F.gelu(x)),
    "dropout": lambda: module_of(lambda _, x: F.dropout(swish(x))),
    "reduction": lambda: module_of(lambda _, x: swish(x) / x.norm()),
    "data": lambda: module_of(clamp_data, a=learned()),
    "numpy": lambda: module_of(lambda _, x: swish(x) * np.random.rand()),
    "random": lambda: module_of(lambda _, x: swish(x) * random.random()),
    "deque": lambda: module_of(lambda s, x: s.seen.append(x) or swish(x), seen=deque()),
    "list": lambda: module_of(lambda s, x: s.seen.append(1) or swish(x), seen=[]),
    "attribute": lambda: module_of(remember),
    "counter": lambda: module_of(counting, calls=0),
    "tag": lambda: module_of(tagging),
    "buffer": lambda: module_of(lambda s, x: swish(x) * s.n.add_(1), n=torch.ones(1)),
    "size": lambda: module_of(lambda _, x: swish(x) * (2 if x.shape[0] > 4 else 1) / x.size(0)),
    "class": lambda: module_of(lambda s, x: swish(x) * (type(s.a) is int), a=1),
    "float64": lambda: module_of(lambda _, x: swish(x.double()).float()),
}


def history(module):
    """Its results on more calls than Dynamo would compile for, and its state afterwards."""
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    results = [module(torch.randn(2 + n % 4, 3, requires_grad=True) * 1) for n in range(10)]
    return results, [repr(vars(module)), *map(vars, results)]


@pytest.mark.parametrize("name", LEFT | EITHER)
def test_results_and_effects_are_the_originals(name, capsys):
    original = (LEFT | EITHER)[name]()
    module = myops.convert(copy.deepcopy(original), verbose=True)
    assert capsys.readouterr().out == "myops.convert replaced the model (Custom)\n"
    assert repr(vars(module)) == repr(vars(original))
    (actual, state), (expected, expected_state) = history(module), history(original)
    torch.testing.assert_close(actual, expected)
    assert state == expected_state
    if name in LEFT:
        assert fused_nodes(actual[0]) == 0
        assert capsys.readouterr().out.count("myops.convert left the model (Custom): ") == 1


@pytest.mark.parametrize(
    ("reason", "build"),
    [
        ("one pass", nn.ReLU),
        ("lazy", lambda: module_of(swish, weight=nn.UninitializedParameter())),
        ("too large", lambda: module_of(swish, weight=learned(2**18 + 1))),
        ("replaced", lambda: module_of(swish, **{"__dict__": vars(nn.Module()) | {"forward": 0}})),
    ],
)
def test_its_structure_may_rule_a_module_out(reason, build, capsys, caplog):
    kind = type(module := build())
    assert type(myops.convert(module, verbose=True)) is kind
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("myops.convert left the model")
    assert reason in line
    assert "replaced nothing" in caplog.messages[-1]


def test_an_error_of_the_forward_is_its_own():
    module = myops.convert(module_of(lambda s, x: swish(x) * s.a, a=learned(4)))
    with pytest.raises(RuntimeError, match="must match the size") as caught:
        module(torch.ones(3))
    assert type(caught.value) is RuntimeError
