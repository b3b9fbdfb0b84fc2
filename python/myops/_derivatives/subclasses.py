"""Points of a tensor subclass that only carries attributes, such as a library's labels."""

from typing import Any

from torch import Tensor

from myops._torch import modes


def is_labelled(x: Any) -> bool:
    return (
        type(x) not in modes.PLAIN_TYPES
        and isinstance(x, Tensor)
        and type(x).__torch_dispatch__ is Tensor.__torch_dispatch__
    )


def plain(x: Any) -> Any:
    return x.as_subclass(Tensor) if is_labelled(x) else x


def labelled_as(model: Tensor, tensor: Tensor) -> Tensor:
    """Of the same subclass, with the same attributes."""
    made = tensor.as_subclass(type(model)) if is_labelled(model) else tensor
    vars(made).update(vars(model))
    return made
