"""LAPACK's test ratios, for each matrix, in extended precision where the platform has it."""

import copy
import hashlib
from functools import wraps

import numpy as np

from .families import adjoint, eps

THRESHOLD = 30


def assert_small(ratios, labels=None):
    ratios = np.asarray(ratios, float)
    bad = ~(ratios < THRESHOLD)  # NaN is bad too.
    assert ratios.size > 0
    assert not bad.any(), (
        f"ratios {ratios[bad]} for {np.argwhere(bad) if labels is None else labels[bad]}"
    )


def wide(x):
    """Double has more digits and range to spare for single than long double has for double."""
    single = x.dtype in (np.float32, np.complex64)
    return x.astype(np.result_type(x, np.float64 if single else np.longdouble))


def _times(a, b):
    a, b = wide(a), wide(b)
    if np.finfo(np.result_type(a, b)).bits == 64:
        return a @ b
    # In long double, this is several times as fast as matmul.
    return np.vecdot(a.conj()[..., None, :], b.mT.copy()[..., None, :, :])


def _remembered(function):
    """Several tests on every target ask about the same matrices."""
    results = {}

    @wraps(function)
    def remembering(a):
        key = a.shape, a.dtype, hashlib.sha1(a.tobytes()).digest()
        if key not in results:
            results[key] = function(a)
        return copy.deepcopy(results[key])

    return remembering


def norm(x):
    x = wide(x)
    # hypot is slow in a long double, and the squares are far within its range.
    moduli = np.sqrt(x.real**2 + x.imag**2) if x.itemsize > 16 else abs(x)
    return moduli.sum(axis=-2).max(axis=-1).astype(np.longdouble)


def _over(error, scale, dtype):
    """A zero scale allows only a zero error."""
    return error / np.maximum(scale * eps(dtype), np.finfo(np.longdouble).tiny)


def inverse(a, x):
    n = a.shape[-1]
    return _over(norm(np.eye(n) - _times(a, x)), n * norm(a) * norm(x), a.dtype)


def solution(a, b, x):
    """Return the worst column's ratio. LAPACK does not divide this one by n."""
    residuals = abs(wide(b) - _times(a, x)).sum(axis=-2)
    return _over(residuals, norm(a)[..., None] * abs(wide(x)).sum(axis=-2), a.dtype).max(axis=-1)


def reconstruction(a, left, right):
    return _over(norm(_times(left, right) - wide(a)), max(a.shape[-2:]) * norm(a), a.dtype)


def orthonormality(q):
    error = norm(np.eye(q.shape[-1]) - _times(adjoint(q), q))
    return _over(error, q.shape[-2], q.dtype)


def eigenpairs(a, values, vectors):
    error = norm(_times(a, vectors) - wide(vectors) * wide(values)[..., None, :])
    return _over(error, a.shape[-1] * norm(a) * norm(vectors), a.dtype)


def values(a, computed, expected):
    error = abs(wide(computed) - wide(expected)).max(axis=-1)
    return _over(error, max(a.shape[-2:]) * norm(a), a.dtype)


def product(a, b, c):
    bound = a.shape[-1] * (abs(wide(a)) @ abs(wide(b)))
    return _over(abs(wide(c) - _times(a, b)), bound, c.dtype).max(axis=(-2, -1))


def unit_scaled(a):
    """Return the matrices in double with norms of at most 1, and the scales that were removed."""
    scale = np.where(norm(a) > 0, norm(a), 1)
    return (wide(a) / scale[..., None, None]).astype(np.result_type(a, np.float64)), scale


@_remembered
def _condition(a):
    return np.linalg.cond(unit_scaled(a)[0])


def forward(a, relative_error):
    return _over(relative_error, a.shape[-1] * _condition(a), a.dtype)


@_remembered
def _signed_pivots(a):
    """Eliminate in extended precision, which NumPy's own routines lack."""
    a, batch = wide(a), np.arange(len(a))
    pivots = np.empty(a.shape[:2], a.dtype)
    for k in range(a.shape[-1]):
        chosen = k + abs(a[:, k:, k]).argmax(axis=1)
        row = a[batch, chosen]
        a[batch, chosen] = a[:, k]
        a[:, k + 1 :] -= a[:, k + 1 :, k, None] / row[:, k, None, None] * row[:, None]
        pivots[:, k] = np.where(chosen == k, 1, -1) * row[:, k]
    return pivots


def exact_slogdet(a):
    pivots = _signed_pivots(a)
    return (pivots / abs(pivots)).prod(axis=1), np.log(abs(pivots)).sum(axis=1, dtype=np.longdouble)


def exact_det(a):
    mantissas, exponents = np.frexp(abs(_signed_pivots(a)))
    with np.errstate(over="ignore", invalid="ignore"):
        return exact_slogdet(a)[0] * np.ldexp(mantissas.prod(axis=1), exponents.sum(axis=1))


def exchanged(a, pivots):
    """Return P A for LAPACK's pivots."""
    a, batch = a.copy(), np.arange(len(a))
    for k, other in enumerate(pivots.T - 1):
        a[:, k], a[batch, other] = a[batch, other], a[:, k].copy()
    return a


def unpacked_q(packed, tau):
    """Multiply out LAPACK's reflectors, by their definition."""
    m = packed.shape[-2]
    vectors = np.tril(wide(packed), -1) + np.eye(*packed.shape[-2:])
    q = np.eye(m) + np.zeros((*packed.shape[:-2], m, m), vectors.dtype)
    for k in range(tau.shape[-1]):
        row, rest = vectors[..., None, k:, k].conj(), q[..., k:]
        rest -= np.vecdot(row, rest)[..., None] * (tau[..., k, None, None] * row)
    return q
