"""DDP, FSDP2 and DTensor, on two and on four processes over gloo on loopback."""

import copy
import math

import pytest
import torch
import torch.distributed as dist

import myops
from checks import assert_near, tensors_of
from derivatives import defined
from fusing import fused_nodes
from row_table import FEW_ROWS, listed
from table import BY_NAME, TABLE, Everything
from test_laplacian import nested


def check_data_parallel(mesh):
    from torch.distributed.fsdp import fully_shard

    x = torch.randn(2, 5, 6)
    model = torch.nn.Sequential(myops.nn.Gaussian(learnable=True), Everything())
    first = torch.exp(-(((x.flatten(0, 1) - model[0].mean) / model[0].sigma) ** 2) / 2)
    expected = torch.autograd.grad(model[1].reference(first).sum() / 2, list(model.parameters()))
    for wrap in (torch.nn.parallel.DistributedDataParallel, lambda m: fully_shard(m, mesh=mesh)):
        wrapped = wrap(copy.deepcopy(model))
        wrapped(x[dist.get_rank()]).sum().backward()
        for parameter, reference in zip(wrapped.parameters(), expected, strict=True):
            sharded = hasattr(parameter.grad, "full_tensor")
            assert_near(parameter.grad.full_tensor() if sharded else parameter.grad, reference)


class Stack(torch.nn.Sequential):
    def forward(self, x):  # Under DDP, Dynamo does not look into torch's own.
        return self[1](self[0](x))


def check_fused_models(mesh):
    from torch.distributed.fsdp import fully_shard

    def with_ddp(model):  # Buckets smaller than a layer make Dynamo cut the graph.
        return torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)

    def sharded(model):
        for layer in model:
            fully_shard(layer, mesh=mesh)
        return fully_shard(model, mesh=mesh)

    def layer():  # The next one saves its result, after FSDP has freed its parameters.
        parts = torch.nn.Linear(600, 600), torch.nn.Softsign(), torch.nn.LayerNorm(600)
        return torch.nn.Sequential(*parts)

    model, x = Stack(layer(), layer()).double(), torch.randn(2, 5, 600).double()
    expected = torch.autograd.grad(model(x).sin().sum() / 2, list(model.parameters()))
    for wrap in (
        lambda m: torch.compile(with_ddp(m), backend="myops"),
        lambda m: with_ddp(myops.convert(m)),
        lambda m: myops.convert(with_ddp(m)),
        lambda m: sharded(myops.convert(m)),
    ):
        wrapped = wrap(copy.deepcopy(model))
        result = wrapped(x[dist.get_rank()])
        assert fused_nodes(result) >= 2
        result.sin().sum().backward()
        for parameter, reference in zip(wrapped.parameters(), expected, strict=True):
            is_sharded = hasattr(parameter.grad, "full_tensor")
            assert_near(parameter.grad.full_tensor() if is_sharded else parameter.grad, reference)


def check_laplacian_under_ddp(_mesh):
    x = torch.randn(2, 5, 3)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    loss = sum(part.square().sum() for part in nested(model, x.flatten(0, 1).requires_grad_()))
    expected = torch.autograd.grad(loss / 2, list(model.parameters()))
    for finds in (False, True):
        twin = copy.deepcopy(model)
        wrapped = torch.nn.parallel.DistributedDataParallel(twin, find_unused_parameters=finds)
        for _ in range(2):
            twin.zero_grad()
            parts = myops.laplacian(wrapped, x[dist.get_rank()])
            sum(part.square().sum() for part in parts).backward()
        for parameter, reference in zip(twin.parameters(), expected, strict=True):
            assert_near(parameter.grad, reference)


def check_dtensor(mesh):
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

    for op in TABLE:
        for placement, parameter_shape in ((Shard(0), [3]), (Shard(1), [3]), (Shard(1), None)):
            whole = op.sample([5, 3], torch.float64, "cpu", parameter_shape, grad=True)
            parts = [
                distribute_tensor(
                    a.detach(), mesh, [placement if a.dim() == 2 else Replicate()]
                ).requires_grad_()
                if torch.is_tensor(a)
                else a
                for a in whole
            ]
            result, expected = op.function(*parts), op.reference(*whole)
            assert result.placements == (placement,)
            assert_near(result.full_tensor(), expected)
            wanted = torch.autograd.grad(expected.sum(), tensors_of(whole))
            for create_graph in (False, True):
                gradients = torch.autograd.grad(
                    result.sum(), tensors_of(parts), retain_graph=True, create_graph=create_graph
                )
                for actual, reference in zip(gradients, wanted, strict=True):
                    assert_near(actual.full_tensor(), reference)
            written = parts[0].detach().clone()
            with torch.no_grad():
                op.function(written, *parts[1:], out=written)
            assert_near(written.full_tensor(), expected)

    halves = DTensor.from_local(torch.full([3], 0.5), mesh, [Partial()])
    assert_near(myops.tanh(halves).full_tensor(), torch.ones(3).tanh())
    with pytest.raises(RuntimeError, match=r"mixed torch\.Tensor and DTensor"):
        myops.gaussian(halves, torch.ones(3))

    x = distribute_tensor(torch.randn(4, 3), mesh, [Shard(0)]).requires_grad_()
    mean = distribute_tensor(torch.randn(3), mesh, [Replicate()]).requires_grad_()
    compiled = torch.compile(lambda *a: myops.gaussian(*a), backend="aot_eager", fullgraph=True)
    compiled(x, mean).sum().backward()
    z = (x - mean).full_tensor()
    assert_near(mean.grad.full_tensor(), (z * torch.exp(-z * z / 2)).sum(0))


def check_sharded_rows(mesh):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    for formula in FEW_ROWS:
        whole = formula.sample([3, 2, 4, 5], torch.float64)
        leaves = [a.requires_grad_() for a in tensors_of(whole)]
        expected = listed(formula.reference(*whole))[-1]
        wanted = torch.autograd.grad(expected.sin().sum(), leaves)
        for dim in (0, 2, 3):
            parts = [
                distribute_tensor(
                    a.detach(), mesh, [Shard(dim) if a.dim() == 4 else Replicate()]
                ).requires_grad_()
                if torch.is_tensor(a)
                else a
                for a in whole
            ]
            *others, result = listed(formula.function(*parts))
            assert dim > 0 or result.placements == (Shard(0),)
            assert_near(result.full_tensor(), expected)
            gradients = torch.autograd.grad(result.sin().sum(), tensors_of(parts))
            for actual, reference in zip(gradients, wanted, strict=True):
                assert_near(actual.full_tensor(), reference)
            if not others:
                written = parts[0].detach().clone()
                with torch.no_grad():
                    formula.function(written, *parts[1:], out=written)
                assert written.placements == (Shard(dim),)
                assert_near(written.full_tensor(), expected)


def check_against_built_ins(mesh):
    """Equal values, placements and strides, and no more collectives."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.debug import CommDebugMode

    def spread(shape, *placements):
        return distribute_tensor(torch.randn(shape), mesh, placements)

    def partial(reduction, other):
        return DTensor.from_local(
            torch.randn(4, 6) + mesh.get_local_rank(0), mesh, [Partial(reduction), other]
        )

    tensors = [
        spread([4, 3], Shard(1), Replicate()).T,
        spread([5, 3], Shard(0), Shard(1)),
        spread([1, 3], Shard(0), Shard(1)),  # Two ranks hold nothing.
        partial("sum", Shard(1)),
        partial("max", Shard(0)),
    ]
    tensors.append(spread([4, 4, 8], Shard(0), Shard(0)).view(-1, 8))
    if torch.__version__ >= "2.14":  # Older releases refuse these views.
        tensors.append(spread([2, 4, 8], Shard(1), Shard(1)).view(-1, 8))
        tensors.append(spread([4, 4, 8], Shard(0), Shard(1)).view(-1, 8))
    angle = defined(lambda a, b: torch.atan2(a, b))
    for x in tensors:
        row = spread([x.size(1)], Replicate(), Replicate())
        column = spread([x.size(0), 1], Replicate(), Replicate())
        other = spread(x.shape, Replicate(), Shard(1))
        for ours, built_in, arguments in [
            (myops.tanh, torch.tanh, [x]),
            (myops.add, torch.add, [x, x]),
            *((angle, torch.atan2, [x, y]) for y in (x, row, column, other)),
        ]:
            results, collectives = [], []
            for function in (ours, built_in):
                with CommDebugMode() as mode:
                    results.append(function(*arguments))
                collectives.append(mode.get_total_counts())
            actual, expected = results
            assert (actual.placements, actual.stride()) == (expected.placements, expected.stride())
            assert collectives[0] <= collectives[1]
            torch.testing.assert_close(actual.full_tensor(), expected.full_tensor())

        leaves = [tensor.detach().requires_grad_() for tensor in (x, row, column)]
        whole = [leaf.detach().full_tensor().requires_grad_() for leaf in leaves]
        if not any(placement.is_partial() for placement in x.placements):
            actual = torch.autograd.grad(myops.dyt(*leaves).sum(), leaves)
            expected = torch.autograd.grad(BY_NAME["dyt"].reference(*whole, 0).sum(), whole)
            for gradient, reference in zip(actual, expected, strict=True):
                assert_near(gradient.full_tensor(), reference)


def worker(rank, rendezvous, shape, checks):
    from torch.distributed.device_mesh import init_device_mesh

    torch.manual_seed(0)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=math.prod(shape))
    mesh = init_device_mesh("cpu", shape)
    for check in checks:
        check(mesh)
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("shape", "checks"),
    [
        (
            (2,),
            [
                check_data_parallel,
                check_fused_models,
                check_laplacian_under_ddp,
                check_dtensor,
                check_sharded_rows,
            ],
        ),
        ((2, 2), [check_against_built_ins]),
    ],
    ids=["two", "four"],
)
def test_processes(tmp_path, monkeypatch, shape, checks):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    arguments = (tmp_path / "rendezvous").as_uri(), shape, checks
    torch.multiprocessing.spawn(worker, arguments, nprocs=math.prod(shape))
