"""Any activation at the price of ReLU. Importing this registers torch.ops.myops."""

from myops._library import BUILD  # First, so that a wrong torch is reported before anything loads.

# isort: split
from myops import nn
from myops._convert import convert
from myops._integration import decompositions
from myops._kit.define import define
from myops.detection import roi_align, rpn_inv_normalize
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
    "convert",
    "decompositions",
    "define",
    "dyt",
    "elu",
    "gabor",
    "gaussian",
    "geglu",
    "geglu_tanh",
    "nn",
    "quick_gelu",
    "roi_align",
    "rpn_inv_normalize",
    "sine",
    "snake",
    "squared_relu",
    "swiglu",
    "tanh",
    "xielu",
]
