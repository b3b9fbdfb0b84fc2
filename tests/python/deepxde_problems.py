"""Three problems for DeepXDE, in the sizes of its own examples. The benchmarks share them."""

import contextlib
import math
import os

import numpy
import torch

import myops

os.environ["DDE_BACKEND"] = "pytorch"
_device = torch.get_default_device()
import deepxde as dde  # noqa: E402

torch.set_default_device(None if _device.type == "cpu" else _device)  # DeepXDE has chosen a GPU.
slope, curvature = dde.grad.jacobian, dde.grad.hessian


def _on_boundary(_point, is_on_it):
    return is_on_it


def _burgers():
    def residual(x, u):
        return slope(u, x, j=1) + u * slope(u, x, j=0) - 0.01 / math.pi * curvature(u, x, i=0, j=0)

    domain = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 1))
    conditions = [
        dde.icbc.DirichletBC(domain, lambda x: 0, _on_boundary),
        dde.icbc.IC(domain, lambda x: -numpy.sin(math.pi * x[:, :1]), _on_boundary),
    ]
    return dde.data.TimePDE(domain, residual, conditions, 2540, 80, 160), [2, 20, 20, 20, 1], 2


def _euler_beam():
    """Clamped at 0 and free at 1, under an even load."""

    def at(end):
        return lambda x, is_on_it: is_on_it and math.isclose(x[0], end, abs_tol=1e-6)

    beam = dde.geometry.Interval(0, 1)
    conditions = [
        dde.icbc.DirichletBC(beam, lambda x: 0, at(0)),
        dde.icbc.NeumannBC(beam, lambda x: 0, at(0)),
        dde.icbc.OperatorBC(beam, lambda x, u, _: curvature(u, x), at(1)),
        dde.icbc.OperatorBC(beam, lambda x, u, _: slope(curvature(u, x), x), at(1)),
    ]
    data = dde.data.PDE(beam, lambda x, u: curvature(curvature(u, x), x) + 1, conditions, 10, 2)
    return data, [1, 20, 20, 20, 1], 4


def _kovasznay(viscosity=0.05):
    """Steady flow behind a grid. The outputs are the two velocities and the pressure."""
    rate = 0.5 / viscosity - math.hypot(0.5 / viscosity, 2 * math.pi)

    def residuals(x, flow):
        def momentum(i):
            carried = sum(flow[:, j : j + 1] * slope(flow, x, i, j) for j in range(2))
            diffused = sum(curvature(flow, x, component=i, i=j, j=j) for j in range(2))
            return carried + slope(flow, x, 2, i) - viscosity * diffused

        return [momentum(0), momentum(1), slope(flow, x, 0, 0) + slope(flow, x, 1, 1)]

    def exact(component):
        def of(x):
            decay, angle = numpy.exp(rate * x[:, :1]), 2 * math.pi * x[:, 1:]
            across = rate / (2 * math.pi) * decay * numpy.sin(angle)
            return (1 - decay * numpy.cos(angle), across, (1 - decay**2) / 2)[component]

        return of

    box = dde.geometry.Rectangle([-0.5, -0.5], [1, 1.5])
    conditions = [dde.icbc.DirichletBC(box, exact(i), _on_boundary, i) for i in range(3)]
    return dde.data.PDE(box, residuals, conditions, 2601, 400), [2, 50, 50, 50, 50, 3], 2


PROBLEMS = {"Kovasznay": _kovasznay, "Euler beam": _euler_beam, "Burgers": _burgers}


def model_of(name, with_derivatives, compile=None):
    dde.config.set_random_seed(0)
    data, sizes, order = PROBLEMS[name]()
    net = dde.nn.FNN(sizes, "tanh", "Glorot normal")
    if with_derivatives:
        myops.with_derivatives(net, order, compile=compile)
    model = dde.Model(data, net)
    model.compile("adam", lr=1e-3, verbose=0)
    return model


@contextlib.contextmanager
def in_float64():
    dde.config.set_default_float("float64")
    try:
        yield
    finally:
        dde.config.set_default_float("float32")
