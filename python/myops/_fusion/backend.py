"""torch.compile(model, backend="myops"). Pointwise runs become formulas; the rest is eager."""

import logging
import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, fx

from myops._fusion.fused_call import FusedCall
from myops._fusion.halves import find_packing, is_worth_packing
from myops._fusion.recording import REFUSALS, record
from myops._fusion.runs import Run, find_runs
from myops._fusion.trial import Kept, formula_type, try_out
from myops._torch import dynamo_graph as dynamo
from myops._torch import modes
from myops._tracing.errors import FormulaError

_LOG = logging.getLogger("myops")

Verdict = tuple[FusedCall, Kept] | None


def compile_graph(module: fx.GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
    """The entry point that pyproject.toml names."""
    dynamo.restore_double_backward(module)
    verdicts: dict[str, Verdict] = {}
    is_written = dynamo.written_memory(module.graph)
    pending = find_runs(module.graph)[::-1]
    while pending:
        nodes = pending.pop()
        if len(nodes) < 2:
            continue
        run = Run(nodes)
        if (key := run.key()) not in verdicts:
            verdicts[key] = _judge(run)
        verdict = verdicts[key]
        if verdict is not None and _fits(run, *verdict, is_written):
            _replace(module.graph, run, verdict[0])
        else:
            cut = len(nodes) - 1 if len(nodes) <= 8 else len(nodes) // 2
            pending += [nodes[cut:], nodes[:cut]]
    module.recompile()
    return module.forward


def _judge(run: Run) -> Verdict:
    try:
        recipe = record(run.piece(), formula_type(run.dtypes), has_gradients=True)
        recipe, kept = try_out(run.piece(), recipe, has_gradients=True)
        if recipe.written is not None:
            raise FormulaError("it writes to a tensor that comes from outside")
        if kept.extra_bytes + kept.result_bytes > 0:
            raise FormulaError("it would keep more for backward")
    except REFUSALS as error:  # PyTorch runs it.
        _LOG.debug("myops leaves %s to PyTorch: %s", run.nodes, error)
        return None
    return FusedCall(recipe), kept


def _fits(
    run: Run, fused_call: FusedCall, kept: Kept, is_written: Callable[[Tensor], bool]
) -> bool:
    """Autocast may have changed a type, and a later node may overwrite what the backward needs."""
    is_wide = [dynamo.value_of(node).dtype != fused_call.recipe.dtype for node in run.results]
    needed = [dynamo.value_of(run.sources[i]) for i in kept.only_by_fused]
    return is_wide == fused_call.recipe.is_wide and not any(map(is_written, needed))


def _replace(graph: fx.Graph, run: Run, fused_call: FusedCall) -> None:
    original = fx.Graph()
    copies = {source: original.placeholder(f"x{i}") for i, source in enumerate(run.sources)}
    for node in run.nodes:
        copies[node] = original.node_copy(node, copies.__getitem__)
    original.output([copies[node] for node in run.results])
    eager = fx.GraphModule({}, original).forward

    pair = fused_call.packable_inputs()
    found = pair and find_packing(run.sources[pair[0]], run.sources[pair[1]], run.nodes)

    def fused(whole: Any, *given: Any) -> Sequence[Tensor]:
        if not modes.is_ordinary_call():
            return eager(*given)
        packs = pair and found and is_worth_packing(found[1], whole, *(given[i] for i in pair))
        return fused_call(given, (whole, found[1]) if found and packs else None) or eager(*given)

    _LOG.debug("myops fuses %s", run.nodes)
    with graph.inserting_before(run.nodes[-1]):
        call = graph.call_function(fused, (found[0] if found else None, *run.sources))
        results = {}
        for i, node in enumerate(run.results):
            results[node] = graph.call_function(operator.getitem, (call, i))
            results[node].meta.update(node.meta)
    inside = set(run.nodes)
    for node in run.used:
        node.replace_all_uses_with(results[run.same_as[node]], lambda user: user not in inside)
    for node in reversed(run.nodes):
        graph.erase_node(node)
