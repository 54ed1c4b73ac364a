"""How the call for one item becomes a call for many, along a new first axis."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from string import ascii_letters
from typing import Any, NamedTuple

from xla_linalg_backends import registry
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.operation import Operation
from xla_linalg_backends.core.ops.einsum import EINSUM, labelled
from xla_linalg_backends.core.ops.multi_dot import MULTI_DOT
from xla_linalg_backends.core.ops.norms.norms import FALLIBLE_NORM, NORM, VECTOR_NORM
from xla_linalg_backends.core.ops.products import CROSS, OUTER, TENSORDOT, VECDOT, contracted_axes
from xla_linalg_backends.core.plan.tracing import trace
from xla_linalg_backends.core.shapes import Cores, Problem, normalized_axes
from xla_linalg_backends.core.types import Array, Layout, Shape

from ..linalg._dispatch import Probe, Probed, call

Item = tuple[Any, ...]  # the positional arguments of one call

_ITEMS = "#"  # the label of the new axis


class Stacking(NamedTuple):
    backend: Backend
    operation: Operation
    operands: Sequence[Array]  # of one item
    layouts: Sequence[Layout]
    function: Callable[..., Any] | None  # It takes the stacks, unless the items must run alone.
    shapes: Mapping[int, Shape]  # of an item in a stack, by the argument's position
    results: Sequence[Shape] = ()  # of an item, where a stack has more axes of extent 1

    def arrays(self, items: Sequence[Item]) -> list[Array]:
        return [*self.operands, *(item[k] for item in items[1:] for k in self.shapes)]

    def run(self, items: Sequence[Item]) -> Any:
        backend, device, arguments = self.backend, self.layouts[0].device, [*items[0]]
        # An operand that all items share is broadcast, and so is factored only once.
        varied = [k for k in self.shapes if any(item[k] is not arguments[k] for item in items)]

        def stacked(arrays: Sequence[Array], with_codes: bool) -> Any:
            assert self.function
            with backend.scope(device):
                for k, shape in self.shapes.items():
                    some = items if k in varied or not varied else items[:1]
                    arguments[k] = _reshaped(backend.stack([item[k] for item in some]), shape)
            return self.function(*arguments)

        return backend.safe_in_graphs(stacked, device)(self.arrays(items), False)

    def split(self, result: Any) -> Sequence[Any]:
        outputs = [*result] if isinstance(result, tuple) else [result]
        outputs[: len(self.results)] = map(_reshaped, outputs, self.results)
        parts = [*map(self.backend.unstack, outputs)]
        return [*map(type(result), *parts)] if isinstance(result, tuple) else parts[0]


def _reshaped(stack: Array, shape: Shape) -> Array:
    return stack if stack.shape[1:] == shape else stack.reshape((stack.shape[0], *shape))


def stacking(
    function: Callable[..., Any],
    item: Item,
    positions: Sequence[int],
    keywords: Mapping[str, Any],
) -> Stacking:
    """The item has its arrays at these positions. Bad input raises as the call itself would."""
    probes = [Probe(x) if k in positions else x for k, x in enumerate(item)]
    try:
        function(*probes, **keywords)
    except Probed as probed:
        operation, given, options = probed.operation, probed.operands, probed.options
        arrays = probed.arrays
    backend = registry.common_library(operation.name, arrays)
    if not isinstance(backend, Backend):
        raise TypeError(f"{operation.name}: {backend.name} makes its own batches.")
    layouts = backend.planner.describe(operation, arrays)
    problem = backend.planner.check(operation, layouts, options)[0]
    shapes = [x.shape for x in layouts]
    found = Stacking(backend, operation, arrays, layouts, None, {})
    has_array_options = sum(isinstance(x, Probe) for x in given) < len(positions)
    if operation.returns_view or has_array_options or any(0 in shape for shape in shapes):
        return found
    if rewritten := _with_other_axes(operation, shapes, options):
        found = found._replace(function=partial(_call, *rewritten, positions))
        if operation in (VECDOT, CROSS):
            shapes = _aligned(shapes, [0] * len(shapes))
    elif stacked := _with_one_batch(operation, problem, shapes):
        found, shapes = found._replace(function=partial(function, **keywords)), stacked
        if problem.missing:
            dense = tuple(x.as_dense(x.shape, x.dtype) for x in layouts)
            found = found._replace(results=_result_shapes(backend, operation, dense, options))
    by_probe = dict(zip(map(id, given), shapes, strict=True))
    return found._replace(shapes={k: by_probe[id(probes[k])] for k in positions})


def _call(operation: Operation, options: Any, positions: Sequence[int], *item: Any) -> Array:
    return call(operation, [item[k] for k in positions], options)[0]


def _with_one_batch(
    operation: Operation, problem: Problem, shapes: Sequence[Shape]
) -> list[Shape] | None:
    """Give each operand all the batch axes. A stack of vectors would pass for a matrix."""
    ranks = problem.core_ranks
    if not ranks or (operation is MULTI_DOT and 1 in ranks):
        return None
    if not problem.missing:
        return _aligned(shapes, ranks)
    if not isinstance(operation.shapes, Cores):
        return None
    cores = operation.cores[: len(shapes)]
    matrices = [
        tuple(problem.sizes[axis] for axis in core) if len(shape) < len(core) else shape
        for shape, core in zip(shapes, cores, strict=True)
    ]
    return _aligned(matrices, [*map(len, cores)])


def _aligned(shapes: Sequence[Shape], ranks: Sequence[int]) -> list[Shape]:
    depths = [len(shape) - rank for shape, rank in zip(shapes, ranks, strict=True)]
    return [(1,) * (max(depths) - k) + shape for shape, k in zip(shapes, depths, strict=True)]


@lru_cache(256)
def _result_shapes(
    backend: Backend, operation: Operation, layouts: tuple[Layout, ...], options: Any
) -> list[Shape]:
    return [y.shape for y in trace(backend, operation, layouts, options).outputs]


def _with_other_axes(
    operation: Operation, shapes: Sequence[Shape], options: Any
) -> tuple[Operation, tuple[Any, ...]] | None:
    """Rewrite a call whose options name axes, or that takes all of them."""
    first = shapes[0]
    if operation in (VECTOR_NORM, NORM, FALLIBLE_NORM) and first:
        axes, keepdims, order = options
        if axes is None and order is None:
            operation, order = VECTOR_NORM, 2.0
        axes = range(len(first)) if axes is None else normalized_axes(axes, first)
        return operation, (tuple(axis - len(first) for axis in axes), keepdims, order)
    if operation in (VECDOT, CROSS):
        return operation, (options[0] if options[0] < 0 else options[0] - len(first),)
    if operation is EINSUM and len(shapes) > 1:  # That of one operand may be a view.
        return _as_einsum(*labelled(options[0], [*map(len, shapes)]))
    if operation in (TENSORDOT, OUTER):
        left, right = contracted_axes(shapes, options[0] if options else 0)
        shared = dict(zip(right, left, strict=True))
        a = ascii_letters[: len(first)]
        b = "".join(ascii_letters[shared.get(k, len(a) + k)] for k in range(len(shapes[1])))
        return _as_einsum([a, b], "".join(x for x in a + b if (x in a) != (x in b)))
    return None


def _as_einsum(terms: Sequence[str], result: str) -> tuple[Operation, tuple[str]] | None:
    labels = dict.fromkeys(_ITEMS + "".join(terms))
    if len(labels) > len(ascii_letters):
        return None
    subscripts = f"{','.join(_ITEMS + term for term in terms)}->{_ITEMS}{result}"
    letters = dict(zip(map(ord, labels), ascii_letters, strict=False))
    return EINSUM, (subscripts.translate(letters),)
