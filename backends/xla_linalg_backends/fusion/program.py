"""A graph, ready to run on plain arrays of one library and device."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from ..core.backend import Backend
from ..core.errstate import run_checked, state
from ..core.operation import Operation
from ..core.plan import tracing
from ..core.plan.planner import Plan
from ..core.types import Array, Layout, Outcome, Runner
from . import graph as graphs
from .evaluate import Evaluator
from .graph import Graph, Node
from .loops import VIEWS
from .lowering import lower
from .partition import Kernel, partition
from .schedule import Kernels, Schedule

_MOST_LAYOUTS = 256


class Check(NamedTuple):
    """Whose failures an output of failure codes holds."""

    operation: Operation
    columns: int  # the n that the codes refer to


class Report(NamedTuple):
    kernels: int  # launches, or passes over the batch on a CPU
    blocks_host: bool
    splits: tuple[str, ...]
    sources: tuple[Any, ...]  # the `Source` of each generated kernel and second pass
    route: str


class Program:
    """It takes an array for each input node and a number for each scalar one.

    The graph's last outputs are the failure codes of `checks`. They are reported as `errstate`
    says, and not returned.
    """

    def __init__(
        self, backend: Backend, graph: Graph, device: str, checks: Sequence[Check] = ()
    ) -> None:
        self._backend, self._device, self._checks = backend, device, checks
        self._arrays = [slot for slot, x in enumerate(graph.inputs) if x.kind == "input"]
        results = graph._replace(outputs=graph.outputs[: len(graph.outputs) - len(checks)])
        self._unchecked = _Variant(backend, results, device)
        self._checked = _Variant(backend, graph, device) if checks else self._unchecked
        self._silent_modes = ("nan",) if device == "cpu" else ("nan", "auto")
        self._bound: dict[Hashable, Callable[[Sequence[Any]], Sequence[Array]]] = {}

    def __call__(self, *values: Any) -> Sequence[Array]:
        key = self._backend.signature([values[slot] for slot in self._arrays])
        run = self._bound.get(key)
        if run is None:
            if len(self._bound) >= _MOST_LAYOUTS:
                self._bound.clear()
            run = self._bound[key] = self.bind(values)
        return run(values)

    def bind(self, values: Sequence[Any]) -> Callable[[Sequence[Any]], Sequence[Array]]:
        """Return a function for all values whose arrays have the signature of these."""
        layouts = self._layouts(values)
        unchecked: Runner | None = None
        checked: Runner | None = None
        has_checks, silent_modes, get_state = bool(self._checks), self._silent_modes, state.get

        def run(values: Sequence[Any]) -> Sequence[Array]:
            nonlocal checked, unchecked
            if has_checks and get_state().mode not in silent_modes:
                checked = checked or self._checked.runner(layouts)
                return self._reported(checked(values, False)[0])
            unchecked = unchecked or self._unchecked.runner(layouts)
            return unchecked(values, False)[0]

        return run

    def explain(self, values: Sequence[Any]) -> Report:
        """Say how a call would run under the current `errstate`. It compiles nothing."""
        mode = state.get().mode
        variant = self._unchecked if mode in self._silent_modes else self._checked
        report = variant.explain(self._layouts(values))
        return report._replace(blocks_host=True) if mode == "raise" and self._checks else report

    def intermediates(self) -> list[Node]:
        """Return the nodes of the lowered graph that a step leaves in memory for later ones."""
        return self._unchecked.intermediates()

    def _layouts(self, values: Sequence[Any]) -> dict[int, Layout]:
        layouts = {slot: self._backend.describe(values[slot]) for slot in self._arrays}
        if others := {layout.device for layout in layouts.values()} - {self._device}:
            raise ValueError(
                f"fuse: needs all arrays on one device, but got {self._device} and {others.pop()}."
            )
        return layouts

    def _reported(self, outputs: Sequence[Array]) -> Sequence[Array]:
        count, device = len(outputs) - len(self._checks), self._device
        for check, codes in zip(self._checks, outputs[count:], strict=True):
            plan = Plan(partial(_give, codes), device, device == "cpu", codes.shape, check.columns)
            run_checked(self._backend, check.operation, plan, ())
        return outputs[:count]


def _give(codes: Array, arrays: Sequence[Array], with_codes: bool) -> Outcome:
    return (), codes


class _Variant:
    """A program with its failure codes or without. It is planned on first use."""

    def __init__(self, backend: Backend, graph: Graph, device: str) -> None:
        self._backend, self._graph, self._device = backend, graph, device

    @cached_property
    def _kernels(self) -> Kernels | str:
        """Those of the device, or the reason that it has none."""
        kernels = self._backend.kernels(self._device)
        if isinstance(kernels, str):
            return kernels
        if not hasattr(kernels, "launcher"):
            return "kernels are generated only for a GPU"
        from ..cuda.fused.launch import FusedKernels

        return FusedKernels(kernels.launcher)

    @cached_property
    def _planned(self) -> tuple[Schedule, Sequence[str]]:
        assert not isinstance(self._kernels, str)
        graph = _with_distinct_outputs(lower(self._backend, self._graph))
        steps = partition(graph, self._kernels)
        return Schedule(self._backend, graph, self._device, self._kernels, steps), steps.splits

    def runner(self, layouts: dict[int, Layout]) -> Runner:
        backend, device = self._backend, self._device
        if isinstance(self._kernels, str):
            evaluator = Evaluator(backend, self._graph, device)
            run: Runner = lambda values, with_codes: (evaluator(*values), None)  # noqa: E731
        else:
            run = self._planned[0].runner(self._by_node(layouts))
        return backend.safe_in_graphs(run, device)

    def explain(self, layouts: dict[int, Layout]) -> Report:
        kernels, known = self._kernels, self._by_node(layouts)
        sources, copies = [], 0
        if isinstance(kernels, str):
            ordinary, splits = self._graph.nodes(), [f"each step is an ordinary call: {kernels}"]
        else:
            schedule, splits = self._planned[0], [*self._planned[1]]
            ordinary = [step.work for step in schedule.steps if isinstance(step.work, Node)]
            copies = sum(schedule.copies)
            splits += ["a result is copied, or it would share its memory"] * bool(copies)
            for step in schedule.steps:
                if isinstance(step.work, Kernel):
                    sources += kernels.sources(step.work, schedule.binding(step, known).layouts)
        launches, blocks_host = len(sources) + copies, self._device == "cpu"
        routes = [f"{kernels.name}:fused"] if sources and not isinstance(kernels, str) else []
        for node in ordinary:
            if node.kind == "call":
                operation, options = node.params
                operands = [known.get(x) or _dense(x, self._device) for x in node.operands]
                steps = tracing.trace(
                    self._backend, operation, operands, options, routed=True
                ).steps
                launches += max(1, len(steps))
                routes += [step.route.name for step in steps if step.route]
                blocks_host |= any(step.route.blocks_host for step in steps if step.route)
            elif node.kind not in (*VIEWS, "input", "scalar", "constant", "result", "codes"):
                launches += 1
                routes.append(f"{self._backend.name}:elementwise")
        route = " + ".join(dict.fromkeys(routes)) or f"{self._backend.name}:elementwise"
        return Report(launches, blocks_host, tuple(splits), tuple(sources), route)

    def intermediates(self) -> list[Node]:
        steps = [] if isinstance(self._kernels, str) else self._planned[0].steps
        written = {x for step in steps for x in step.writes}
        return [*dict.fromkeys(x for step in steps for x in step.reads if x in written)]

    def _by_node(self, layouts: dict[int, Layout]) -> dict[Node, Layout]:
        return {self._graph.inputs[slot]: layout for slot, layout in layouts.items()}


def _dense(node: Node, device: str) -> Layout:
    return Layout(node.shape, (), node.dtype, device).as_dense(node.shape, node.dtype)


def _with_distinct_outputs(graph: Graph) -> Graph:
    """A result that is given, or is another's double, becomes a node that a kernel can store."""
    outputs: list[Node] = []
    for y in graph.outputs:
        is_taken = y in outputs or y.kind in ("input", "scalar", "constant")
        outputs.append(graphs.detach(y) if is_taken else y)
    return graph._replace(outputs=tuple(outputs))
