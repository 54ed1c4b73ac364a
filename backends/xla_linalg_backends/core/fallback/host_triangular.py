"""The routines of kernels/eig/triangular.hpp for NumPy arrays, where no kernel runs.

They halve a matrix until it is small, so that most of their work is in products.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..types import Array

_LARGEST_WHOLE = 128
_CANCELLATION = 8  # in units of eps
_NEAR_IDENTITY = 0.25
_NODES = 8

_quietly = np.errstate(all="ignore")  # Only a matrix that has failed meets any such trouble.


def _diagonal(x: Array) -> Array:
    return np.linalg.diagonal(x)


def _size(x: Array) -> Array:
    return abs(x.real) + abs(x.imag)


def discrete_pivots(left: Array, right: Array, d: Array) -> Array:
    """Return 1 - (left + d)(right + d), for any library. A d of 1 or -1 costs it no digits."""
    return (1 - d * d) - d * (left + right) - left * right


def _solve(
    r: Array, s: Array, y: Array, divide: Callable[[Array, Array], Array], d: Array = None
) -> None:
    """Replace y by the X for which r X + X s = y, or given d, X - (r + d I) X (s + d I) = y."""
    m, n = y.shape[-2:]
    if m > max(n, _LARGEST_WHOLE):
        k = m // 2
        _solve(r[..., k:, k:], s, y[..., k:, :], divide, d)
        known = r[..., :k, k:] @ y[..., k:, :]
        y[..., :k, :] += -known if d is None else known @ s + d * known
        return _solve(r[..., :k, :k], s, y[..., :k, :], divide, d)
    if n > _LARGEST_WHOLE:
        k = n // 2
        _solve(r, s[..., :k, :k], y[..., :k], divide, d)
        known = y[..., :k] @ s[..., :k, k:]
        y[..., k:] += -known if d is None else r @ known + d * known
        return _solve(r, s[..., k:, k:], y[..., k:], divide, d)
    _solve_by_antidiagonals(r, s, y, divide, d)


def _solve_by_antidiagonals(
    r: Array, s: Array, y: Array, divide: Callable[[Array, Array], Array], d: Array
) -> None:
    """Entries that are not known yet are zero, and add nothing to the sums."""
    m, n = y.shape[-2:]
    x, w = np.zeros(y.shape, y.dtype), np.zeros(y.mT.shape, y.dtype)  # w is X^T, or (X s)^T.
    lefts, rights = _diagonal(r), _diagonal(s)
    r, s = r.conj(), np.conj(s.mT, order="C")  # `vecdot` conjugates, and is quickest along rows.
    for offset in range(1 - m, n):
        rows = slice(max(0, -offset), min(m, n - offset))
        columns = slice(rows.start + offset, rows.stop + offset)
        across = np.vecdot(s[..., columns, : columns.stop], x[..., rows, : columns.stop])
        down = np.vecdot(r[..., rows, rows.start :], w[..., columns, rows.start :])
        left, right, given = lefts[..., rows], rights[..., columns], y.diagonal(offset, -2, -1)
        if d is None:
            entries = products = divide(given - down - across, left + right)
        else:
            known = given + down + (left + (shift := d[..., 0])) * across
            entries = divide(known, discrete_pivots(left, right, shift))
            products = across + entries * (right + shift)
        # Unlike `diagonal`, `einsum` gives a view that can be written.
        np.einsum("...ii->...i", x[..., rows, columns])[...] = entries
        np.einsum("...ii->...i", w[..., columns, rows])[...] = products
    y[...] = x


@_quietly
def sylvester(r: Array, s: Array, c: Array, d: Array = None) -> Sequence[Array]:
    batch = np.broadcast_shapes(r.shape[:-2], s.shape[:-2], c.shape[:-2])
    y = np.array(np.broadcast_to(c, (*batch, *c.shape[-2:])), order="C")
    _solve(r, s, y, np.divide, d)
    left, right = _diagonal(r)[..., None], _diagonal(s)[..., None, :]
    first, pivots = (left, left + right) if d is None else (1, discrete_pivots(left, right, d))
    passed = _size(pivots) > _size(first) * (_CANCELLATION * np.finfo(c.dtype).eps)
    return y, np.broadcast_to(~passed.all(axis=(-2, -1)), batch).astype(np.int32)


def _divide_beyond_noise(noise: Array, rest: Array, pivot: Array) -> Array:
    return np.where((pivot == 0) & (_size(rest) <= noise), 0, rest / pivot)


def _take_root(t: Array, divide: Callable[[Array, Array], Array]) -> None:
    k = t.shape[-1] // 2
    if k == 0:
        t[...] = np.sqrt(t + 0)  # A negative zero would choose the other side of the cut.
        return
    _take_root(t[..., :k, :k], divide)
    _take_root(t[..., k:, k:], divide)
    _solve(t[..., :k, :k], t[..., k:, k:], t[..., :k, k:], divide)


def _with_codes(y: Array) -> Sequence[Array]:
    return y, np.asarray(~np.isfinite(y).all(axis=(-2, -1)), np.int32)


@_quietly
def root(t: Array) -> Sequence[Array]:
    noise = abs(t).max(axis=(-2, -1))[..., None] * (2 * t.shape[-1] * np.finfo(t.dtype).eps)
    _take_root(y := np.array(t), partial(_divide_beyond_noise, noise))
    return _with_codes(y)


@_quietly
def logarithm(t: Array) -> Sequence[Array]:
    n, diagonal = t.shape[-1], np.arange(t.shape[-1])
    roots = np.array(t).reshape(-1, n, n)
    roots[(_diagonal(roots) == 0).any(axis=-1)] = np.nan
    identity = np.eye(n, dtype=t.dtype)
    d, factors = roots - identity, np.ones((len(roots), 1, 1), t.real.dtype)
    for _ in range(np.finfo(t.dtype).maxexp):
        norms = _size(d).sum(axis=-2).max(axis=-1)
        far = (norms >= _NEAR_IDENTITY) & np.isfinite(factors[:, 0, 0] * norms)
        if not far.any():
            break
        _take_root(chosen := roots[far], np.divide)
        roots[far] = chosen
        chosen[:, diagonal, diagonal] = _diagonal(d[far]) / (_diagonal(chosen) + 1)
        d[far], factors[far] = chosen, 2 * factors[far]
    failed = ~(norms < _NEAR_IDENTITY)
    d[failed], factors[failed] = 0, np.nan
    nodes = zip(*(x.tolist() for x in np.polynomial.legendre.leggauss(_NODES)), strict=True)
    total = sum(np.linalg.solve(identity + d * ((x + 1) / 2), d) * (w / 2) for x, w in nodes)
    return _with_codes((total * factors).reshape(t.shape))
