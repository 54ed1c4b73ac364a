"""Runs all of a call's backward pass as one generated kernel, where the device has one."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..backend import Backend
from ..derivative import Derivatives, Point
from ..formula import Formula
from ..operation import Operation
from ..types import Array, Options, Runner, Shape
from .algebra import Algebra
from .autodiff import pull_back


class _Rule(NamedTuple):
    """All that the formula depends on, beside the arrays that it reads."""

    operation: Operation
    options: Options
    cores: tuple[Shape, ...]  # of all the operands
    dtypes: tuple[Hashable, ...]
    wanted: tuple[bool, ...]
    given: tuple[bool, ...]  # which results have a gradient


def generated_gradients(
    backend: Backend, at: Point, given: tuple[bool, ...], arrays: Sequence[Array]
) -> Runner | None:
    """Return a runner that does what `pull_back` does, if there is one. It reports no failure.

    It takes arrays like these: the saved operands and results, and the gradients that are given.
    """
    operation, layouts = at.operation, [*map(backend.describe, arrays)]
    if any(0 in shape for shape in at.shapes):
        return None
    ranks, result_ranks = [*map(len, operation.cores)], [len(y.core) for y in operation.outputs]
    splits = [len(shape) - rank for shape, rank in zip(at.shapes, ranks, strict=True)]
    cores = tuple(tuple(shape[split:]) for shape, split in zip(at.shapes, splits, strict=True))
    batches = [tuple(shape[:split]) for shape, split in zip(at.shapes, splits, strict=True)]
    read = [
        *(ranks[place] for place in at.operands),
        *result_ranks[: len(at.results)],
        *(rank for rank, has_gradient in zip(result_ranks, given, strict=False) if has_gradient),
    ]
    rule = _Rule(operation, at.options, cores, tuple(at.dtypes), tuple(at.wanted), given)
    formula = Formula(
        f"{operation.name}_backward", _gradients, (rule,), tuple(read), by_parts=_gradients
    )
    route = backend.planner.generated(formula, layouts, batches)
    return route.prepare() if route else None


def _gradients(backend: Backend, arrays: Sequence[Array], rule: _Rule) -> Derivatives:
    operation, options, cores, dtypes, wanted, given = rule
    assert operation.derivative
    saved, first_gradient = operation.derivative.saves_operands, len(arrays) - sum(given)
    operands, results = dict(zip(saved, arrays, strict=False)), arrays[len(saved) : first_gradient]
    last = max(place for place, has_gradient in enumerate(given) if has_gradient)
    batch = arrays[-1].shape[: arrays[-1].ndim - len(operation.outputs[last].core)]
    shapes = [(*batch, *core) for core in cores]
    at = Point(operation, operands, results, options, shapes, dtypes, wanted)
    remaining = iter(arrays[first_gradient:])
    found = pull_back(Algebra(backend), at, [next(remaining) if x else None for x in given])
    return [
        None if g is None else backend.xp.broadcast_to(backend.xp.astype(g, dtype), shape)
        for g, shape, dtype in zip([*found, *[None] * len(cores)], shapes, dtypes, strict=False)
    ]
