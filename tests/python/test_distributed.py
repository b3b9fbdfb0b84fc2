"""DDP, FSDP2 and DTensor, on two processes over gloo on loopback."""

import copy

import pytest
import torch
import torch.distributed as dist

import myops
from checks import assert_near, tensors_of
from table import TABLE, Everything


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


def worker(rank, rendezvous):
    from torch.distributed.device_mesh import init_device_mesh

    torch.manual_seed(0)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    check_data_parallel(mesh)
    check_dtensor(mesh)
    dist.barrier()
    dist.destroy_process_group()


def test_two_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(worker, ((tmp_path / "rendezvous").as_uri(),), nprocs=2)
