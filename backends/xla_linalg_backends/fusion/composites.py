"""The forward and the backward formula of a composite that has no derivative of its own.

One problem is traced and differentiated, as a fused function is. The forward formula also returns
the factors that the backward one reads, so that no matrix is decomposed twice. If the batch shares
a matrix that is factored, a third formula does that once, ahead of both.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

from ..core.backend import Backend
from ..core.formula import Formula
from ..core.operation import Composite
from ..core.ops.matmul import MOST_SHARED_ENTRIES
from ..core.shapes import broadcast
from ..core.types import Array, Layout, Options, Outcome, Route, Runner, Shape, dense_strides
from . import graph as ir
from .backend import TracingBackend
from .backpropagation import gradients, varying
from .graph import Graph, Node
from .loops import LARGEST_MATRIX, VIEWS, is_product
from .lowering import INLINED, lower
from .passes import Places, first_reached

_WITHOUT_LAUNCH = ("input", "result", "reshape", "permute")  # in autograd's backward pass
_NOT_WORTH_STORING = (*VIEWS, "input", "call", "astype", "conj", "negative")


class CompositePasses:
    """Unless some operands are `shared`, it traces nothing until a device asks for a formula."""

    def __init__(
        self,
        backend: Backend,
        operation: Composite,
        options: Options,
        cores: tuple[tuple[Shape, str], ...],
        wanted: Places,
        shared: Places = (),
    ) -> None:
        self.operation, self._backend, self._options = operation, backend, options
        self._inputs = tuple(ir.array_input(k, *core) for k, core in enumerate(cores))
        self._wanted, self._shared, self._backward = wanted, shared, dict[Places, Formula]()
        self.hoisted = self._of_shared_operands() if shared else ()
        # It takes the operands and what is `hoisted`. It returns the outputs, the other
        # `residuals`, and last the codes or None.
        self.forward = self._formula(operation.name, (*self._inputs, *self.hoisted), _forward, self)

    @cached_property
    def _traced(self) -> tuple[tuple[Node, ...], Node | None]:
        on = TracingBackend(self._backend, records=True)
        outputs, codes = on.run(self.operation, *map(on.wrap, self._inputs), options=self._options)
        return tuple(y.node for y in outputs), None if codes is None else codes.node

    @property
    def outputs(self) -> tuple[Node, ...]:
        return self._traced[0]

    @cached_property
    def count(self) -> int:
        return len(self.outputs)

    @cached_property
    def _varying(self) -> set[Node]:
        return varying(self.outputs, [self._inputs[place] for place in self._wanted])

    @cached_property
    def live(self) -> Places:
        """The places of the outputs that have a derivative."""
        return tuple(place for place, y in enumerate(self.outputs) if y in self._varying)

    @cached_property
    def has_several_steps(self) -> bool:
        """A lone call has a backward kernel of its own."""
        steps = [x for x in ir.ordered(self.outputs) if x in self._varying or x.kind == "call"]
        steps = [x for x in steps if x.kind not in _WITHOUT_LAUNCH]
        return len(steps) > 1 or any(x.kind != "call" or x.params[0] in INLINED for x in steps)

    def _of_shared_operands(self) -> Sequence[Node]:
        """Return what both passes read of the work on them alone, if that factors a matrix."""
        outputs, codes = self._traced
        roots = self._lowered([*outputs, *([codes] if codes else []), *self._context])
        nodes, shared = ir.ordered(roots), [self._inputs[place] for place in self._shared]
        own = _reached(nodes, [x for x in nodes if x.kind == "input" and x not in shared])
        alone = _reached(nodes, shared) - own
        if not any(x.kind == "call" and x.name != "matmul" for x in alone):
            return ()
        stored = {x for x in alone if x.kind not in _NOT_WORTH_STORING}
        return first_reached(roots, {x for x in stored if x.name not in _NOT_WORTH_STORING})

    @cached_property
    def residuals(self) -> Sequence[Node]:
        return *self._own_residuals, *self.hoisted

    @cached_property
    def _own_residuals(self) -> Sequence[Node]:
        calls = {x for x in ir.ordered(self._lowered(self.outputs)) if x.kind == "call"}
        needed = self._lowered(self._context)
        results = {x for x in ir.ordered(needed) if x.kind in ("result", "codes")}
        factors = {x for x in results if x.operands[0] in calls and not is_product(x)}
        found = first_reached(needed, factors.union(self.hoisted))
        return [x for x in found if x not in self.hoisted]

    @cached_property
    def saved(self) -> Places:
        """The places of the operands on which the gradients depend."""
        nodes = ir.ordered(self._context)
        return tuple(place for place, x in enumerate(self._inputs) if x in nodes)

    def forward_route(
        self, layouts: Sequence[Layout], batches: Sequence[Shape], sums: bool = False
    ) -> Route | None:
        """Return None unless each pass has a kernel, and they spare launches.

        If it `sums`, the one result is the sum over the batch.
        """
        planner, whole = self._backend.planner, broadcast(batches, batches)
        batch, device = () if sums else whole, layouts[0].device

        def dense(nodes: Sequence[Node], batch: Shape) -> list[Layout]:
            shapes = ((batch + y.shape, y.dtype) for y in nodes)
            return [Layout(x, dense_strides(x), dtype, device) for x, dtype in shapes]

        if self.operation.summing and self._suits_a_tall_product(batches, sums, device):
            return None
        shared = [batches[place] for place in self._shared]
        hoisted = dense(self.hoisted, broadcast(shared, shared))
        forward = planner.generated(self.forward, [*layouts, *hoisted], [()] * sums)
        # A product of a stack with a shared operand may be a single call only in one problem.
        is_tall = self.operation.summing and (sums or any(own != whole for own in batches))
        if not (forward and (self.has_several_steps or is_tall)):
            return None
        read = [*(layouts[place] for place in self.saved), *dense(self._own_residuals, batch)]
        read += [*hoisted, *dense([self.outputs[place] for place in self.live], batch)]
        if not planner.generated(self.backward(self.live), read, batches):
            return None
        return self._after_hoisted(forward, layouts) if self.hoisted else forward

    @property
    def hoisting(self) -> Formula:
        """It takes the shared operands, and returns what is `hoisted`."""
        name, taken = f"{self.operation.name}_shared", tuple(self._inputs[k] for k in self._shared)
        return self._formula(name, taken, _replayed, taken, *self.hoisted)

    def _suits_a_tall_product(self, batches: Sequence[Shape], sums: bool, device: str) -> bool:
        """Say whether a contraction is quicker by parts, with the batch as the rows of a matrix."""
        kernels, pairs = self._backend.kernels(device), [*zip(self._inputs, batches, strict=True)]
        fused = kernels if isinstance(kernels, str) else kernels.fused()
        if isinstance(fused, str) or (len(pairs) != 2 and any(x.ndim > 1 for x, y in pairs if y)):
            return False
        shared = [x for x, own in pairs if not own] + [*(self.outputs if sums else ())]
        return any(
            x.ndim > 2 or max(x.shape) > LARGEST_MATRIX or x.dtype not in fused.quick_products
            for x in shared
            if math.prod(x.shape) > MOST_SHARED_ENTRIES
        )

    def _after_hoisted(self, forward: Route, layouts: Sequence[Layout]) -> Route | None:
        """Return a route from the operands alone to the outputs, all residuals and the codes."""
        shared = self._shared
        first = self._backend.planner.generated(self.hoisting, [layouts[k] for k in shared])

        def prepare() -> Runner:
            assert first
            run_first, run_second = first.prepare(), forward.prepare()

            def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
                hoisted, _ = run_first([arrays[place] for place in shared], False)
                *results, codes = run_second([*arrays, *hoisted], False)[0]
                return [*results, *hoisted, codes], None

            return run

        return first and forward._replace(prepare=prepare)

    def forward_nodes(self) -> tuple[Sequence[Node], Sequence[Node | None]]:
        """Return what the `forward` formula takes, and what it returns."""
        outputs, codes = self._traced
        results = *self._lowered(outputs), *self._own_residuals, codes and self._lowered([codes])[0]
        return (*self._inputs, *self.hoisted), results

    def backward(self, used: Places) -> Formula:
        """It takes the `saved` operands, the `residuals`, and these outputs' gradients.

        It returns the gradient of each operand, or None.
        """
        if used not in self._backward:
            self._backward[used] = self._new_backward(used)
        return self._backward[used]

    def _new_backward(self, used: Places) -> Formula:
        taken = *(self._inputs[place] for place in self.saved), *self.residuals
        taken += tuple(map(self._incoming, used))
        found = iter(self._lowered(self._gradients(used)))
        results = [next(found) if k in self._wanted else None for k in range(len(self._inputs))]
        return self._formula(f"{self.operation.name}_backward", taken, _replayed, taken, *results)

    def _incoming(self, place: int) -> Node:
        y = self.outputs[place]
        return ir.array_input(len(self._inputs) + place, y.shape, y.dtype)

    def _gradients(self, used: Places) -> tuple[Node, ...]:
        outputs, inputs = [self.outputs[k] for k in used], [self._inputs[k] for k in self._wanted]
        return gradients(self._backend, outputs, [*map(self._incoming, used)], inputs)

    @cached_property
    def _context(self) -> tuple[Node, ...]:
        return self._gradients(self.live)

    def _lowered(self, roots: Sequence[Node]) -> tuple[Node, ...]:
        """Values come from the whole decomposition, if any gradient needs its vectors."""
        graph = Graph((), (*roots, *self._context))
        return lower(self._backend, graph, has_batch=False).outputs[: len(roots)]

    @staticmethod
    def _formula(
        name: str, taken: Sequence[Node], function: Callable[..., list[Array]], *options: object
    ) -> Formula:
        return Formula(name, function, options, tuple(x.ndim for x in taken), least_steps=0)


composite_passes = lru_cache(1024)(CompositePasses)


def shared_operands(
    backend: Backend, layouts: Sequence[Layout], batches: Sequence[Shape]
) -> Places:
    """Return the places of the operands that problems share, if a kernel could factor them once."""
    kernels, whole = backend.kernels(layouts[0].device), broadcast(batches, batches)
    sizes = [math.prod(x.shape[len(own) :]) for x, own in zip(layouts, batches, strict=True)]
    if isinstance(kernels, str) or not all(0 < n <= LARGEST_MATRIX**2 for n in sizes):
        return ()
    return tuple(place for place, own in enumerate(batches) if own != whole)


def _reached(nodes: Sequence[Node], sources: Sequence[Node]) -> set[Node]:
    """Return the sources, and those of the ordered nodes that depend on any."""
    found = {*sources}
    for x in nodes:
        if not found.isdisjoint(x.operands):
            found.add(x)
    return found


def _forward(on: TracingBackend, arrays: Sequence[Array], passes: CompositePasses) -> list[Array]:
    taken, results = passes.forward_nodes()
    return _replayed(on, arrays, taken, *results)


def _replayed(
    on: TracingBackend, arrays: Sequence[Array], taken: Sequence[Node], *results: Node | None
) -> list[Array]:
    given = {x: array.node for x, array in zip(taken, arrays, strict=True)}
    return [y and on.wrap(*ir.substitute([y], given)) for y in results]
