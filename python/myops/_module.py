"""What all activation modules share."""

import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

Learnable = bool | str | Iterable[str]
Device = torch.device | str | int | None
# An operator's name, and its arguments as tensors and as numbers. The first input is left to fill.
LayerCall = tuple[str, list[Tensor | None], list[float]]


def plain_number(value: Any) -> Any:
    """torch.ops and TorchScript take Python's own numbers, but not NumPy's."""
    if isinstance(value, (int, float)) or not isinstance(value, numbers.Real):
        return value
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def check_channels(x: Tensor, name: str, channels: int | None, dim: int) -> None:
    if channels is not None:  # noqa: SIM102 (TorchScript narrows the type only this way)
        if dim < -x.dim() or dim >= x.dim() or x.size(dim) != channels:
            raise ValueError(
                f"{name}: expected channels={channels} along dim={dim}, "
                f"but the input has the shape {list(x.shape)}"
            )


def along(parameter: Tensor, x: Tensor, channels: int | None, dim: int) -> Tensor:
    """Views a parameter of one axis so that it broadcasts along `dim` of `x`, and adds no axis."""
    if not isinstance(parameter, Tensor) or parameter.dim() != 1:  # It may be a NumPy number.
        return parameter
    size = parameter.size(0)
    if size == 1:
        return parameter if x.dim() > 0 else parameter.squeeze(0)
    if channels is None or channels != size:
        check_channels(x, "myops.nn", size, dim)
    trailing = x.dim() - 1 - dim if dim >= 0 else -1 - dim
    return parameter if trailing == 0 else parameter.view([size] + [1] * trailing)


# These look at shapes, which torch.fx does not know while it traces.
torch.fx.wrap("check_channels")
torch.fx.wrap("along")


def names_to_learn(learnable: Learnable, every_name: Iterable[str]) -> list[str]:
    if isinstance(learnable, bool):
        return list(every_name) if learnable else []
    if not isinstance(learnable, Iterable):
        raise TypeError(f"learnable must be True, False or names, but got {learnable!r}")
    return [learnable] if isinstance(learnable, str) else list(learnable)


def fill(target: Tensor, value: Tensor) -> None:
    if hasattr(target, "device_mesh"):  # FSDP has sharded it.
        from torch.distributed.tensor import DTensor, distribute_tensor

        assert isinstance(target, DTensor)
        value = distribute_tensor(value, target.device_mesh, target.placements, src_data_rank=None)
    target.copy_(value)


class Activation(torch.nn.Module):
    """An activation whose parameters are each a fixed number or a learned tensor.

    `learnable` is True, False or the names to learn. A learned parameter has the shape
    [channels], along `dim` of the first input, or [1] without `channels`.

    A value may also be a tensor, which is copied and gives the shape. One axis lies along `dim`,
    and more broadcast as they are. If it is not learned, it is a buffer outside the state dict.
    """

    __constants__ = ("inplace", "dim", "_name")
    _stands_in = None  # `myops.convert` sets it. See converted.StandIn.

    if TYPE_CHECKING:  # A parameter is a number or a tensor, and TorchScript must infer which.

        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self,
        function: Callable[..., Tensor] | None,
        values: Mapping[str, Tensor | float | None],
        learnable: Learnable,
        channels: int | None,
        dim: int,
        inplace: bool,
        device: Device,
        dtype: torch.dtype | None,
        follows: dict[str, str] | None = None,
    ) -> None:
        """A parameter whose value is None follows the one that `follows` names for it."""
        super().__init__()
        self._name = type(self).__name__
        if channels is not None and (not isinstance(channels, numbers.Integral) or channels < 1):
            raise ValueError(f"{self._name}: channels must be at least 1, but got {channels!r}")
        self.channels = None if channels is None else int(channels)
        self.dim = dim
        self.inplace = inplace

        follows = follows or {}
        given = {
            name: self._checked(name, value)
            for name, value in values.items()
            if value is not None or name not in follows
        }
        learned = names_to_learn(learnable, given)
        if unknown := [name for name in learned if name not in values]:
            raise ValueError(
                f"{self._name}: learnable names {unknown[0]!r}, "
                f"but its parameters are {list(values)}"
            )
        if function and learned:  # Once they are tensors, nothing checks the numbers.
            inputs = len(inspect.signature(function).parameters) - len(values) - 1
            nothing = torch.empty(0, dtype=torch.float64, device="cpu")
            checked = [nothing if isinstance(v, Tensor) else v for v in values.values()]
            function(*[nothing] * inputs, *checked)
        self._initial: dict[str, float] = {}
        self._initial_tensors: dict[str, Tensor] = {}
        for name in values:
            value = (
                given[follows[name]] if name in learned and name not in given else given.get(name)
            )
            if isinstance(value, Tensor):
                self._initial_tensors[name] = value.detach().clone()
                own_device = None if value.is_cpu else value.device
                empty = torch.empty(
                    value.shape,
                    device=own_device if device is None else device,
                    dtype=dtype or (value.dtype if value.is_floating_point() else None),
                )
            elif value is not None and name in learned:
                self._initial[name] = float(value)
                empty = torch.empty(self.channels or 1, device=device, dtype=dtype)
            else:
                setattr(self, name, value)
                continue
            if name in learned:
                setattr(self, name, torch.nn.Parameter(empty))
            else:
                self.register_buffer(name, empty, persistent=False)
        self._order = ",".join(values)  # TorchScript cannot type an empty list.
        self.reset_parameters()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, plain_number(value))

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {name: plain_number(value) for name, value in state.items()}
        super().__setstate__({"_initial_tensors": {}} | state)  # The first release had none.

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for name, value in self._initial.items():
            torch.nn.init.constant_(getattr(self, name), value)
        for name, tensor in self._initial_tensors.items():
            if tensor.is_meta and not getattr(self, name).is_meta:
                raise RuntimeError(
                    f"{self._name}: the initial {name} is on the meta device, so it has no values. "
                    "Make it with device='cpu'"
                )
            fill(getattr(self, name), tensor)

    def extra_repr(self) -> str:
        names = [name for name in self._order.split(",") if name]
        values = {n: self._initial[n] if n in self._initial else getattr(self, n) for n in names}
        values |= {n: f"tensor of shape {list(t.shape)}" for n, t in self._initial_tensors.items()}
        parts = [f"{name}={value}" for name, value in values.items() if value is not None]
        if learned := tuple(n for n in names if isinstance(getattr(self, n), torch.nn.Parameter)):
            parts.append(f"learnable={learned}")
        if self.channels is not None:
            parts.append(f"channels={self.channels}, dim={self.dim}")
        if self.inplace:
            parts.append("inplace=True")
        return ", ".join(parts)

    def _checked(self, name: str, value: Tensor | float | None) -> Tensor | float:
        if isinstance(value, Tensor) and not value.is_complex():
            return value
        if not isinstance(value, numbers.Real):
            raise TypeError(
                f"{self._name}: {name} must be a real number or tensor, "
                f"but got {type(value).__name__}"
            )
        return value if isinstance(value, int) else float(value)

    def _out(self, x: Tensor) -> Tensor | None:
        """Checks the input, and gives what to pass as `out`."""
        if self.channels is not None:
            check_channels(x, self._name, self.channels, self.dim)
        return x if self.inplace else None

    def _fit(self, parameter: Tensor | int | float, x: Tensor) -> Tensor | int | float:
        if isinstance(parameter, (int, float)):
            return parameter
        return along(parameter, x, self.channels, self.dim)

    def _tensor_of(self, parameter: Tensor | int | float, x: Tensor) -> Tensor | None:
        if isinstance(parameter, (int, float)):
            return None
        return along(parameter, x, self.channels, self.dim)

    def _number_of(self, parameter: Tensor | int | float) -> float:
        if isinstance(parameter, (int, float)):
            return float(parameter)
        return 0.0
