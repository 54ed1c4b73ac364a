"""Inverse iteration in NumPy, for many shifts of one matrix whose largest entry is near 1.

After one reduction to Hessenberg form, each shift costs O(n^2).
"""

import numpy as np

from ..types import Array

_EPS = float(np.finfo(float).eps)


def inverse_iteration(a: Array, shifts: Array, x: Array) -> Array:
    """Turn each column of x towards the vector that has the least residual for its shift.

    That is a singular vector, so one step with the adjoint comes first. A step with A - shift alone
    gains nothing on an ill-conditioned eigenvector.
    """
    h, q = _hessenberg(a)
    # The zeros of a sparse matrix can leave x with no part at all along that vector.
    x = x + np.random.default_rng(0).standard_normal(x.shape) * (0.01 / len(a) ** 0.5)
    x = _solve(h.conj().T[::-1, ::-1], shifts.conj(), (q.conj().T @ x)[::-1])[::-1]
    return q @ _solve(h, shifts, x)


def _hessenberg(a: Array) -> tuple[Array, Array]:
    """Return H and Q, with A = Q H Q^H."""
    n = len(a)
    both = np.concatenate([a, np.eye(n)])
    for k in range(1, n - 1):
        v = both[k:n, k - 1].copy()
        if np.linalg.norm(v[1:]) > _EPS**2:
            v[0] += np.linalg.norm(v) * (np.sign(v[0]) or 1)
            v *= np.sqrt(2) / np.linalg.norm(v)
            both[k:n] -= np.outer(v, v.conj() @ both[k:n])
            both[:, k:] -= np.outer(both[:, k:] @ v, v.conj())
    return np.triu(both[:n], -1), both[n:]


def _solve(h: Array, shifts: Array, x: Array) -> Array:
    """Overwrite each column with a multiple of (H - shift)^-1 times it.

    Givens rotations of the columns give H - shift = R G. Each column of R is used as it appears.
    """
    n, rotations = len(h), []

    def column(j: int) -> Array:
        return h[: j + 1, j, None] - np.eye(j + 1, 1, -j) * shifts

    right = column(n - 1)
    for j in range(n - 1, 0, -1):
        pivot = np.where(abs(right[j]) < _EPS, _EPS, right[j])
        radius, left = np.hypot(abs(pivot), abs(h[j, j - 1])), column(j - 1)
        c, s = pivot / radius, h[j, j - 1] / radius
        rotations.append((j, c, s))
        x[j] /= radius
        x[:j] -= (x[j] * c.conj()) * right[:j] + (x[j] * s.conj()) * left
        right = c * left - s * right[:j]
        if abs(x[j]).max() > 1 / _EPS:  # It may grow by this much at every step.
            x /= np.maximum(abs(x[j]), 1)
    x[0] /= np.where(abs(right[0]) < _EPS, _EPS, right[0])
    for j, c, s in reversed(rotations):
        x[j - 1], x[j] = c * x[j - 1] + s.conj() * x[j], c.conj() * x[j] - s * x[j - 1]
    return x / abs(x).max(axis=0)
