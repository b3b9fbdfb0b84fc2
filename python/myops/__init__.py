"""PyTorch operators from one formula. Importing this registers torch.ops.myops."""

from myops._library import BUILD  # First, so that a wrong torch is reported before anything loads.

# isort: split
from myops import functional, nn
from myops._convert import convert, revert
from myops._derivatives.derivatives import derivatives
from myops._kit.define import define
from myops._laplacian.laplacian import laplacian
from myops._layers.activated_linear import activated_linear
from myops._layers.anti_aliased import anti_aliased
from myops._layers.packed import packed
from myops._torch.integration import decompositions
from myops._with_derivatives import with_derivatives
from myops.detection import roi_align, rpn_inv_normalize
from myops.functional import *  # noqa: F403

__version__: str = BUILD["version"]
__all__ = ["convert", "decompositions", "define", "nn", "revert", "roi_align", "rpn_inv_normalize"]
__all__ += ["activated_linear", "anti_aliased", "derivatives", "laplacian", "packed"]
__all__ += ["with_derivatives", *functional.__all__]
