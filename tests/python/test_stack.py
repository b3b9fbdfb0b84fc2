"""myops::_stack, which runs layers block by block, against nested autograd and its composition."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import myops
from equations import nested, tanh_network

ACTIVATIONS = [
    lambda h, p: torch.tanh(h),
    lambda h, p: F.silu(h) * p,
    lambda h, p: torch.sin(p * h),
    lambda h, p: myops.gaussian(h, 0.1, 1 + p * p),
    lambda h, p: h,
]
WANTED = [
    [(), (0,), (1,), (1, 1)],
    [{(0, 0): 1, (1, 1): -2.5}],
    [(0, 1, 1), ()],
    [{(0,): 1, (1, 1, 1, 1): 0.5}],
]


class RandomStack(nn.Module):
    def __init__(self, draw):
        super().__init__()
        widths = [2]
        for _ in range(draw.randint(1, 5)):
            widths.append(draw.choice([1, 3, 7, 17, 33, 50, widths[-1], widths[-1]]))
        self.layers = nn.ModuleList(
            nn.Linear(*pair, bias=draw.random() < 0.8) for pair in itertools.pairwise(widths)
        )
        self.scales = nn.ParameterList(
            torch.rand(draw.choice([(), (1,), (width,)])) + 0.5 for width in widths[1:]
        )
        self.last = nn.Linear(widths[-1], draw.randint(2, 3))
        self.activations = draw.choices(ACTIVATIONS, k=len(self.layers))
        for parameter in [*self.layers.parameters(), *self.scales]:
            parameter.requires_grad_(draw.random() < 0.8)

    def forward(self, h):
        for layer, scale, activation in zip(self.layers, self.scales, self.activations):  # noqa: B905
            found = activation(layer(h), scale)
            h = h + found if found.shape == h.shape else found
        return self.last(h)


class Unfused(TorchDispatchMode):
    """Under any mode, a stack runs as its steps."""

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        return op(*args, **kwargs or {})


def results_and_gradients(differentiate, model, x, wanted, **options):
    results = differentiate(model, x, *wanted)
    leaves = [leaf for leaf in (x, *model.parameters()) if leaf.requires_grad]
    loss = sum((y + y.detach().cos()).square().mean() for y in results)
    return [*results, *torch.autograd.grad(loss, leaves, materialize_grads=True, **options)]


def stacks_behind(tensor):
    seen, unvisited = set(), [tensor.grad_fn]
    while unvisited:
        if (node := unvisited.pop()) is not None and node not in seen:
            seen.add(node)
            unvisited += [earlier for earlier, _ in node.next_functions]
    return sum(node.name() == "StackBackward" for node in seen)


def assert_agree(ours, exact, tolerance=1e-10):
    for one, other in zip(ours, exact, strict=True):
        scale = 1 + other.abs().max().item()
        torch.testing.assert_close(one.to(other), other, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("seed", range(16))
def test_random_stacks(seed, device):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    model, wanted = RandomStack(draw).to(device, torch.float64), draw.choice(WANTED)
    shape = draw.choice([(1,), (11,), (97,), (3, 5), (613 if device == "cpu" else 13,)])
    x = torch.randn(*shape, 2, dtype=torch.float64, device=device, requires_grad=seed % 2 == 0)
    ours = results_and_gradients(myops.derivatives, model, x, wanted)
    assert stacks_behind(ours[0]) > 0 or device == "cuda"
    with Unfused():
        unfused = results_and_gradients(myops.derivatives, model, x, wanted)
    assert stacks_behind(unfused[0]) == 0
    assert_agree(ours, unfused)
    assert_agree(ours, results_and_gradients(nested, model, x, wanted))


@pytest.mark.parametrize("width", [5, 20, 50, 64, 70])
def test_each_instruction_set_in_float32(width, backend):
    model, x = tanh_network(2, width, width, 3).to(backend), torch.randn(131, 2, device=backend)
    ours = results_and_gradients(myops.derivatives, model, x, WANTED[0])
    assert_agree(ours, results_and_gradients(nested, model.double(), x.double(), WANTED[0]), 2e-6)


def test_large_rows_are_computed_again_and_not_kept():
    model, x = tanh_network(2, 40, 40, 1).double(), torch.randn(15000, 2, dtype=torch.float64)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        ours = results_and_gradients(myops.derivatives, model, x, WANTED[0])
    assert max(sizes) <= 40 * len(x)  # As f itself saves.
    assert_agree(ours, results_and_gradients(nested, model, x, WANTED[0]))


def test_the_threads_change_no_bit():
    model, x = tanh_network(2, 33, 33, 1), torch.randn(3001, 2, requires_grad=True)
    found = []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        found.append(results_and_gradients(myops.derivatives, model, x, WANTED[0]))
    for other in found[1:]:
        assert all(map(torch.equal, found[0], other))


def test_gradients_can_be_differentiated():
    model, x = tanh_network(2, 5, 5, 1).double(), torch.randn(9, 2, dtype=torch.float64)
    found = []
    for differentiate in (myops.derivatives, nested):
        first = results_and_gradients(differentiate, model, x, WANTED[0], create_graph=True)
        total = sum(each.square().sum() for each in first)
        found.append(torch.autograd.grad(total, list(model.parameters())))
    assert_agree(*found)


def test_a_point_that_is_not_finite_spoils_only_itself():
    model, x = tanh_network(2, 7, 7, 1), torch.randn(30, 2)
    (expected,) = myops.derivatives(model, x, (0, 1))
    x[11, 0] = torch.nan
    (found,) = myops.derivatives(model, x, (0, 1))
    assert found[11].isnan().all()
    assert torch.equal(found[x[:, 0].isfinite()], expected[x[:, 0].isfinite()])


def test_a_weight_that_is_written_before_backward_is_noticed():
    model = tanh_network(2, 4, 1)
    (found,) = myops.derivatives(model, torch.randn(5, 2), (0, 0))
    with torch.no_grad():
        model[0].weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        found.sum().backward()


def test_an_argument_that_no_step_reads():
    arguments = [torch.ones(1, 3, 4), torch.ones(5, 4), torch.ones(5, requires_grad=True)]
    found = torch.ops.myops._stack([""], [2, 0, 1], [], arguments, [0.0] * 3)
    assert found.eq(4).all()
    assert not found.requires_grad


@pytest.mark.parametrize("program", [[], [2, 0], [2, 0, 2], [2, 0, 1, 7], [1, 0], [2, -1, 1]])
def test_a_malformed_call_is_refused(program):
    arguments = [torch.ones(2, 3, 4), torch.ones(5, 4)]
    with pytest.raises(RuntimeError, match="myops::_stack"):
        torch.ops.myops._stack([""], program, [1, 0, 1, 0], arguments, [0.0, 0.0])
