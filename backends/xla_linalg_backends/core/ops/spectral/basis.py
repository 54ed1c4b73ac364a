"""Chooses the basis of a repeated value's subspace in which a tangent is diagonal.

Any basis of its subspace is a valid result, but only one that makes the tangent diagonal there has
a derivative (degenerate perturbation theory). In that basis, forward mode is exact for every loss
that is differentiable. In another, it gives these vectors NaN.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ...arrays import at_least
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...dtypes import real_of
from ...operation import Composite, Operation, Output
from ...plan.recording import Recorder
from ...shapes import Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from .pairs import largest

# `align(algebra, results, *operands, *tangents)` returns the results in the new basis.
Align = Callable[..., Sequence[Array]]
_Kind = TypeVar("_Kind", bound=Operation)


def shrunk(xp: Any, x: Array) -> Array:
    """Scale each matrix to a 2-norm under a half. Entries that are not finite count as zero."""
    x = xp.where(xp.isfinite(x), x, 0)
    sizes = xp.abs(x)
    norm = xp.maximum(*(largest(xp, xp.sum(sizes, axis=k, keepdims=True)) for k in (-1, -2)))
    return x / at_least(xp, norm, xp.finfo(norm.dtype).smallest_normal) * 0.45


def _place_of_values(outputs: Sequence[Output]) -> int:
    return [len(y.core) for y in outputs].index(1)


def with_choice_of_basis(
    whole: Derivative, cores: Cores, outputs: tuple[Output, ...], align: Align
) -> Derivative:
    """In forward mode, align the results first, and record a step that is given them."""
    arity, place = len(cores.operands), _place_of_values(outputs)
    # The values go last, since real ones must not be promoted.
    order = sorted(range(len(outputs)), key=lambda i: i == place)
    shapes = Cores((*cores.operands, *(outputs[i].core for i in order)))

    def copies(backend: Backend, *arrays: Array) -> Outcome:
        xp, problem = backend.xp, shapes([x.shape for x in arrays], ())
        found = dict(zip(order, arrays[arity:], strict=True))
        results = (xp.broadcast_to(found[i], problem.shape(y.core)) for i, y in enumerate(outputs))
        return [xp.astype(y, y.dtype, copy=True) for y in results], None

    def jvp(on: Algebra, at: Point, *tangents: Array) -> Derivatives:
        return whole.jvp(on, at, *tangents[:arity])

    given = Composite(
        f"{whole.name}_in_basis",
        shapes,
        copies,
        can_fail=False,
        promoted_operands=len(shapes.operands) - (outputs[place].dtype is real_of),
        outputs=outputs,
        derivative=replace(whole, jvp=jvp, name=""),
    )

    def record(recorder: Recorder, operation: Operation, *arrays: Array) -> Outcome | None:
        tangents = [*map(recorder.tangent, arrays)]
        if all(d is None for d in tangents):
            return None
        on = Algebra(recorder.plain)
        points = [on.detach(x) for x in arrays]
        results, codes = recorder.apply(operation, points, ())
        directions = [
            on.xp.zeros_like(x) if d is None else on.detach(d)
            for x, d in zip(points, tangents, strict=True)
        ]
        results = align(on, results, *points, *directions)
        return recorder.apply(given, (*arrays, *(results[i] for i in order)), ())[0], codes

    return replace(whole, record=record)


def values_only(name: str, whole: _Kind, portable: Callable[..., Outcome]) -> _Kind:
    """Declare the values of a decomposition, which are differentiated by way of its vectors."""
    derivative, place = whole.derivative, _place_of_values(whole.outputs)
    assert derivative

    def with_vectors(on: Algebra, at: Point) -> Point:
        return at._replace(results=on.run(whole, *at.operands.values()))

    def jvp(on: Algebra, at: Point, *tangents: Array) -> Derivatives:
        return (derivative.jvp(on, with_vectors(on, at), *tangents)[place],)

    def vjp(on: Algebra, at: Point, gvalues: Array) -> Derivatives:
        gradients = [gvalues if i == place else None for i in range(len(whole.outputs))]
        return derivative.vjp(on, with_vectors(on, at), *gradients)

    def record(recorder: Recorder, operation: Operation, *arrays: Array) -> Outcome | None:
        if not recorder.expects_a_derivative(arrays):
            return None
        outputs, codes = recorder.apply(whole, arrays, ())  # One decomposition, and not two.
        return (outputs[place],), codes

    operands = tuple(range(len(whole.cores)))
    return type(whole)(
        name,
        whole.shapes,
        portable,
        bad_pivot=whole.bad_pivot,
        skips_repeats=whole.skips_repeats,
        outputs=(whole.outputs[place],),
        derivative=Derivative(
            jvp,
            vjp,
            saves_operands=operands,
            saves_results=0,
            hermitian=derivative.hermitian,
            record=record,
        ),
    )
