"""torch.compile(model, backend="myops"). Pointwise runs become formulas; the rest is eager."""

import logging
import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, fx

from myops._fusion.fused_call import FusedCall
from myops._fusion.halves import find_packing, is_worth_packing
from myops._fusion.recording import REFUSALS, record
from myops._fusion.runs import Run, find_runs, first_other_node, pointwise_nodes
from myops._fusion.trial import Kept, formula_type, try_out
from myops._torch import dynamo_graph as dynamo
from myops._torch import modes
from myops._tracing.errors import FormulaError

_LOG = logging.getLogger("myops")

_MISFIT = "autocast changes a type, or it writes to what its formula would keep"

Verdict = tuple[FusedCall, Kept] | str  # The text is why it is left.


def compile_graph(module: fx.GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
    """The entry point that pyproject.toml names."""
    dynamo.prepare_functions(module)
    _fuse(module, pointwise_nodes(module.graph), compile=False)
    return module.forward


def compile_formula(module: fx.GraphModule, compile: bool) -> Callable[..., Any]:
    """For `convert`. Raises FormulaError unless the graph is a formula that is worth fusing."""
    dynamo.prepare_functions(module)
    pointwise = pointwise_nodes(module.graph)
    if other := first_other_node(module.graph, pointwise):
        raise FormulaError(f"{other.name} is not a step of a formula")
    if (obstacle := _fuse(module, pointwise, compile)) is not None:
        raise FormulaError(obstacle)
    return module.forward


def _fuse(module: fx.GraphModule, pointwise: set[fx.Node], compile: bool) -> str | None:
    """If it fuses nothing, it returns the first reason."""
    obstacles, has_fused = [], False
    verdicts: dict[str, Verdict] = {}
    is_written = dynamo.written_memory(module.graph)
    pending = find_runs(module.graph, pointwise)[::-1]
    while pending:
        nodes = pending.pop()
        run = Run(nodes)
        if (key := run.key()) not in verdicts:
            verdicts[key] = _judge(run, compile)
        verdict = verdicts[key]
        if not isinstance(verdict, str) and _fits(run, *verdict, is_written):
            _replace(module.graph, run, verdict[0])
            has_fused = True
        else:
            obstacles.append(verdict if isinstance(verdict, str) else _MISFIT)
            cut = len(nodes) - 1 if len(nodes) <= 8 else len(nodes) // 2
            pending += [nodes[cut:], nodes[:cut]] if cut else []
    module.recompile()
    return None if has_fused else next(iter(obstacles), "it is already one pass over memory")


def _judge(run: Run, compile: bool) -> Verdict:
    try:
        recipe, kept = try_out(run.piece(), record(run.piece(), formula_type(run.dtypes)))
        # What a captured autograd.Function keeps cannot be seen.
        has_function = any(dynamo.name_of(node) == "apply_function" for node in run.nodes)
        if kept.extra_bytes + kept.result_bytes > 0 and not has_function:
            raise FormulaError("it would keep more for backward")
    except REFUSALS as error:  # PyTorch runs it.
        _LOG.debug("myops leaves %s to PyTorch: %s", run.nodes, error)
        return str(error)
    return FusedCall(recipe, compile), kept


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
