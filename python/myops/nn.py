"""A module for each activation. `Activation` describes the arguments that they share."""

from myops import _catalogue
from myops._catalogue import *  # noqa: F403
from myops._module import Activation
from myops.detection import RoIAlign, RpnInvNormalize

__all__ = ["Activation", "RoIAlign", "RpnInvNormalize"]
__all__ += _catalogue.__all__

for _name in _catalogue.__all__:  # Pickles and TorchScript files name a class by its module.
    getattr(_catalogue, _name).__module__ = __name__
