"""Applies a rule: what is the same for every operation's tangents and gradients."""

import operator
from collections.abc import Sequence
from functools import reduce

from ...dtypes import Domain
from ...types import Array, Shape
from .algebra import Algebra, broadcast_axes
from .rule import Derivatives, Point, Rule


def push_forward(algebra: Algebra, rule: Rule, at: Point, tangents: Derivatives) -> Derivatives:
    xp = algebra.xp
    device = next(tangent.device for tangent in tangents if tangent is not None)
    filled = [
        xp.broadcast_to(xp.zeros((), dtype=dtype, device=device), shape) if d is None else d
        for d, shape, dtype in zip(tangents, at.shapes, at.dtypes, strict=True)
    ]
    return rule.jvp(algebra, at, *filled)


def pull_back(algebra: Algebra, rule: Rule, at: Point, incoming: Derivatives) -> Derivatives:
    """Return the gradient of each operand. A matrix that the loss does not use gets zero."""
    if rule.fused_vjp and (fused := rule.fused_vjp(algebra, at, *incoming)):
        return fused
    pairs = zip(incoming, rule.results, strict=False)  # By-products come last, and have none.
    given = [(g, len(y.core)) for g, y in pairs if g is not None]
    if not given:
        return ()
    used = None
    gradients = list(rule.vjp(algebra, at, *incoming))
    for position, gradient in enumerate(gradients):
        if gradient is None or not at.wanted[position]:
            gradients[position] = None
            continue
        if rule.operation.domain is not Domain.PRODUCT and _may_hold_nan(algebra, gradient):
            used = _used(given) if used is None else used
            gradient = _zero_unless(algebra, used, gradient, len(rule.cores[position]))
        gradients[position] = _summed_to(gradient, at.shapes[position])
    return gradients


def _may_hold_nan(algebra: Algebra, x: Array) -> bool:
    return not algebra.can_read(x) or bool(algebra.xp.isnan(x.sum()))


def _used(gradients: Sequence[tuple[Array, int]]) -> Array:
    """Mark the matrices that have any gradient but zero."""
    marks = [g.any(tuple(range(-rank, 0))) if rank else g != 0 for g, rank in gradients]
    return reduce(operator.or_, marks)


def _zero_unless(algebra: Algebra, used: Array, gradient: Array, rank: int) -> Array:
    """Drop the NaN that a failed matrix makes of a zero."""
    batch = gradient.shape[: gradient.ndim - rank]
    if axes := broadcast_axes(used.shape, batch):
        used = used.any(axes).reshape(batch)
    kept = used[(..., *[None] * rank)]
    if algebra.is_watched(gradient):  # A sound zero has derivatives, which need not be zero.
        kept = kept | ~algebra.xp.isnan(gradient)
    return gradient.where(kept, 0)


def _summed_to(x: Array, shape: Shape) -> Array:
    axes = broadcast_axes(x.shape, shape)
    return x.sum(axes).reshape(shape) if axes else x
