"""A graph, ready to run on plain arrays of one library and device."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..core.backend import Backend
from ..core.plan import tracing
from ..core.types import Array, Layout, Outcome, Route, Runner, dense_strides
from . import graph as ir
from .evaluate import Evaluator
from .graph import Graph, Node
from .long_batch import LongBatch
from .loops import VIEWS
from .lowering import lower
from .partition import ITERATIVE, Kernel, in_one_pass, partition
from .scatter import ADD_AT
from .schedule import Schedule
from .solves import with_shared_solves
from .stretch import Stretch, Stretchable

_MOST_LAYOUTS = 256
_LEAST_ORDER_PER_COLUMN = 8
_SECOND_PASS = "a sum over the batch is finished by a second pass"


class Report(NamedTuple):
    route: str
    kernels: int  # launches, or passes over the batch on a CPU
    blocks_host: bool
    splits: tuple[str, ...]
    sources: tuple[Any, ...]  # the `Source` of each generated kernel and second pass


class _Bound(NamedTuple):
    run: Runner
    matches: Callable[[Sequence[Array]], bool]  # It is quicker than a signature.


class _Declined(str):
    """Why ordinary calls are quicker."""


class Program:
    """It takes an array for each input node and a number for each scalar one.

    A failed matrix gives NaN. Its results are in C order, and have memory of their own. With a
    `stretch`, the graph is that of a longer batch than the arrays have.
    """

    def __init__(
        self, backend: Backend, graph: Graph, device: str, stretch: Stretch | None = None
    ) -> None:
        self._backend, self._planned, self._device, self._stretch = backend, graph, device, stretch
        self.graph = stretch.graph(graph) if stretch else graph
        self.long = stretch and LongBatch(graph, stretch)
        self._arrays = [place for place, x in enumerate(graph.inputs) if x.kind == "input"]
        self._takes_numbers = len(self._arrays) < len(graph.inputs)
        self._bound: dict[Hashable, _Bound] = {}
        self._latest: _Bound | None = None

    def __call__(self, *values: Any) -> Sequence[Array]:
        return self.bind(values)(values, False)[0]

    def bind(self, values: Sequence[Any]) -> Runner:
        """Return the runner for all values whose arrays have the signature of these."""
        arrays = [values[k] for k in self._arrays] if self._takes_numbers else values
        bound = self._latest
        if bound is None or not bound.matches(arrays):
            bound = self._bound.get(key := self._backend.signature(arrays))
            if bound is None:
                if len(self._bound) >= _MOST_LAYOUTS:
                    self._bound.clear()
                run = self._runner(values)
                bound = self._bound[key] = _Bound(run, self._backend.matcher(arrays))
            self._latest = bound
        return bound.run

    @property
    def has_kernels(self) -> bool:
        return not isinstance(self._schedule, str)

    @property
    def is_declined(self) -> bool:
        """Whether there are kernels for it, but ordinary calls are quicker."""
        return isinstance(self._schedule, _Declined)

    @property
    def has_branches(self) -> bool:
        return not isinstance(self._schedule, str) and self._schedule.kernels.has_branches

    def intermediates(self) -> list[Node]:
        """Return the nodes of the lowered graph that a backward pass should not compute again.

        They are those that a step leaves in memory for later ones. On a CPU, an iteration or a long
        solve too takes far longer than a trip through memory.
        """
        if isinstance(schedule := self._planned_schedule, str):
            return []
        written = {x for step in schedule.steps for x in step.writes}
        found = [x for step in schedule.steps for x in step.reads if x in written]
        if schedule.kernels.keeps_iterations:
            calls = (x for x in schedule.graph.nodes() if x.kind == "call")
            found += [x for x in calls if x.name.startswith(ITERATIVE) or _is_long_solve(x)]
        return [*dict.fromkeys(found)]

    def explain(self, values: Sequence[Any] = ()) -> Report:
        """Say how a call would run, by default on arrays in C order. It compiles nothing."""
        schedule, layouts = self._schedule, self._layouts(values) if values else {}
        sources: list[Any] = []
        if isinstance(schedule, str):
            ordinary, splits = self.graph.nodes(), [f"each step is an ordinary call: {schedule}"]
            copies, names = 0, []
        else:
            ordinary = [step.work for step in schedule.steps if isinstance(step.work, Node)]
            for step in schedule.steps:
                if isinstance(step.work, Kernel):
                    binding = schedule.binding(step, layouts)
                    sources += schedule.kernels.sources(step.work, binding.layouts)
            copies, names = schedule.copies, [f"{schedule.kernels.name}:fused"] * bool(sources)
            generated = sum(isinstance(step.work, Kernel) for step in schedule.steps)
            splits = schedule.splits + [_SECOND_PASS] * (len(sources) > generated)
        routes = [route for node in ordinary for route in self._routes(node, layouts)]
        names += [route.name if route else f"{self._backend.name}:elementwise" for route in routes]
        return Report(
            " + ".join(dict.fromkeys(names)) or f"{self._backend.name}:elementwise",
            len(sources) + len(routes) + copies,
            self._device == "cpu" or any(route.blocks_host for route in routes if route),
            tuple(splits),
            tuple(sources),
        )

    @cached_property
    def _schedule(self) -> Schedule | str:
        """The steps, or the reason that each is an ordinary call."""
        planned, stretch = self._planned_schedule, self._stretch
        if isinstance(planned, str) or not stretch:
            return planned
        parts = stretch.partition(planned.graph, planned.partition)
        graph = stretch.graph(planned.graph)
        return Schedule(self._backend, graph, self._device, planned.kernels, parts)

    @cached_property
    def _planned_schedule(self) -> Schedule | str:
        own = self._backend.kernels(self._device)
        kernels = own if isinstance(own, str) else own.fused()
        if isinstance(kernels, str):
            return kernels
        graph = with_distinct_outputs(with_shared_solves(lower(self._backend, self._planned)))
        parts = partition(graph, Stretchable(kernels, self._stretch) if self._stretch else kernels)
        if not kernels.compiles:
            parts = in_one_pass(graph, kernels, parts, kernels.longest_side)
        if reason := kernels.why_slower(parts):
            return _Declined(reason)
        return Schedule(self._backend, graph, self._device, kernels, parts)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._backend, self.graph, self._device)

    def _runner(self, values: Sequence[Any]) -> Runner:
        def evaluate(values: Sequence[Any], with_codes: bool) -> Outcome:
            return self._evaluator(*values), None

        schedule = self._schedule
        run = evaluate if isinstance(schedule, str) else schedule.runner(self._layouts(values))
        return self._backend.safe_in_graphs(run, self._device)

    def _layouts(self, values: Sequence[Any]) -> dict[Node, Layout]:
        """A kernel would read past the end of an array that is not what the graph says."""
        inputs = self.graph.inputs
        layouts = {inputs[place]: self._backend.describe(values[place]) for place in self._arrays}
        for x, given in layouts.items():
            if (given.shape, given.dtype, given.device) != (x.shape, x.dtype, self._device):
                raise ValueError(
                    f"fuse: needs an array of {x.dtype} and shape {x.shape} on {self._device}, "
                    f"but got one of {given.dtype} and shape {given.shape} on {given.device}."
                )
        return layouts

    def _routes(self, node: Node, layouts: dict[Node, Layout]) -> Iterator[Route | None]:
        """Yield the route of each launch of an ordinary node, or None if it is no primitive's."""
        if node.kind == "call" and node.params[0] is not ADD_AT:
            operands = [
                layouts.get(x) or Layout(x.shape, dense_strides(x.shape), x.dtype, self._device)
                for x in node.operands
            ]
            operation, options = node.params
            steps = tracing.trace(self._backend, operation, operands, options, routed=True).steps
            yield from [step.route for step in steps] or [None]
        elif node.kind not in (*VIEWS, "input", "scalar", "constant", "result", "codes"):
            yield None


def _is_long_solve(called: Node) -> bool:
    """Say whether it takes far longer than to store and load its solution."""
    if called.name != "solve":
        return False
    n, nrhs = called.operands[1].shape[-2:]
    return n >= _LEAST_ORDER_PER_COLUMN * nrhs


def with_distinct_outputs(graph: Graph) -> Graph:
    """A result that is given, or that repeats another, becomes a node that a kernel can store."""
    outputs: list[Node] = []
    for y in graph.outputs:
        is_taken = y in outputs or y.kind in ("input", "scalar", "constant")
        outputs.append(ir.detach(y) if is_taken else y)
    return graph._replace(outputs=tuple(outputs))
