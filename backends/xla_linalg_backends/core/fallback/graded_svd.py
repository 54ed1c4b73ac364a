"""Finds the small singular values and vectors that LAPACK's divide and conquer loses.

Above a certain order it makes errors of eps times the largest value, even in a diagonal matrix. So
a graded matrix is decomposed again, the largest values first. Few need it, so that is done by NumPy
on the host, where there is always double precision. jax/graded_svd.py has it for fixed shapes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import adjoint, device_of, largest_part
from ..backend import Backend
from ..types import Array

LARGEST_BY_QR_ITERATION = 25
RANGE_OF_A_STEP = 16  # A value this far below the largest still has nearly all of its digits.


def with_small_values(backend: Backend, x: Array, results: Sequence[Array]) -> list[Array]:
    """Take finite matrices in a safe range, and the library's SVD of them or just its values."""
    xp, has_vectors = backend.xp, len(results) > 1
    if not backend.routines.loses_small_values(x, has_vectors):
        return [*results]
    values = results[has_vectors]
    least = float(xp.finfo(values.dtype).eps) ** 0.5
    marks = values[..., -1] < least * values[..., 0]
    if not (backend.is_lazy or xp.any(marks)):
        return [*results]
    return backend.routines.graded_svd(x, results, marks & _determines_small_values(xp, x, least))


def on_host(backend: Backend, x: Array, results: Sequence[Array], marks: Array) -> list[Array]:
    if not backend.xp.any(marks):
        return [*results]
    a, u, s, vh = (np.array(backend.to_numpy(y)) for y in (x, *results))
    for k in map(tuple, np.argwhere(backend.to_numpy(marks))):
        u[k], s[k], vh[k] = _svd(a[k], complete=u.shape[-1] != vh.shape[-2])
    return [backend.xp.asarray(y, device=device_of(x)) for y in (u, s, vh)]


def _determines_small_values(xp: Any, x: Array, least: float) -> Array:
    """Mark a matrix that is upper bidiagonal, or whose rows or columns differ in scale."""
    sizes = largest_part(xp, x)
    marks = xp.all(xp.tril(sizes, k=-1) + xp.triu(sizes, k=2) == 0, axis=(-2, -1))
    for axis in (-1, -2):
        lines = xp.max(sizes, axis=axis)
        is_small = (lines > 0) & (lines < least * xp.max(lines, axis=-1, keepdims=True))
        marks = marks | xp.any(is_small, axis=-1)
    return marks


def _svd(a: Array, complete: bool) -> Sequence[Array]:
    """For a matrix in single precision, LAPACK in double is mostly enough."""
    wide = a.astype(np.result_type(a, float))
    if wide.dtype != a.dtype:
        found = np.linalg.svd(wide, complete)
        if found.S[-1] > found.S[0] * np.finfo(float).eps / np.finfo(a.dtype).eps:
            return found
    return _by_deflation(wide, complete)


def _by_deflation(a: Array, complete: bool) -> Sequence[Array]:
    """Split off the values that are near the largest, and go on with the rest.

    After a QR factorisation with complete pivoting, only the rows differ in scale. Neither a
    rotation of the columns nor Householder's QR then spills a large row's errors into a small one.
    """
    m, n = a.shape
    if m < n:
        u, values, vh = _by_deflation(a.T, complete)
        return vh.T, values, u.T
    rows, columns = _complete_pivots(a)
    u, rest = np.linalg.qr(a[rows][:, columns], mode="complete" if complete else "reduced")
    rest, v, values, done = rest[:n], np.eye(n, dtype=a.dtype), np.empty(n), 0
    while done < n:
        _, found, right = np.linalg.svd(rest)
        count = int(np.count_nonzero(found >= found[0] / RANGE_OF_A_STEP))
        rest = rest @ adjoint(np, right)
        left, triangle = np.linalg.qr(rest[:, :count], mode="complete")
        left[:, :count] *= np.where(triangle.diagonal().real < 0, -1, 1)
        values[done : done + count] = found[:count]
        u[:, done:n], v[:, done:] = u[:, done:n] @ left, v[:, done:] @ adjoint(np, right)
        rest, done = adjoint(np, left[:, count:]) @ rest[:, count:], done + count
    # Rounding may have swapped two values at the end of a step.
    return u[rows.argsort()], np.minimum.accumulate(values), adjoint(np, v[columns.argsort()])


def _complete_pivots(a: Array) -> tuple[Array, Array]:
    """Return the orders of the rows and the columns, as Gaussian elimination chooses them.

    Sorted rows and `qr_pivoted` would lose the small values of a bidiagonal or sparse matrix.
    """
    a, (rows, columns) = a.copy(), map(np.arange, a.shape)
    for k in range(a.shape[1]):
        i, j = np.add(np.unravel_index(abs(a[k:, k:]).argmax(), a[k:, k:].shape), k)
        if a[i, j] == 0:
            break
        for x, other in ((rows, i), (a, i), (columns, j), (a.T, j)):
            x[[k, other]] = x[[other, k]]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k] / a[k, k], a[k, k + 1 :])
    return rows, columns
