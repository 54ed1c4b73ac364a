"""The factors of a pseudo-inverse, with errors that do not depend on the units of the columns.

An SVD errs by eps times the largest column. So a matrix whose columns differ in size is factored
again, with each scaled to a norm near 1. That is as accurate as QR, and its singular values show
which columns are dependent. Least squares takes its default cut-off there, except that a column
which is rounding noise beside the others counts as zero. spectral/least_squares.hpp does the
same with Jacobi's method, which needs no scaling.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from ...arrays import adjoint, device_of, is_complex
from ...types import Array, Shape
from .toolkit import Toolkit

_MOST_RATIO = 8  # Within this ratio, eps times the largest is within a digit of eps times each.
MOST_CONDITION = 32  # Beyond it, a large residual costs more than the rounding of b does.
_NOISE = 2  # in epsilons of the largest column
_BLOCK_ROWS = 64  # A longer sum can lose more than the default cut-off allows for.


class Factors(NamedTuple):
    """The pseudo-inverse is `right @ left^H`. Columns that are cut off are zero."""

    left: Array  # an orthonormal basis of the range
    right: Array
    row_basis: Array  # The projector on the null space is I - row_basis @ row_basis^H,
    free: Array  # in the rows and columns that this marks. In the others it is exactly zero.
    rank: Array


def significant(values: Array, rtol: Array | float) -> Array:
    largest = values[..., : min(1, values.shape[-1])]
    return values > largest * (rtol if isinstance(rtol, float) else rtol[..., None])


def kept_reciprocals(xp: Any, values: Array, kept: Array) -> Array:
    return xp.where(kept, 1 / xp.where(kept, values, 1), 0)


def truncated(on: Toolkit, u: Array, values: Array, vh: Array, kept: Array) -> Factors:
    xp = on.xp
    v, rank = adjoint(xp, vh), xp.count_nonzero(kept, axis=-1)
    right = v * kept_reciprocals(xp, values, kept)[..., None, :]
    if kept.shape != values.shape or on.may_hold(~kept):
        u, v = (xp.where(kept[..., None, :], x, 0) for x in (u, v))
    free = xp.broadcast_to(rank[..., None] < v.shape[-2], (*rank.shape, v.shape[-2]))
    return Factors(u, right, v, free, rank)


def block_shape(shape: Shape) -> Shape | None:
    """Return the shape of a long matrix's stack of blocks, or None for any other matrix."""
    *batch, m, n = shape
    count = -(-m // max(_BLOCK_ROWS, 4 * n))
    return (*batch, count, -(-m // count), n) if count > 1 and 0 not in shape else None


def blocked_qr(on: Toolkit, a: Array) -> Sequence[Array]:
    """Factor blocks of rows, and then their stacked triangles, so that no sum is long."""
    xp, (*batch, m, n) = on.xp, a.shape
    shape = block_shape(tuple(a.shape))
    if shape is None:
        return on.qr(a)
    count, rows = shape[-3:-1]
    padding = xp.zeros((*batch, count * rows - m, n), dtype=a.dtype, device=device_of(a))
    q, triangles = on.qr(xp.reshape(xp.concat([a, padding], axis=-2), shape))
    combination, r = blocked_qr(on, xp.reshape(triangles, (*batch, count * n, n)))
    q = on.product(q, xp.reshape(combination, (*batch, count, n, n)))
    return xp.reshape(q, (*batch, count * rows, n))[..., :m, :], r


def solution(on: Toolkit, a: Array, factors: Factors, values: Array, b: Array) -> Array:
    """Apply one factor after another, and again to the residual where that may gain digits.

    A product with the pseudo-inverse itself is not backward stable.
    """
    xp, rows, right = on.xp, adjoint(on.xp, factors.left), factors.right
    x = on.product(right, on.product(rows, b))
    if 0 in a.shape:
        return x
    refined = (values[..., -1] < values[..., 0] / _MOST_RATIO) | (max(a.shape[-2:]) > _BLOCK_ROWS)
    if not on.may_hold(refined):
        return x
    step = on.product(right, on.product(rows, b - on.product(a, x)))
    return xp.where(refined[..., None, None], x + step, x)


def least_squares_factors(
    on: Toolkit, a: Array, rtol: Array, default: bool
) -> tuple[Factors, Array]:
    """Return the factors and the singular values, to which `rtol` refers unless it is a default."""
    xp = on.xp
    if block_shape(tuple(a.shape)):
        q, r = blocked_qr(on, a)
        factors, values = least_squares_factors(on, r, rtol, default)
        return factors._replace(left=on.product(q, factors.left)), values
    u, values, vh = on.svd(a)
    kept = significant(values, rtol)
    plain = truncated(on, u, values, vh, kept)
    values = xp.broadcast_to(values, kept.shape)
    if 0 in a.shape or not on.may_hold(suspect := values[..., -1] < values[..., 0] / _MOST_RATIO):
        return plain, values
    weights = (values / xp.where(values[..., :1] > 0, values[..., :1], 1))[..., None, :]
    squares = on.product(weights * weights, xp.real(vh * xp.conj(vh)))[..., 0, :]  # of the columns
    uneven = suspect & (_MOST_RATIO**2 * xp.min(squares, axis=-1) < xp.max(squares, axis=-1))
    if not default:  # A user's tolerance cuts off singular values of the unscaled matrix.
        uneven = uneven & (kept[..., -1] | (rtol == 0))
    tolerance = [rtol[..., None, None]] if default else []
    left, right, *others = on.amended(uneven, plain, partial(_equilibrated, on), a, *tolerance)
    if a.shape[-2] > a.shape[-1]:  # Otherwise full rank leaves no residual.
        sensitive = values[..., -1] < values[..., 0] / MOST_CONDITION
        left, right = on.amended(sensitive, (left, right), partial(_realigned, on), a, left, right)
    return Factors(left, right, *others), values


def _column_norms(xp: Any, a: Array) -> Array:
    sizes = xp.abs(a)
    peaks = xp.max(sizes, axis=-2)
    sizes = sizes / xp.where(peaks > 0, peaks, 1)[..., None, :]
    return peaks * xp.sqrt(xp.sum(sizes * sizes, axis=-2))


def _noise_level(xp: Any, norms: Array, is_wide: bool) -> Array:
    """Return the greatest norm of a column that is rounding noise.

    A column is noise if it is tiny beside the largest, and also far below the next larger one. That
    spares the powers in a polynomial fit, which can span more than 1 / eps in small steps.
    A wide matrix's shortest solution hardly uses small columns.
    """
    eps = float(xp.finfo(norms.dtype).eps)
    is_noise = norms <= _NOISE * eps * xp.max(norms, axis=-1, keepdims=True)
    if not is_wide:
        own, others = norms[..., None], norms[..., None, :]
        is_noise = is_noise & ~xp.any((own < others) & (others * eps ** (2 / 3) < own), axis=-1)
    return xp.max(xp.where(is_noise, norms, 0), axis=-1, keepdims=True)


def _equilibrated(on: Toolkit, a: Array, tolerance: Array | None = None) -> Factors:
    """Without a tolerance, only what is exactly zero is cut off."""
    xp, (m, n) = on.xp, a.shape[-2:]
    limits, norms = xp.finfo(a.dtype), _column_norms(xp, a)
    noise = 0 if tolerance is None else _noise_level(xp, norms, is_wide=m < n)
    nonzero = norms > noise + float(limits.smallest_normal)
    norms = 2.0 ** xp.round(xp.log2(xp.where(nonzero, norms, 1)))  # Scaling by these is exact.
    inverse_norms = kept_reciprocals(xp, norms, nonzero)
    u, values, vh = on.svd(a * inverse_norms[..., None, :])
    kept = significant(values, 0.0 if tolerance is None else tolerance[..., 0, 0])
    places = xp.arange(min(m, n), device=device_of(a))
    kept = kept & (places < xp.count_nonzero(nonzero, axis=-1)[..., None])
    left, right, v, _, rank = truncated(on, u, values, vh, kept)

    reciprocals = kept_reciprocals(xp, values, kept)
    free, scales = nonzero, xp.max(xp.where(nonzero, norms, 0), axis=-1, keepdims=True)
    if m >= n:
        # Unknowns are linked if they share a null vector, beyond that vector's rounding.
        null = xp.where(kept[..., None] | ~nonzero[..., None, :], 0, vh)
        sizes = xp.abs(on.product(adjoint(xp, null), null))
        rounding = 8 * float(limits.eps) * values[..., 0] * xp.max(reciprocals, axis=-1)
        linked = (sizes > rounding[..., None, None]) | (sizes > 0.25 / n)
        free, scales = xp.any(linked, axis=-1), _largest_in_group(xp, norms, linked)
    deficient = xp.any(free, axis=-1)[..., None, None]
    if on.may_hold(deficient):
        # Groups that are not linked can be weighted apart. With a greatest weight of 1 in each, the
        # rounding of one moves the others least.
        weights = xp.where(free, norms / xp.where(free, scales, 1), 1)[..., None]
        shortest, v = _shortest(on, xp.where(nonzero[..., None], v, 0), kept, weights)
        right = xp.where(deficient, shortest * reciprocals[..., None, :], right)
    return Factors(left, right * inverse_norms[..., None], v, free | ~nonzero, rank)


def _realigned(on: Toolkit, a: Array, left: Array, right: Array) -> Sequence[Array]:
    """Take the basis of the range from the matrix itself, where half of its digits are right.

    A factorisation's is off by eps times the condition number, which lets a large residual in.
    """
    xp, basis = on.xp, _accurate_product(on, a, right)
    drift = xp.max(xp.abs(basis - left), axis=(-2, -1), keepdims=True)
    near = drift < float(xp.finfo(a.dtype).eps) ** 0.5
    identity = xp.eye(left.shape[-1], dtype=a.dtype, device=device_of(a))
    step = (identity - on.product(adjoint(xp, basis), basis)) / 2  # Newton's, to orthonormality
    return [
        xp.where(near, x + on.product(x, step), old) for x, old in ((basis, left), (right, right))
    ]


def _accurate_product(on: Toolkit, a: Array, b: Array) -> Array:
    """Split off leading parts so short that their product is exact (Ozaki and others, 2012)."""
    xp = on.xp
    shift = 16 / float(xp.finfo(a.dtype).eps) ** 0.5 * (1 + 1j if is_complex(xp, a) else 1)
    of_a = xp.max(xp.abs(a), axis=-2, keepdims=True)
    weights = xp.where(of_a > 0, of_a, 1).mT
    of_b = xp.max(xp.abs(b) * weights, axis=-2, keepdims=True) / weights
    offsets = (xp.astype(sizes, a.dtype) * shift for sizes in (of_a, of_b))
    high_a, high_b = ((x + offset) - offset for x, offset in zip((a, b), offsets, strict=True))
    rest = on.product(high_a, b - high_b) + on.product(a - high_a, b)
    return on.product(high_a, high_b) + rest


def _largest_in_group(xp: Any, norms: Array, linked: Array) -> Array:
    """Return the greatest norm among each unknown's links. Longer chains make one group of all."""

    def among_links(x: Array) -> Array:
        return xp.max(xp.where(linked, x[..., None, :], 0), axis=-1)

    largest = among_links(among_links(norms))
    settled = xp.all(among_links(largest) == largest, axis=-1, keepdims=True)
    return xp.where(settled, largest, xp.max(largest, axis=-1, keepdims=True))


def _shortest(on: Toolkit, v: Array, kept: Array, weights: Array) -> Sequence[Array]:
    """Solve v^H y = I with the least norm of y / weights. Also return a basis of weights * v."""
    xp, count = on.xp, v.shape[-1]
    # Under rows of zeros, Householder's method does not depend on the order of the rows (Björck and
    # Paige, 1992). The ones among them stand in for the columns that are cut off.
    identity = xp.eye(count, dtype=v.dtype, device=device_of(v))
    q, r = on.qr(xp.concat([xp.where(kept[..., None], 0, identity), weights * v], axis=-2))
    basis = q[..., count:, :]
    y = weights * adjoint(xp, on.divide(r, adjoint(xp, basis), upper=True))
    for _ in range(2):  # Each Newton step squares the error, which is (eps / least weight)^2.
        y = y + on.product(y, identity - on.product(adjoint(xp, v), y))
    return y, basis
