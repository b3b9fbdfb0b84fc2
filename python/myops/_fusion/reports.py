"""What `convert` says of each module: to the logger, and with `verbose` to the terminal."""

import logging
import weakref

from torch.nn import Module

_LOG = logging.getLogger("myops")
# For each module that is converted with `verbose`: its name, and what has been said of it.
_WATCHED: weakref.WeakKeyDictionary[Module, tuple[str, set[str]]] = weakref.WeakKeyDictionary()


def say(line: str, verbose: bool) -> None:
    _LOG.debug("myops.convert %s", line)
    if verbose:
        print(f"myops.convert {line}")


def watch(module: Module, name: str) -> None:
    _WATCHED[module] = name, set()


def of_call(module: Module, verb: str, reason: str) -> None:
    """It speaks at the first call, and again when the outcome is a new one."""
    name, said = _WATCHED.get(module, ("", {reason}))
    if reason in said:
        return
    said.add(reason)
    say(f"{verb} {name}: {reason}" if reason else f"{verb} {name}", verbose=True)
    for part in () if verb == "left" else module.modules():
        if part is not module and part in _WATCHED:
            say(f"took {_WATCHED[part][0]}: it is a part of {name}", verbose=True)
