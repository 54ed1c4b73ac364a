"""The error of each matrix's result, scaled so that a stable method gives a few times epsilon.

A check takes the inputs and then the outputs, in double precision. `_info` is what torch's `_ex`
forms add. Gradients come last, and are those of half the sum of the squared results.
"""

from collections.abc import Callable

import numpy as np

from xla_linalg_backends.core.ops.ldl import Unpacked

from ._inputs import Matrices, adjoint


def inverse(a: Matrices, x: Matrices, *_info: Matrices) -> Matrices:
    identity = np.eye(a.shape[-1])
    # A stable method promises a small residual on one side only.
    return _over_norms(np.minimum(_norm(a @ x - identity), _norm(x @ a - identity)), a, x)


def solution(a: Matrices, b: Matrices, x: Matrices, *_info: Matrices) -> Matrices:
    return _over_norms(_norm(a @ x - b), a, x)


def cholesky_solution(b: Matrices, factor: Matrices, x: Matrices) -> Matrices:
    return solution(factor @ adjoint(factor), b, x)


def lu_solution(lu: Matrices, pivots: Matrices, b: Matrices, x: Matrices) -> Matrices:
    batch, b = np.arange(len(b)), b.copy()
    for k, other in enumerate(pivots.T - 1):
        b[:, k], b[batch, other] = b[batch, other], b[:, k].copy()
    return solution((np.tril(lu, -1) + np.eye(lu.shape[-1])) @ np.triu(lu), b, x)


def least_squares(a: Matrices, b: Matrices, x: Matrices, *others: Matrices) -> Matrices:
    """The residual is orthogonal to the columns, which are independent."""
    residual, scale = a @ x - b, _norm(a) * _norm(x) + _norm(b)
    error = _over_norms(_norm(adjoint(a) @ residual) / scale, a)
    if len(others) < 3:  # torch computes only some of them.
        return error
    squares, rank, values = others
    return _worst(
        error,
        abs(squares[:, 0] - _norm(residual) ** 2) / scale**2,
        abs(rank - a.shape[-1]),
        _over_norms(abs(values - np.linalg.svdvals(a)).max(axis=-1), a),
    )


def product(a: Matrices, b: Matrices, c: Matrices) -> Matrices:
    return _over_norms(_norm(a @ b - c), a, b)


def log_determinant(a: Matrices, sign: Matrices, log: Matrices) -> Matrices:
    """A forward error, over what the condition number allows."""
    true_sign, true_log = np.linalg.slogdet(a)
    error = abs(sign - true_sign) + abs(log - true_log)
    return np.asarray(error / (np.linalg.cond(a, "fro") + abs(true_log)))


def cholesky(a: Matrices, factor: Matrices, *_info: Matrices) -> Matrices:
    return _relative(_norm(np.tril(factor) @ adjoint(factor) - a), a)


def qr(a: Matrices, q: Matrices, r: Matrices) -> Matrices:
    return _worst(_relative(_norm(q @ np.triu(r) - a), a), _orthonormality(q))


def pivoted_qr(a: Matrices, q: Matrices, r: Matrices, pivots: Matrices) -> Matrices:
    return qr(np.take_along_axis(a, pivots[:, None, :] % a.shape[-1], axis=-1), q, r)


def lu(a: Matrices, permutation: Matrices, lower: Matrices, upper: Matrices) -> Matrices:
    return _relative(_norm(permutation @ np.tril(lower) @ np.triu(upper) - a), a)


def _from_ldl(ld: Matrices, pivots: Matrices) -> Matrices:
    form = Unpacked(np, pivots, ld.shape[:-2])
    outer, half = form.outer(ld) + form.ones, form.half_of_blocks(ld)
    return np.asarray(outer @ (half + adjoint(half)) @ adjoint(outer))


def ldl(a: Matrices, first: Matrices, second: Matrices, *_others: Matrices) -> Matrices:
    """SciPy gives the two factors as matrices."""
    whole = first @ second @ adjoint(first) if second.ndim == a.ndim else _from_ldl(first, second)
    return _relative(_norm(whole - a), a)


def ldl_solution(ld: Matrices, pivots: Matrices, b: Matrices, x: Matrices) -> Matrices:
    return solution(_from_ldl(ld, pivots), b, x)


def updated_cholesky(factor: Matrices, v: Matrices, new: Matrices) -> Matrices:
    return cholesky(factor @ adjoint(factor) + v @ adjoint(v), new)


def tridiagonal_solution(
    below: Matrices, diagonal: Matrices, above: Matrices, b: Matrices, x: Matrices
) -> Matrices:
    residual = diagonal[..., None] * x - b
    residual[:, 1:] += below[..., None] * x[:, :-1]
    residual[:, :-1] += above[..., None] * x[:, 1:]
    return np.asarray(_over_norms(_norm(residual), x) / abs(diagonal).max(axis=-1))


def packed_qr(a: Matrices, packed: Matrices, tau: Matrices) -> Matrices:
    """Compare `Q @ R` with `a` on one vector, since forming Q would take too long."""
    n = a.shape[-1]
    probe = np.broadcast_to(np.cos(np.arange(n))[:, None], (len(a), n, 1))
    vectors, y = np.tril(packed, -1) + np.eye(n), np.triu(packed) @ probe
    for k in reversed(range(n)):
        v = vectors[..., k, None]
        y = y - v * tau[:, k, None, None] * (adjoint(v) @ y)
    return _over_norms(_norm(y - a @ probe), a, probe)


def hermitian_eigenpairs(a: Matrices, values: Matrices, vectors: Matrices) -> Matrices:
    return _worst(eigenpairs(a, values, vectors), _orthonormality(vectors))


def hermitian_eigenvalues(a: Matrices, values: Matrices) -> Matrices:
    return _relative(abs(values - np.linalg.eigvalsh(a)).max(axis=-1), a)


def eigenpairs(a: Matrices, values: Matrices, vectors: Matrices) -> Matrices:
    residual = _relative(_norm(a @ vectors - vectors * values[:, None, :]), a, vectors)
    # One true pair, repeated, has a small residual too.
    return _worst(residual, _relative(abs(values.sum(axis=-1) - np.linalg.trace(a)), a, vectors))


def svd(a: Matrices, u: Matrices, s: Matrices, vh: Matrices) -> Matrices:
    residual = _relative(_norm(u * s[:, None, :] @ vh - a), a)
    return _worst(residual, _orthonormality(u), _orthonormality(vh))


def pseudo_inverse(a: Matrices, x: Matrices) -> Matrices:
    return _over_norms(_norm(a @ x @ a - a), a, x, a)


def generalized_eigenpairs(
    a: Matrices, b: Matrices, values: Matrices, vectors: Matrices
) -> Matrices:
    residual = _relative(_norm(a @ vectors - b @ vectors * values[:, None, :]), a, vectors)
    gram = adjoint(vectors) @ b @ vectors
    return _worst(residual, _relative(_norm(gram - np.eye(a.shape[-1])), gram))


def generalized_eigenvalues(a: Matrices, b: Matrices, values: Matrices) -> Matrices:
    inverse_factor = np.linalg.inv(np.linalg.cholesky(b))
    return hermitian_eigenvalues(inverse_factor @ a @ adjoint(inverse_factor), values)


def polar(a: Matrices, u: Matrices, h: Matrices) -> Matrices:
    _, s, vh = np.linalg.svd(a)
    error = _norm(u @ h - a) + _norm(h - adjoint(vh) * s[:, None, :] @ vh)
    return _worst(_relative(error, a), _orthonormality(u))


def rotation(a: Matrices, r: Matrices) -> Matrices:
    """R^T A is symmetric, and its trace is the greatest that a rotation can give."""
    h, s = r.mT @ a.real, np.linalg.svdvals(a.real)
    s[:, -1] *= np.linalg.slogdet(a.real).sign
    error = _norm(h - h.mT) + abs(np.linalg.trace(h) - s.sum(axis=-1))
    return _worst(_relative(error, a), _orthonormality(r))


def of_eigenvalues(function: Callable[[Matrices], Matrices]) -> Callable[..., Matrices]:
    """A forward error, since the input is well conditioned."""

    def check(a: Matrices, y: Matrices) -> Matrices:
        values, vectors = np.linalg.eigh(a)
        expected = vectors * function(values)[:, None, :] @ adjoint(vectors)
        return np.asarray(_norm(y - expected) / (a.shape[-1] * (_norm(a) + _norm(expected))))

    return check


def exponential(a: Matrices, y: Matrices) -> Matrices:
    """A forward error. The input is small enough for the plain series, in double precision."""
    term = expected = np.eye(a.shape[-1])
    for k in range(1, 60):
        term = term @ a / k
        expected = expected + term
    return np.asarray(_relative(_norm(y - expected), expected) / (1 + _norm(a)))


def schur(a: Matrices, t: Matrices, z: Matrices) -> Matrices:
    return _worst(_relative(_norm(z @ np.triu(t) @ adjoint(z) - a), a), _orthonormality(z))


def root(a: Matrices, x: Matrices) -> Matrices:
    return _relative(_norm(x @ x - a), x, x)


def logarithm(a: Matrices, x: Matrices) -> Matrices:
    return exponential(x, a)


def sylvester(a: Matrices, b: Matrices, q: Matrices, x: Matrices) -> Matrices:
    return np.asarray(_relative(_norm(a @ x + x @ b - q), x) / (_norm(a) + _norm(b)))


def lyapunov(a: Matrices, q: Matrices, x: Matrices) -> Matrices:
    return sylvester(a, adjoint(a), q, x)


def discrete_lyapunov(a: Matrices, q: Matrices, x: Matrices) -> Matrices:
    return np.asarray(_relative(_norm(a @ x @ adjoint(a) - x + q), x) / (1 + _norm(a) ** 2))


def inverse_with_gradient(
    a: Matrices, x: Matrices, sign: Matrices, log: Matrices, ga: Matrices
) -> Matrices:
    xh, weight = adjoint(x), log[:, None, None]
    error = _over_norms(_norm(ga - weight * xh + xh @ x @ xh), x) / (abs(log) + _norm(x) ** 2)
    return _worst(inverse(a, x), log_determinant(a, sign, log), error)


def solution_with_gradients(
    a: Matrices, b: Matrices, x: Matrices, ga: Matrices, gb: Matrices
) -> Matrices:
    error = _over_norms(_norm(ga + gb @ adjoint(x)), gb, x)
    return _worst(solution(a, b, x), solution(adjoint(a), x, gb), error)


def eigenvalues_with_gradient(a: Matrices, values: Matrices, ga: Matrices) -> Matrices:
    """Through JAX, our gradient lies in the triangle that is read."""
    hermitian = (ga + adjoint(ga)) / 2
    return _worst(hermitian_eigenvalues(a, values), _relative(_norm(hermitian - a), a))


def _norm(x: Matrices) -> Matrices:
    return np.asarray(np.linalg.matrix_norm(x))


def _over_norms(error: Matrices, *factors: Matrices) -> Matrices:
    return np.asarray(error / np.prod([_norm(x) for x in factors], axis=0))


def _relative(error: Matrices, *factors: Matrices) -> Matrices:
    """For a factorisation, whose error may grow with the size."""
    return np.asarray(_over_norms(error, *factors) / factors[0].shape[-1])


def _orthonormality(q: Matrices) -> Matrices:
    return _relative(_norm(adjoint(q) @ q - np.eye(q.shape[-1])), q)


def _worst(*errors: Matrices) -> Matrices:
    return np.asarray(np.max(errors, axis=0))
