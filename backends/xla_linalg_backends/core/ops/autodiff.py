"""Applies a `Derivative`: what is the same for every operation's tangents and gradients."""

import cmath
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ..arrays import device_of, mirrored
from ..derivative import Derivatives, Point
from ..dtypes import Domain
from ..types import Array
from .algebra import Algebra, broadcast_axes


def push_forward(on: Algebra, at: Point, tangents: Derivatives) -> Derivatives:
    """Return the tangent of each result. At least one operand has one."""
    xp, derivative = on.xp, at.operation.derivative
    assert derivative
    device = next(device_of(tangent) for tangent in tangents if tangent is not None)
    filled = [
        xp.broadcast_to(xp.zeros((), dtype=dtype, device=device), shape) if d is None else d
        for d, shape, dtype in zip(tangents, at.shapes, at.dtypes, strict=True)
    ]
    for position in derivative.hermitian if on.differentiates_triangles else ():
        filled[position] = _as_lower(at, mirrored(xp, _as_lower(at, filled[position])))
    return derivative.jvp(on, at, *filled)


def pull_back(on: Algebra, at: Point, incoming: Derivatives, summed: bool = True) -> Derivatives:
    """Return the gradient of each operand. A matrix that the loss does not use gets zero.

    Unless `summed`, a gradient may keep the axes along which its operand is broadcast.
    """
    xp, operation, derivative = on.xp, at.operation, at.operation.derivative
    assert derivative
    pairs = zip(incoming, operation.outputs, strict=False)  # Residuals come last, and have none.
    given = [(g, len(y.core)) for g, y in pairs if g is not None]
    if not given:
        return ()
    used = None
    gradients = list(derivative.vjp(on, at, *incoming))
    for position, gradient in enumerate(gradients):
        if gradient is None or not at.wanted[position]:
            gradients[position] = None
            continue
        if operation.domain is not Domain.PRODUCT and _may_hold_nan(on, gradient):
            used = _used(xp, given) if used is None else used
            gradient = _zero_unless(on, used, gradient, len(operation.cores[position]))
        shape = at.shapes[position]
        if summed and (axes := broadcast_axes(gradient.shape, shape)):
            gradient = xp.reshape(xp.sum(gradient, axis=axes), shape)
        if on.differentiates_triangles and position in derivative.hermitian:
            gradient = _as_lower(at, on.lower_half(_as_lower(at, gradient + on.adjoint(gradient))))
        gradients[position] = gradient
    return gradients


def _as_lower(at: Point, x: Array) -> Array:
    """Move the triangle that is read below the diagonal, or back."""
    assert at.operation.derivative
    options = dict(zip(at.operation.derivative.options, at.options, strict=False))
    return x.mT if options.get("upper") else x


def _may_hold_nan(on: Algebra, x: Array) -> bool:
    if on.speculates:
        return on.may_hold(on.xp.isnan(x))
    return not on.can_read(x) or cmath.isnan(x.sum().item())


def _used(xp: Any, gradients: Sequence[tuple[Array, int]]) -> Array:
    """Mark the matrices that have any gradient but zero."""
    marks = [xp.any(g, axis=tuple(range(-rank, 0))) if rank else g != 0 for g, rank in gradients]
    return reduce(operator.or_, marks)


def _zero_unless(on: Algebra, used: Array, gradient: Array, rank: int) -> Array:
    """Drop the NaN that a failed matrix makes of a zero."""
    xp, batch = on.xp, gradient.shape[: gradient.ndim - rank]
    if axes := broadcast_axes(used.shape, batch):
        used = xp.reshape(xp.any(used, axis=axes), batch)
    kept = used[(..., *[None] * rank)]
    if on.is_watched(gradient):  # A sound zero has derivatives, which need not be zero.
        kept = kept | ~xp.isnan(gradient)
    return xp.where(kept, gradient, 0)
