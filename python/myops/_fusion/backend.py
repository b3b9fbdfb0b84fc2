"""torch.compile(model, backend="myops"). Runs of steps become formulas; the rest is eager."""

import copy
import functools
import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, fx

from myops._fusion import grouping, recompute, replay
from myops._fusion.attention import repeats_elements, share_masks
from myops._fusion.fused_call import FusedCall
from myops._fusion.halves import find_packing, is_worth_packing
from myops._fusion.prebuilt import as_layer_norm
from myops._fusion.recording import REFUSALS, record
from myops._fusion.runs import AUTOCAST, Run
from myops._fusion.steps import drop_idle_casts, find_steps
from myops._fusion.trial import formula_type, run_eagerly, try_out
from myops._torch import dynamo_graph as dynamo
from myops._torch import saved
from myops._tracing.errors import FormulaError

_LOG = logging.getLogger("myops")
_ONE_PASS = "it is already one pass over memory"


class _Fused(NamedTuple):
    call: FusedCall
    saves: bool


class _Left(NamedTuple):
    reason: str
    can_recompute: bool
    was_traced: bool


def compile_graph(
    module: fx.GraphModule,
    _inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The entry point that pyproject.toml names. Inductor's modes and options change nothing."""
    given = dict(options or {})
    own = [bool(given.pop("compile", False)), bool(given.pop("recompute", True))]
    if given and (unknown := {k.replace("-", "_") for k in given} - dynamo.inductors_options()):
        raise ValueError(f"myops: the backend has no option {unknown.pop()!r}")
    graph, goes_on = FusedGraph(module, *own), dynamo.ends_in_a_break(module)
    graph.route = graph.route._replace(is_whole_model=True)

    def forward(*arguments: Any) -> Any:
        outputs = graph(*arguments)
        recompute.finish(outputs, goes_on)
        return outputs

    return forward


def compile_module(module: fx.GraphModule, compile: bool, recomputes: bool) -> "FusedGraph":
    """For `convert`. Raises FormulaError unless there is something to gain."""
    graph = FusedGraph(module, compile, recomputes)
    if not graph.fused and not graph.recomputed:
        raise FormulaError(next(iter(graph.obstacles), "it has no step of a formula"))
    if any(dynamo.name_of(node).startswith("apply_function") for node in module.graph.nodes):
        raise FormulaError("it has an autograd.Function that is no formula")
    return graph


class FusedGraph:
    """It changes the module's graph, and keeps a copy for the calls that may not be fused."""

    def __init__(self, module: fx.GraphModule, compile: bool, recomputes: bool) -> None:
        self.compile, self.recomputes = compile, recomputes
        self.obstacles: list[str] = []
        self.recomputed = 0  # Operators that stay PyTorch's, but whose results are not kept.
        self.fused: list[tuple[Any, bool]] = []
        dynamo.prepare(module, lambda body: FusedGraph(body, compile, recomputes))
        original = copy.deepcopy(module.graph)
        self._original = functools.cache(lambda: fx.GraphModule(module, original).forward)
        self._fuse(module.graph)
        module.graph.lint()
        module.recompile()
        self._forward = module.forward
        runs = tuple(sorted(names for names, _ in self.fused))
        self.route = replay.Route(runs, any(saves for _, saves in self.fused))

    def __call__(self, *arguments: Any) -> Any:
        if self.fused:
            is_changed = replay.may_fuse(self.route)
        else:
            is_changed = self.recomputed > 0 and not saved.has_hooks()
        return (self._forward if is_changed else self._original())(*arguments)

    def _fuse(self, graph: fx.Graph) -> None:
        drop_idle_casts(graph)
        share_masks(graph)
        for node in list(filter(repeats_elements, graph.nodes)) if self.recomputes else ():
            run = Run([node])
            _replace(graph, run, _recomputed(run), run.sources)
            self.recomputed += 1
        steps = find_steps(graph)
        verdicts: dict[str, _Fused | _Left] = {}
        for whole in grouping.find_runs(graph, steps):
            pending = _in_order(grouping.without_sums(whole, steps), whole)
            while pending:
                run = Run(pending.pop())
                if (key := run.key()) not in verdicts:
                    verdicts[key] = self._judge(run)
                verdict = verdicts[key]
                if isinstance(verdict, _Fused):
                    self._put_formula(graph, run, verdict)
                elif verdict.can_recompute:
                    _replace(graph, run, _recomputed(run), run.sources)
                    self.recomputed += 1
                else:
                    self.obstacles.append(verdict.reason)
                    may_cut = verdict.was_traced or not run.reduces
                    split = grouping.cut if may_cut else grouping.around_reductions
                    pending += _in_order(split(run.nodes, steps), run.nodes)

    def _judge(self, run: Run) -> _Fused | _Left:
        names = [dynamo.name_of(node) for node in run.nodes]
        has_function = "apply_function" in names  # What a captured one keeps cannot be seen.
        recipe = None
        try:
            recipe = record(run.piece(), formula_type(run.dtypes), run.reduces)
            # PyTorch's is quick, but its third derivative is wrong.
            is_layer_norm = names == ["layer_norm"]
            if not (run.has_gradients if is_layer_norm else recipe.operations > len(run.results)):
                raise FormulaError(_ONE_PASS)
            recipe = as_layer_norm(run, recipe) if is_layer_norm else recipe
            recipe, saves = try_out(run.piece(), recipe, may_keep_more=has_function)
            if [dynamo.value_of(n).dtype != recipe.dtype for n in run.results] != recipe.is_wide:
                raise FormulaError("autocast changes a type")
        except REFUSALS as error:  # PyTorch runs it.
            _LOG.debug("myops leaves %s to PyTorch: %s", run.nodes, error)
            can_recompute = self.recomputes and not has_function and _can_recompute(run)
            return _Left(str(error), can_recompute, recipe is not None)
        return _Fused(FusedCall(recipe, self.compile, self.recomputes), saves)

    def _put_formula(self, graph: fx.Graph, run: Run, verdict: _Fused) -> None:
        fused_call, eager = verdict.call, run.as_function()
        pair = fused_call.packable_inputs()
        found = pair and find_packing(run.sources[pair[0]], run.sources[pair[1]], run.nodes)
        sweeps = self.recomputes and run.has_gradients and verdict.saves

        def fused(whole: Any, *given: Any) -> Sequence[Tensor]:
            if sweeps:
                recompute.sweep(given)
            packs = pair and found and is_worth_packing(found[1], whole, *(given[i] for i in pair))
            return fused_call(given, (whole, found[1]) if found and packs else None) or eager(
                *given
            )

        _LOG.debug("myops fuses %s", run.nodes)
        self.fused.append((tuple(dynamo.name_of(node) for node in run.nodes), verdict.saves))
        _replace(graph, run, fused, (found[0] if found else None, *run.sources))


def _in_order(parts: list[list[fx.Node]], whole: list[fx.Node]) -> list[list[fx.Node]]:
    """Moves the parts to where the run ends. It returns a stack, with the first part on top."""
    nodes, end = [node for part in parts for node in part], whole[-1].next
    for node in nodes if len(nodes) == len(whole) else ():  # Otherwise they kept their order.
        end.prepend(node)
    return parts[::-1]


def _can_recompute(run: Run) -> bool:
    node = run.nodes[0]
    is_plain = not dynamo.aliased_by(node) and not node.meta.get(AUTOCAST)
    if not (len(run.nodes) == len(run.results) == 1 and run.has_gradients and is_plain):
        return False
    try:
        trial = run_eagerly(run.piece())
    except REFUSALS:
        return False
    return dynamo.shape_of(node) == run.shape and trial.keeps_arguments(trial.large())


def _recomputed(run: Run) -> Callable[..., list[Tensor]]:
    eager = run.as_function()

    def single(*given: Any) -> Tensor:
        result: Tensor = eager(*given)[0]
        return result

    def recomputed(*given: Any) -> list[Tensor]:
        return [recompute.call(single, *given)]

    _LOG.debug("myops computes %s again for backward", run.nodes)
    return recomputed


def _replace(graph: fx.Graph, run: Run, function: Callable[..., Any], given: Sequence[Any]) -> None:
    with graph.inserting_before(run.nodes[-1]):
        call = graph.call_function(function, tuple(given))
        results = {}
        for i, node in enumerate(run.results):
            results[node] = graph.call_function(operator.getitem, (call, i))
            results[node].meta.update(node.meta)
    inside = set(run.nodes)
    for node in run.used:
        node.replace_all_uses_with(results[run.same_as[node]], lambda user: user not in inside)
    for node in reversed(run.nodes):
        graph.erase_node(node)
