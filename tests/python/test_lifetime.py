"""Nothing grows without bound, and a formula that is in use stays."""

import gc
import pickle
import sys

import pytest
import torch

import myops
from checks import assert_near
from derivatives import defined
from myops import _C


def scaling(factor):
    return f"myops formula 1\nf(x)\nargument 0\nconstant {factor}\nmultiply 0 1\nsin 2\nresults 3\n"


def test_unnamed_formulas_are_freed_unless_a_graph_uses_them():
    x = torch.ones(3, requires_grad=True)
    recorded = torch.ops.myops._apply(scaling(0.5), [x], [0.0])
    before = _C.unnamed_formula_count()
    for factor in range(2, 1000):
        _C.Formula(scaling(-factor))
        torch.ops.myops._apply(scaling(factor), [x], [0.0]).sum().backward()
    assert _C.unnamed_formula_count() <= before + 128
    assert_near(torch.autograd.grad(recorded.sum(), x)[0], 0.5 * torch.cos(0.5 * x))


def test_a_graph_outlives_the_definition_that_it_was_recorded_with():
    def define():
        return myops.define("lifetime", name="wave", compile=False)(lambda x: x.sin() * x)

    x = torch.ones(3, requires_grad=True)
    recorded = define()(x)
    define()
    assert_near(torch.autograd.grad(recorded.sum(), x)[0], x.sin() + x * x.cos())


def test_a_loaded_module_takes_its_class_with_it():
    def carried():
        return {name for name in sys.modules if name.startswith("myops._carried_")}

    gc.collect()
    before, loaded = carried(), pickle.loads(pickle.dumps(defined(lambda x: x.sin() * 7).Module()))
    gc.collect()
    (home,) = carried() - before
    assert_near(loaded(torch.ones(1)), torch.ones(1).sin() * 7)
    del loaded
    gc.collect()
    assert home not in sys.modules


@pytest.mark.build
def test_a_definition_keeps_the_cached_graphs_that_do_not_use_it():
    from torch._dynamo.utils import counters
    from torch._inductor.utils import fresh_cache

    def is_cached():
        torch.compiler.reset()
        counters.clear()
        torch.compile(lambda x: myops.gaussian(x) + 1)(torch.ones(3))
        return counters["inductor"]["fxgraph_cache_hit"] == 1

    with fresh_cache():
        assert not is_cached()
        defined(lambda x: x.cos() * 11)
        assert is_cached()
