"""Runs the steps of a partition. Values lie in a list, each until its last use."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core.backend import Backend
from ..core.types import Array, Layout, Outcome, Runner, Shape, dense_strides, pointer_alignment
from .evaluate import MAY_SHARE_MEMORY, copy_of, evaluate_node
from .graph import Graph, Node
from .partition import Emitter, Kernel, Partition


class Binding(NamedTuple):
    """Where a kernel's operands lie among the values."""

    arrays: Sequence[int]
    offsets: Sequence[int]  # in bytes
    layouts: Sequence[Layout]
    numbers: Sequence[int]
    shapes: Sequence[Shape]  # in which to allocate the outputs


class Kernels(Emitter, Protocol):
    @property
    def name(self) -> str:
        """What comes before the names of its routes."""

    @property
    def keeps_iterations(self) -> bool:
        """Whether a backward pass should take their results from the forward one."""

    @property
    def compiles(self) -> bool:
        """Whether a new kernel costs a wait, so that a short batch should take a long one's."""

    @property
    def longest_side(self) -> int:
        """Of a thin matrix or a vector, for a single call to be one generated kernel."""

    @property
    def quick_products(self) -> Sequence[str]:
        """The dtypes in which a batch times a small matrix is about as quick as a tall product."""

    @property
    def has_branches(self) -> bool:
        """See `Backend.has_branches`."""

    def may_repeat(self, name: str, work: int, run: float) -> bool:
        """Say whether a batch of this n^3 gains by a call on operands that `run` in a row share."""

    def why_slower(self, partition: Partition) -> str:
        """Say why ordinary calls would be quicker than these steps, or return ""."""

    def sources(self, kernel: Kernel, layouts: Sequence[Layout]) -> Sequence[Any]:
        """Return the `Source` of each launch."""

    def runner(self, backend: Backend, device: str, kernel: Kernel, binding: Binding) -> Runner:
        """Compile, and return a function from all the values to the kernel's outputs."""


class Step(NamedTuple):
    work: Kernel | Node
    reads: Sequence[Node]  # for a kernel, the arrays behind its inputs
    slots: Sequence[int]  # of the same, among the values
    writes: Sequence[Node]


class Schedule:
    def __init__(
        self, backend: Backend, graph: Graph, device: str, kernels: Kernels, partition: Partition
    ) -> None:
        self._backend, self.graph, self._device, self.kernels = backend, graph, device, kernels
        self.partition = partition
        constants = [x for x in graph.nodes() if x.kind == "constant"]
        self._constants = [x.params[0] for x in constants]
        self._slots = {x: slot for slot, x in enumerate((*graph.inputs, *constants))}
        self._free_slots = count(len(self._slots))
        self._in_memory = {x for x in graph.inputs if x.kind == "input"}
        self._allocated: dict[Node, Shape] = {}  # by kernels
        self.steps: list[Step] = []
        for work in partition.steps:
            if isinstance(work, Kernel):
                self._add_kernel(work)
            else:
                self._add_ordinary(work)
                self._in_memory.add(work)
        self._outputs = [*map(self._add_output, graph.outputs)]
        owners = [*map(self._owner, self._outputs)]
        # Results share no memory with the inputs or with each other.
        self._shares = [y.kind == "input" or y in owners[:place] for place, y in enumerate(owners)]
        self.copies = sum(self._shares)
        self.splits = partition.splits + ["a result needs memory of its own"] * bool(self.copies)

    def _append(self, work: Kernel | Node, reads: Sequence[Node], writes: Sequence[Node]) -> None:
        """A node may get a second slot, if an ordinary call took it as a view first."""
        self.steps.append(Step(work, reads, [self._slots[x] for x in reads], writes))
        self._slots.update(zip(writes, self._free_slots, strict=False))

    def _add_kernel(self, kernel: Kernel) -> None:
        reads = [self._behind(x.node) for x in kernel.part.inputs]
        writes = [y.node for y in kernel.part.outputs]
        self._append(kernel, reads, writes)
        self._in_memory.update(writes)
        self._allocated |= {y: y.shape for y in writes}

    def _add_ordinary(self, node: Node) -> None:
        if node not in self._slots:
            for x in node.operands:
                self._add_ordinary(x)
            self._append(node, node.operands, [node])

    def _add_output(self, node: Node) -> Node:
        """A kernel's output that is only ever reshaped can be allocated in that shape."""
        if node.kind == "reshape" and node not in self._slots:
            (x,) = node.operands
            read = any(x in step.reads for step in self.steps if isinstance(step.work, Node))
            shown = sum(self._owner(y) is x for y in self.graph.outputs)
            if x in self._allocated and not read and shown == 1:
                self._allocated[x] = node.shape
                return x
        self._add_ordinary(node)
        return node

    def _behind(self, node: Node) -> Node:
        """Return the array in memory that a kernel's input is, or is a view of."""
        while node not in self._in_memory:
            (node,) = node.operands
        return node

    def _owner(self, node: Node) -> Node:
        """Return the node whose memory the library may give to this one."""
        while node not in self._allocated and (node.name or node.kind) in MAY_SHARE_MEMORY:
            (node,) = node.operands
        return node

    def binding(self, step: Step, known: Mapping[Node, Layout]) -> Binding:
        """Arrays whose layouts are not known are taken to be in C order."""
        assert isinstance(step.work, Kernel)
        part, offsets, layouts = step.work.part, [], []
        for access, base in zip(part.inputs, step.reads, strict=True):
            layout, offset = known.get(base) or self.dense(base), 0
            views = [access.node]
            while views[-1] is not base:
                views += views[-1].operands
            for view in reversed(views[:-1]):
                strides, start = _viewed_strides(view, layout.strides)
                layout, offset = layout._replace(shape=view.shape, strides=strides), offset + start
            offsets.append(offset * np.dtype(base.dtype).itemsize)
            alignment = min(layout.alignment, pointer_alignment(offsets[-1]))
            # A batch of one gets the stride that a longer one would have.
            pairs = zip(layout.shape, layout.strides, strict=True)
            strides = tuple(math.prod(base.shape) if n == 1 else stride for n, stride in pairs)
            layouts.append(layout._replace(strides=strides, alignment=alignment))
        numbers = [self._slots[x] for x in part.scalars if x.kind == "scalar"]
        shapes = [self._allocated[y] for y in step.writes]
        return Binding(step.slots, offsets, layouts, numbers, shapes)

    def dense(self, node: Node) -> Layout:
        return Layout(node.shape, dense_strides(node.shape), node.dtype, self._device)

    def runner(self, layouts: Mapping[Node, Layout]) -> Runner:
        """Compile, and return a function of the graph's inputs, whose arrays lie like this."""
        known = {x: layout for x, layout in layouts.items() if layout.addressable}
        known |= {y: self.dense(y) for y in self._allocated}
        runners = [self._step_runner(step, known) for step in self.steps]
        is_one_kernel = len(runners) == 1 and self._outputs == [*self._allocated]
        if is_one_kernel and all(x in known for x in self.steps[0].reads):
            return runners[0]

        last_reads = {slot: place for place, step in enumerate(self.steps) for slot in step.slots}
        spent: list[list[int]] = [[] for _ in self.steps]
        for slot in last_reads.keys() - {self._slots[y] for y in self._outputs}:
            spent[last_reads[slot]].append(slot)
        steps = [*zip(runners, spent, strict=True)]
        outputs = [
            (self._slots[y], self._finisher(y, copies))
            for y, copies in zip(self._outputs, self._shares, strict=True)
        ]
        constants, scope = self._constants, partial(self._backend.scope, self._device)

        def run(inputs: Sequence[Any], with_codes: bool) -> Outcome:
            values = [*inputs, *constants]
            with scope():
                for step, slots in steps:
                    values += step(values, False)[0]
                    for slot in slots:
                        values[slot] = None
                return [finish(values[k]) if finish else values[k] for k, finish in outputs], None

        return run

    def _finisher(self, node: Node, copies: bool) -> Callable[[Array], Array] | None:
        finish = self._backend.finish
        if copies:
            return lambda y: finish(copy_of(y))
        return None if node in self._allocated else finish

    def _step_runner(self, step: Step, known: Mapping[Node, Layout]) -> Runner:
        backend, device, work = self._backend, self._device, step.work
        if isinstance(work, Node):
            return partial(_run_ordinary, backend, work, device, step.slots)

        def bound(layouts: Mapping[Node, Layout]) -> Runner:
            return self.kernels.runner(backend, device, work, self.binding(step, layouts))

        unknown = {x: k for x, k in zip(step.reads, step.slots, strict=True) if x not in known}
        if not unknown:
            return bound(known)
        runners: dict[Hashable, Runner] = {}

        def run(values: Any, with_codes: bool) -> Outcome:
            """What an ordinary call has returned may lie in any way."""
            arrays = [backend.adopt(values[slot]) for slot in unknown.values()]
            runner = runners.get(key := backend.signature(arrays))
            if runner is None and not all(backend.describe(x).addressable for x in arrays):
                arrays = [backend.convert(x, y.dtype) for x, y in zip(arrays, unknown, strict=True)]
                runner = runners.get(key := backend.signature(arrays))
            if runner is None:
                layouts = dict(zip(unknown, map(backend.describe, arrays), strict=True))
                runner = runners[key] = bound({**known, **layouts})
            for slot, x in zip(unknown.values(), arrays, strict=True):
                values[slot] = x
            return runner(values, False)

        return run


def _run_ordinary(
    backend: Backend,
    node: Node,
    device: str,
    slots: Sequence[int],
    values: Sequence[Any],
    with_codes: bool,
) -> Outcome:
    return [evaluate_node(backend, node, [values[slot] for slot in slots], device)], None


def _viewed_strides(view: Node, strides: Shape) -> tuple[Shape, int]:
    """Return the strides of a view and its offset, given the strides of its operand."""
    (x,) = view.operands
    if view.kind == "slice":
        axis, kept = view.params
        step = strides[axis]
        return (*strides[:axis], step * kept.step, *strides[axis + 1 :]), step * kept.start
    if view.kind == "permute":
        return tuple(strides[axis] for axis in view.params[0]), 0
    if view.kind == "reshape":  # It only adds and drops axes of extent 1.
        own = (stride for extent, stride in zip(x.shape, strides, strict=True) if extent != 1)
        return tuple(0 if extent == 1 else next(own) for extent in view.shape), 0
    own = (stride * (extent != 1) for extent, stride in zip(x.shape, strides, strict=True))
    return (*[0] * (view.ndim - x.ndim), *own), 0
