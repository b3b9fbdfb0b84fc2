"""What myops.convert must leave alone."""

import logging
import random
from collections import deque

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import myops
from fusing import Siren, learned, module_of, swish

CALLS = []
COUNT = 0


def count_globally(_, x):
    global COUNT
    COUNT += 1
    return x * x.sigmoid()


def remember(self, x):
    self.last = x
    return x * x.sigmoid()


def clamp_data(self, x):
    self.a.data = self.a.data.clamp(0, 1)
    return swish(x * self.a)


class Impatient(Siren):
    def forward(self, x):
        return super(self.__class__, self).forward(x) * x


LEFT = {
    "assigns to a tensor's data": lambda: module_of(clamp_data, a=learned()),
    "numpy.random": lambda: module_of(lambda _, x: swish(x) if np.random.rand() < 2 else x),
    "deque.append": lambda: module_of(lambda s, x: s.seen.append(x) or swish(x), seen=deque()),
    "an object's class": Impatient,
    "object's class": lambda: module_of(lambda s, x: swish(x) * (type(s.a) is int), a=1),
    "its input's size": lambda: module_of(lambda s, x: swish(x) * s.a.get(x.size(0), 1), a={64: 2}),
    "one pass": nn.ReLU,
    "already one pass": lambda: nn.SiLU(inplace=True),
    "reduction": lambda: module_of(lambda _, x: swish(x) / x.norm()),
    "is random": lambda: module_of(lambda _, x: F.dropout(swish(x))),
    "may be random": lambda: module_of(lambda _, x: swish(x) if random.random() < 2 else x),
    "cannot depend on a value": lambda: module_of(lambda s, x: swish(x) if s.a else x, a=learned()),
    "its attribute last": lambda: module_of(remember),
    "changes COUNT": lambda: module_of(count_globally),
    "changes a global": lambda: module_of(lambda _, x: CALLS.append(1) or swish(x)),
    "list or a dict": lambda: module_of(lambda s, x: s.seen.append(1) or swish(x), seen=[]),
    "print": lambda: module_of(lambda _, x: print("called") or swish(x)),
    "logging": lambda: module_of(lambda _, x: logging.debug("called") or swish(x)),
    "writes to a parameter": lambda: module_of(
        lambda s, x: swish(x) * s.n.add_(1), n=torch.ones(1)
    ),
    "size": lambda: module_of(lambda _, x: swish(x) * (2 if x.shape[0] > 100 else 1)),
    "input's size": lambda: module_of(lambda _, x: swish(x) / x.size(-1)),
    "float64": lambda: module_of(lambda _, x: swish(x.double()).float()),
}


@pytest.mark.parametrize("reason", LEFT)
def test_what_is_no_formula_is_left_and_its_effects_do_not_happen(reason, capsys, caplog):
    module = LEFT[reason]()
    kind, before, state = type(module), repr(vars(module)), torch.get_rng_state()
    myops.convert(module, verbose=True)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("myops.convert left the model")
    assert reason in line
    assert "replaced nothing" in caplog.messages[-1]
    assert (type(module), repr(vars(module)), CALLS, COUNT) == (kind, before, [], 0)
    assert torch.equal(state, torch.get_rng_state())
