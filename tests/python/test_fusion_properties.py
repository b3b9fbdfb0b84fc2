"""Seeded random programs, after myops.convert and under the backend, against eager PyTorch."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from fusing import WAYS, assert_same_outcome, fused_nodes, learned

WIDTH = 6
# Each makes a new tensor of `a` and `b`, or another name for one.
STEPS = [
    "{a} * {b}.sigmoid()",
    "F.silu({a}) * {b}",
    "{a} + 0.5 * {b}",
    "F.gelu({a})",
    "({a} / 2).tanh() * 2",
    "({a} * self.gain + {b}).sin()",
    "{a} * torch.rsqrt({a}.pow(2).mean(-1, keepdim=True) + 0.1) * self.gain",
    "F.layer_norm({a} + {b}, [6], self.gain, eps=0.1)",
    "({a} - {b}.mean(0)[None]).softmax(-1)",
    "torch.where({a} > {b}.detach() + 0.01, {a}, {b}.cos())",
    "F.dropout({a}, 0.3)",
    "self.linear({a})",
    "{a}.t()",
    "{a}[:]",
    "{a}.detach()",
]
WRITES = ["{a}.mul_(0.5)", "{a}.add_({b}.detach().sin())", "{a}[0].zero_()"]


def random_block(draw):
    """It starts with a formula of its own, so there is always something to fuse."""
    names, lines = ["x"], ["first = self.linear(x.sin() * x.sigmoid())"]
    for name in "abcdefg"[: draw.randint(3, 7)]:
        operands = {"a": draw.choice(names[-2:]), "b": draw.choice(names)}
        lines.append(f"{name} = {draw.choice(STEPS).format(**operands)}")
        names.append(name)
        if draw.random() < 0.2:
            lines.append(draw.choice(WRITES).format(a=draw.choice(names), b=draw.choice(names)))
    lines.append(f"return first + {names[-1]}, {draw.choice(names)}")
    source, scope = "def forward(self, x):\n    " + "\n    ".join(lines), {"torch": torch, "F": F}
    exec(source, scope)
    block = type("Block", (nn.Module,), {"forward": scope["forward"], "source": source})()
    block.gain, block.linear = learned(WIDTH), nn.Linear(WIDTH, WIDTH)
    return block


class Model(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.blocks = nn.ModuleList(random_block(draw) for _ in range(2))
        self.checkpoints = [draw.random() < 0.4 for _ in self.blocks]
        self.adds_in_place = draw.random() < 0.5

    def forward(self, x):
        for block, is_checkpointed in zip(self.blocks, self.checkpoints, strict=True):
            if is_checkpointed:  # A replay must not write to its input again.
                result, other = checkpoint(lambda x, f=block: f(x * 1), x, use_reentrant=False)
            else:
                result, other = block(x * 1)
            x = result.add_(x) if self.adds_in_place else result + x
        return x, other


def trainable_model(seed):
    """Eager refuses many programs that write in place. In a checkpoint it would not notice."""
    draw = random.Random(seed)
    while True:
        model = Model(draw).double()
        checkpoints, model.checkpoints = model.checkpoints, [False, False]
        try:
            assert_same_outcome(model, model, [torch.randn(WIDTH, WIDTH).double()])
        except RuntimeError:
            continue
        model.checkpoints = checkpoints
        return model


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(8, 80))]
)
def test_random_programs(seed, way):
    original, x = trainable_model(seed), torch.randn(WIDTH, WIDTH).double()
    print(*(block.source for block in original.blocks), original.checkpoints, sep="\n")
    ours = way(copy.deepcopy(original))
    assert_same_outcome(ours, original, [x], tolerance=1e-8)
    assert fused_nodes(ours(x.requires_grad_() * 1)[0]) >= 2
