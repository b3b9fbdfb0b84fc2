"""Any activation at the price of ReLU. Importing this registers torch.ops.myops."""

from myops import nn
from myops._integration import decompositions
from myops._library import BUILD
from myops.functional import gaussian

__version__: str = BUILD["version"]
__all__ = ["decompositions", "gaussian", "nn"]
