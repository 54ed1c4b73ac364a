"""LAPACK's test ratios, for each matrix, in extended precision and so free of overflow."""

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
    return x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)


def norm(x):
    return abs(wide(x)).sum(axis=-2).max(axis=-1)


def _over(error, scale, dtype):
    """A zero scale allows only a zero error."""
    return error / np.maximum(scale * eps(dtype), np.finfo(np.longdouble).tiny)


def inverse(a, x):
    n = a.shape[-1]
    return _over(norm(np.eye(n) - wide(a) @ wide(x)), n * norm(a) * norm(x), a.dtype)


def solution(a, b, x):
    """Return the worst column's ratio. LAPACK does not divide this one by n."""
    residuals = abs(wide(b) - wide(a) @ wide(x)).sum(axis=-2)
    return _over(residuals, norm(a)[..., None] * abs(wide(x)).sum(axis=-2), a.dtype).max(axis=-1)


def reconstruction(a, left, right):
    return _over(norm(wide(left) @ wide(right) - wide(a)), max(a.shape[-2:]) * norm(a), a.dtype)


def orthonormality(q):
    error = norm(np.eye(q.shape[-1]) - adjoint(wide(q)) @ wide(q))
    return _over(error, q.shape[-2], q.dtype)


def eigenpairs(a, values, vectors):
    error = norm(wide(a) @ wide(vectors) - wide(vectors) * wide(values)[..., None, :])
    return _over(error, a.shape[-1] * norm(a) * norm(vectors), a.dtype)


def values(a, computed, expected):
    error = abs(wide(computed) - wide(expected)).max(axis=-1)
    return _over(error, max(a.shape[-2:]) * norm(a), a.dtype)


def product(a, b, c):
    bound = a.shape[-1] * (abs(wide(a)) @ abs(wide(b)))
    return _over(abs(wide(c) - wide(a) @ wide(b)), bound, c.dtype).max(axis=(-2, -1))


def unit_scaled(a):
    """Return the matrices in double with norms of at most 1, and the scales that were removed."""
    scale = np.where(norm(a) > 0, norm(a), 1)
    return (wide(a) / scale[..., None, None]).astype(np.result_type(a, np.float64)), scale


def forward(a, relative_error):
    return _over(relative_error, a.shape[-1] * np.linalg.cond(unit_scaled(a)[0]), a.dtype)


def exact_slogdet(a):
    """Eliminate in extended precision, which NumPy's own routines lack."""
    a, batch = wide(a), np.arange(len(a))
    sign, log = np.ones(len(a), a.dtype), np.zeros(len(a), np.longdouble)
    for k in range(a.shape[-1]):
        chosen = k + abs(a[:, k:, k]).argmax(axis=1)
        row = a[batch, chosen]
        a[batch, chosen] = a[:, k]
        a[:, k + 1 :] -= a[:, k + 1 :, k, None] / row[:, k, None, None] * row[:, None]
        sign *= np.where(chosen == k, 1, -1) * row[:, k] / abs(row[:, k])
        log += np.log(abs(row[:, k]))
    return sign, log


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
        v = vectors[..., k, None]
        q -= (q @ v) * tau[..., k, None, None] * adjoint(v)
    return q
