"""A run that is one call of PyTorch's layer_norm gets the catalogue's compiled loops."""

import dataclasses
from typing import Any

from torch import fx

from myops import _C
from myops._fusion.fused_call import Recipe
from myops._fusion.runs import Run

_DEFAULTS: dict[str, Any] = {"weight": 1.0, "bias": 0.0, "eps": 1e-5}


def as_layer_norm(run: Run, recipe: Recipe) -> Recipe:
    """The recipe as it is, if the call has several axes."""
    (node,) = run.nodes
    given = dict(zip(["x", "normalized_shape", *_DEFAULTS], node.args, strict=False))
    named: dict[str, Any] = given | dict(node.kwargs)
    if len(named["normalized_shape"]) != 1:
        return recipe
    values = [
        named["x"],
        *(own if named.get(k) is None else named[k] for k, own in _DEFAULTS.items()),
    ]
    return dataclasses.replace(
        recipe,
        formula=_C.formula_of("myops::layer_norm"),
        arguments=[
            run.sources.index(x) if isinstance(x, fx.Node) else len(run.sources) + i
            for i, x in enumerate(values)
        ],
        numbers=[0.0 if isinstance(x, fx.Node) else x for x in values],
    )
