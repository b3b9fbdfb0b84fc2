"""A module for each activation. `Activation` describes the arguments that they share."""

from myops import _catalogue
from myops._catalogue import *  # noqa: F403
from myops._layers.activated_linear import ActivatedLinear, RBFLinear
from myops._layers.anti_aliased import AntiAliased
from myops._layers.packed import Packed
from myops._module import Activation
from myops._norms import LayerNorm, RMSNorm
from myops.detection import RoIAlign, RpnInvNormalize

__all__ = ["Activation", "LayerNorm", "RMSNorm", "RoIAlign", "RpnInvNormalize"]
__all__ += ["ActivatedLinear", "AntiAliased", "Packed", "RBFLinear"]
__all__ += _catalogue.__all__

# Pickles and TorchScript files name a class by its module.
for _class in (ActivatedLinear, AntiAliased, LayerNorm, Packed, RBFLinear, RMSNorm):
    _class.__module__ = __name__
for _name in _catalogue.__all__:
    getattr(_catalogue, _name).__module__ = __name__
