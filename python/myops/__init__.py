"""Any activation at the price of ReLU. Importing this registers torch.ops.myops."""

from myops import nn
from myops._integration import decompositions
from myops._library import BUILD
from myops.functional import (
    add,
    celu,
    dyt,
    elu,
    gabor,
    gaussian,
    geglu,
    geglu_tanh,
    quick_gelu,
    sine,
    snake,
    squared_relu,
    swiglu,
    tanh,
    xielu,
)

__version__: str = BUILD["version"]
__all__ = [
    "add",
    "celu",
    "decompositions",
    "dyt",
    "elu",
    "gabor",
    "gaussian",
    "geglu",
    "geglu_tanh",
    "nn",
    "quick_gelu",
    "sine",
    "snake",
    "squared_relu",
    "swiglu",
    "tanh",
    "xielu",
]
