"""A module after myops.with_derivatives, against a copy that has not been changed."""

import copy
import functools
import gc
import io
import pickle
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import myops
from checks import HAS_TORCHSCRIPT
from equations import EQUATIONS, SignedDistance, nested, tanh_network
from test_stack import assert_agree, stacks_behind


def grad(y, x):
    return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]


def pair_of(model, order=2):
    return myops.with_derivatives(copy.deepcopy(model.double()), order), model


def points(*shape, device="cpu"):
    return torch.randn(*shape, dtype=torch.float64, device=device, requires_grad=True)


def answers_from_rows(model, columns=2):
    x = points(5, columns)
    return stacks_behind(grad(model(x), x)) > 0


def compare(use, models, x):
    found = []
    for model in models:
        own = x.detach().requires_grad_()
        results = use(model, own)
        # The last bias is in no derivative. Rows give it zeros, and nested autograd gives it None.
        leaves = own, *model.parameters()
        found.append([*results, *(0 * p if p.grad is None else p.grad for p in leaves)])
    assert_agree(*found)


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("name", EQUATIONS)
def test_equations_within_and_beyond_the_order(name, order, device):
    outputs, wanted, residual = EQUATIONS[name]

    def train(model, x):
        found = nested(model, x, *wanted)
        residual(*found).square().mean().backward()
        return found

    models = pair_of(tanh_network(2, 6, 5, outputs).to(device), order)
    compare(train, models, points(7, 2, device=device))


def both_at_once(model, x):
    first = torch.autograd.grad(model(x).square().sum(), [x, model[0].weight], create_graph=True)
    sum(each.square().sum() for each in first).backward()
    return first


def in_the_parameters_twice(model, x):
    loss = grad(model(x), x).square().sum()
    first = torch.autograd.grad(loss, [model[0].weight, model[2].bias], create_graph=True)
    second = grad(first[0].square().sum(), x)
    second.sum().backward()
    return *first, second


def with_weights_that_depend_on_x(model, x):
    y = model(x) * x.sin()
    (first,) = torch.autograd.grad(y, x, y.cos(), create_graph=True)
    (second := grad(first * first, x)).sum().backward()
    return first, second


def behind_other_work(model, x):
    second = grad(grad(model((x * model[0].weight[0]).sin().flip(0)), x), x)
    second.square().sum().backward()
    return [second]


def twice_over(model, x):
    second = grad(grad(model(model(x)), x), x)
    second.square().sum().backward()
    return [second]


def after_a_write(model, x):
    y = model(x)
    y[:, 0] *= x[:, 1]
    first = grad(y, x)
    first += 1
    first.square().sum().backward()
    return y, first


def with_no_graph(model, x):
    return torch.autograd.grad(model(x).exp().sum(), x)


def only_some_inputs(model, x):
    y = model(x)
    (y.sum() + grad(y, x).square().sum()).backward(inputs=[x, model[2].weight])
    return []


def batched(model, x):
    weights = torch.arange(3.0 * x.numel(), dtype=x.dtype).view(3, *x.shape)
    return torch.autograd.grad(model(x), x, weights, is_grads_batched=True)


def backward_twice(model, x):
    y = model(x)
    y.sum().backward(retain_graph=True)
    (grad(y, x).square() + y).sum().backward()
    return []


def checkpointed(model, x):
    first = grad(checkpoint(model, x, use_reentrant=False), x)
    first.square().sum().backward()
    return [first]


def with_an_inner_tensor(model, x):
    inner = []
    model[1].register_forward_hook(lambda _module, _args, result: inner.append(result))
    y = model(x)
    (inner[0].square().sum() + grad(inner[0], x).sum() + grad(y, x).sum()).backward(
        retain_graph=True
    )
    return [grad(y, inner[0])]


USES = [
    *(both_at_once, in_the_parameters_twice, with_weights_that_depend_on_x, behind_other_work),
    *(twice_over, after_a_write, with_no_graph, only_some_inputs, batched, backward_twice),
    *(checkpointed, with_an_inner_tensor),
    lambda model, x: [torch.autograd.functional.hessian(lambda p: model(p).prod(), x)],
    lambda model, x: [torch.func.vmap(torch.func.hessian(model))(x)],
]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("use", USES)
def test_all_else_is_autograds_answer(use):
    compare(use, pair_of(tanh_network(2, 6, 5, 2)), points(4, 2))


@pytest.mark.parametrize("shape", [(3,), (1, 3), (2, 4, 3)])
def test_points_of_any_shape(shape):
    model = SignedDistance(24, 3, 1) if len(shape) == 2 else tanh_network(3, 4, 2)
    compare(lambda own, x: [grad(grad(own(x), x).square(), x)], pair_of(model), points(*shape))


def test_only_a_call_that_can_be_differentiated_computes_rows():
    model, _ = pair_of(tanh_network(2, 4, 1))
    assert answers_from_rows(model)
    assert stacks_behind(model(points(5, 2).detach())) == 0


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layers, self.function, self.calls = tanh_network(2, 4, 2), function, 0

    def forward(self, label="", x=None):
        self.calls += 1
        return self.function(self.layers(x), x)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda y, x: y - y.mean(0), "mixes the points"),
        (lambda y, x: y * x.max().item(), "out of PyTorch"),
        (lambda y, x: y.flip(0), "may mix"),
        (lambda y, x: y.sum(), "a row for each"),
        (lambda y, x: y.clone().as_subclass(torch.Tensor).T.T[:, None].cummax(0).values, "mixes"),
    ],
)
def test_what_is_refused_warns_once_and_runs_as_before(function, reason):
    models = pair_of(Calling(function))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            compare(lambda own, x: [grad(grad(own("", x=x), x).square(), x)], models, points(4, 2))
    assert [reason in str(each.message) for each in caught] == [True]
    assert models[0].calls == 2


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_ctx, x, is_view):
        return x.view_as(x) if is_view else x

    @staticmethod
    def backward(_ctx, gradient):
        return -gradient, None


def train_on_slopes(model, x):
    first = grad(model("", x=x), x)
    first.square().sum().backward()
    return [first]


@pytest.mark.parametrize("is_view", [False, True])
@pytest.mark.parametrize("after", [lambda y: y, torch.sin, lambda y: y[:, :1].sin()])
def test_a_function_that_returns_its_input_keeps_its_backward(is_view, after):
    models = pair_of(Calling(lambda y, x: after(Reversal.apply(y, is_view))))
    with pytest.warns(UserWarning, match="autograd.Function has no quick rule"):
        compare(train_on_slopes, models, x := points(4, 2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        f = functools.partial(models[1], "")
        assert_agree(myops.derivatives(f, x, (0,), (1,)), nested(f, x, (0,), (1,)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("register", ["register_full_backward_hook", "register_backward_hook"])
def test_a_backward_hook_is_called(register):
    models = pair_of(Calling(lambda y, x: y))
    for model in models:
        getattr(model.layers[1], register)(lambda _module, given, _: (2 * given[0],))
    compare(train_on_slopes, models, points(4, 2))


def test_a_derivative_that_is_infinite_and_unused_spoils_nothing():
    def use(model, x):
        grad(model("", x=x), x).square().sum().backward(inputs=list(model.parameters()))
        return []

    x = points(4, 2).abs().index_fill(0, torch.tensor(1), 0)
    with pytest.warns(UserWarning, match="not finite"):
        compare(use, pair_of(Calling(lambda y, x: y * x**1.5)), x)


class Labelled(torch.Tensor):
    """It is made as PINA's are."""

    def __new__(cls, x, labels):
        made = super().__new__(cls, x)
        made.labels = labels
        return made

    def clone(self):
        return Labelled(super().clone(), self.labels)

    def column(self, label):
        return Labelled(self[:, self.labels.index(label), None], label)


@pytest.mark.filterwarnings("error::UserWarning")
def test_points_with_labels():
    models = pair_of(Calling(lambda y, x: y * x.column("t").sin() + x.column("x").detach()))
    compare(lambda model, x: train_on_slopes(model, Labelled(x, "xt")), models, x := points(4, 2))
    assert stacks_behind(grad(models[0]("", x=Labelled(x, "xt")), x)) > 0
    f = functools.partial(models[1], "")
    found = myops.derivatives(f, Labelled(x, "xt"), (0, 1))
    assert_agree(found, nested(lambda own: f(Labelled(own, "xt")), x, (0, 1)))


def test_points_inside_a_tuple_are_not_looked_for():
    with pytest.warns(UserWarning, match="no argument of this call is itself a tensor"):
        myops.with_derivatives(nn.Identity())((points(4, 2),))


class Centred(nn.Module):
    def __init__(self, alias):
        super().__init__()
        self.layers, self.alias = tanh_network(2, 4, 1), alias
        self.register_buffer("centre", torch.zeros(2))

    def forward(self, x):
        x.requires_grad = True
        self.alias(self.centre).add_(0.25)
        return self.layers(x - self.centre)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("alias", [lambda b: b, lambda b: b.data])
def test_a_buffer_may_be_written_before_backward(alias):
    def use(model, x):
        (grad(model(x), x).square().sum() + model(x).sum()).backward()
        return []

    compare(use, pair_of(Centred(alias)), points(4, 2))


def test_a_write_to_x_reaches_the_caller():
    def use(model, x):
        y = model(z := x.clone())
        return y, z, grad(y, z)

    with pytest.warns(UserWarning, match="writes to x"):
        compare(use, pair_of(nn.Sequential(nn.SiLU(True), nn.Linear(2, 1))), points(4, 2))


def test_a_looked_up_derivative_has_no_gradient_in_a_hidden_layer():
    model, inner = pair_of(tanh_network(2, 4, 1))[0], []
    model[0].register_forward_hook(lambda _module, _args, result: inner.append(result))
    first = grad(model(x := points(4, 2)), x)
    with pytest.raises(RuntimeError, match="no gradient in a tensor inside"):
        grad(first, inner[0])


def test_batch_norm_updates_its_statistics_once():
    models = pair_of(nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh()))
    with pytest.warns(UserWarning, match="batch norm in training"):
        compare(lambda own, x: [grad(own(x), x), own[1].running_mean], models, points(6, 2))


def through_torch_save(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "change",
    [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), through_torch_save, myops.convert],
)
def test_it_lasts_until_revert(change):
    model, original = pair_of(nn.Sequential(nn.Linear(2, 4), nn.Softsign(), nn.Linear(4, 1)))
    changed = change(model)
    assert answers_from_rows(changed)
    assert list(changed.state_dict()) == list(original.state_dict())
    compare(lambda own, x: [grad(grad(own(x), x), x)], (changed, original), points(4, 2))
    assert type(myops.revert(changed)) is nn.Sequential


@pytest.mark.parametrize("way", ["compile", "export", "script"])
def test_compilers_see_the_module_as_it_was(way):
    model, original = pair_of(tanh_network(2, 4, 1))
    x = points(4, 2)
    if way == "script" and not HAS_TORCHSCRIPT:
        pytest.skip("this torch has no TorchScript")
    made = {
        "compile": lambda: torch.compile(model, backend="eager", fullgraph=True),
        "export": lambda: torch.export.export(model, (x,)).module(),
        "script": lambda: torch.jit.script(model),
    }[way]()
    assert_agree([grad(made(x), x)], [grad(original(x), x)])


def test_a_call_leaves_no_cycle():
    model, _ = pair_of(tanh_network(2, 4, 1))
    gc.disable()
    try:
        x = points(4, 2)
        grad(grad(model(x), x), x)
        watched = weakref.ref(x)
        del x
        assert watched() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("net", "order", "message"),
    [(torch.tanh, 2, "takes a torch.nn.Module"), *((nn.Tanh(), n, "1 to 8") for n in (0, 9, 1.5))],
)
def test_bad_arguments(net, order, message):
    with pytest.raises((TypeError, ValueError), match=message):
        myops.with_derivatives(net, order)


@pytest.mark.full
@pytest.mark.parametrize("name", ["Burgers", "Euler beam", "Kovasznay"])
def test_deepxde_trains_to_the_same_losses(name):
    deepxde_problems = pytest.importorskip("deepxde_problems", reason="this needs DeepXDE")
    losses = []
    with deepxde_problems.in_float64():
        for is_changed in (False, True):
            model = deepxde_problems.model_of(name, is_changed)
            assert answers_from_rows(model.net, model.data.geom.dim) == is_changed
            history, _ = model.train(iterations=60, display_every=20, verbose=0)
            losses.append(torch.tensor([[*step] for step in history.loss_train]))
    assert losses[0][-1].sum() < losses[0][0].sum()
    torch.testing.assert_close(losses[1], losses[0], rtol=1e-7, atol=1e-12)
