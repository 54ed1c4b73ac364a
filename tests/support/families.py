"""Seeded generators of named matrix families, after LAPACK's test suite."""

from functools import cache, wraps
from typing import NamedTuple

import numpy as np

DTYPES = ["float32", "float64", "complex64", "complex128"]
PER_FAMILY = 3


class Batch(NamedTuple):
    """Several families in one batch, so that neighbours differ as widely as they can."""

    matrices: np.ndarray
    labels: np.ndarray


def eps(dtype):
    return float(np.finfo(dtype).eps)


def extreme_scale(dtype):
    return 1e25 if np.finfo(dtype).bits == 32 else 1e200


def adjoint(x):
    return x.conj().mT


def gaussian(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        x = x + 1j * rng.standard_normal(shape)
    return np.asarray(x, dtype)


def well_conditioned(shape, dtype, seed=0):
    """Return Hermitian positive definite matrices, which every function accepts."""
    x = gaussian(shape, dtype, seed)
    n = shape[-1]
    return _hermitian_part(x @ adjoint(x) / max(n, 1) + np.eye(n)).astype(dtype)


def invertible(shape, dtype, seed=0):
    """Return well-conditioned matrices that are not symmetric and need pivoting."""
    return (np.linalg.qr(gaussian(shape, dtype, seed)).Q @ well_conditioned(shape, dtype)).astype(
        dtype
    )


class _Maker:
    def __init__(self, m, n, dtype):
        self.m, self.n, self.dtype = m, n, dtype
        self.rank = min(m, n)
        self.rng = np.random.default_rng([m, n])
        self.wide = np.result_type(dtype, np.float64)

    def gaussian(self, m=None, n=None):
        return gaussian((PER_FAMILY, m or self.m, n or self.n), self.wide, self.rng)

    def orthonormal(self, rows):
        return np.linalg.qr(self.gaussian(rows, self.rank)).Q

    def with_singular_values(self, values):
        return self.orthonormal(self.m) * values @ adjoint(self.orthonormal(self.n))

    def with_eigenvalues(self, values):
        q = self.orthonormal(self.n)
        return q * values @ adjoint(q)

    def falling_to(self, least):
        return np.geomspace(1, least, self.rank)

    def one_small(self, least):
        return np.r_[np.ones(self.rank - 1), least]

    def batch(self, families, hermitian=False):
        scale = extreme_scale(self.dtype)
        first = next(iter(families.values()))
        families = {**families, "near_underflow": first / scale, "near_overflow": first * scale}
        shape = (PER_FAMILY, self.m, self.n)
        matrices = np.concatenate([np.broadcast_to(x, shape) for x in families.values()])
        labels = np.repeat(list(families), PER_FAMILY)
        if hermitian:
            matrices = _hermitian_part(matrices)
        order = self.rng.permutation(len(labels))
        if len(order) % 2 == 0:  # An odd count leaves the last warp partly empty.
            order = np.r_[order, 0]
        return Batch(matrices[order].astype(self.dtype), labels[order])


def _hermitian_part(x):
    return x / 2 + adjoint(x) / 2


def _made_once(family):
    cached = cache(family)
    return wraps(family)(lambda *arguments: Batch(*(x.copy() for x in cached(*arguments))))


@_made_once
def nonsingular(n, dtype):
    make = _Maker(n, n, dtype)
    benign = make.with_singular_values(make.falling_to(0.5))
    phases = np.exp(1j * make.rng.uniform(0, 7, n)) if make.wide.kind == "c" else -1
    return make.batch(
        {
            "condition_2": benign,
            "gaussian": make.gaussian(),
            "diagonal": np.eye(n) * make.falling_to(1e-3) * phases,
            "upper_triangular": np.linalg.qr(benign).R,
            "lower_triangular": np.linalg.qr(benign).R.mT,
            "cyclic_permutation": np.roll(np.eye(n), 1, axis=0) * phases,
            "tiny_diagonal": np.eye(n)[::-1] + np.eye(n) * eps(dtype) * make.gaussian(),
            "condition_sqrt": make.with_singular_values(make.falling_to(np.sqrt(10 * eps(dtype)))),
            "condition_max": make.with_singular_values(make.falling_to(10 * eps(dtype))),
            "one_small_value": make.with_singular_values(make.one_small(10 * eps(dtype))),
        }
    )


@_made_once
def positive_definite(n, dtype):
    make = _Maker(n, n, dtype)
    benign = make.with_eigenvalues(make.falling_to(0.5))
    grades = make.falling_to(1e-6)
    families = {
        "condition_2": benign,
        "diagonal": np.diag(make.falling_to(1e-3)),
        "graded": grades[:, None] * benign * grades,
        "condition_sqrt": make.with_eigenvalues(make.falling_to(np.sqrt(10 * eps(dtype)))),
        "condition_max": make.with_eigenvalues(make.falling_to(10 * eps(dtype))),
    }
    return make.batch(families, hermitian=True)


@_made_once
def hermitian(n, dtype):
    make = _Maker(n, n, dtype)
    v = make.gaussian(n, 1) * np.geomspace(1e-7, 1e7, n)[:, None] * (np.arange(n) % 3 != 1)[:, None]
    hollow = make.gaussian() * (1 - np.eye(n))
    families = {
        "gaussian": make.gaussian(),
        "zero": np.zeros((n, n)),
        "identity": np.eye(n),
        "zero_diagonal": hollow,
        "negative_diagonal": hollow - 5 * np.eye(n),
        "repeated": make.with_eigenvalues(np.arange(n) // 3 - 1.0),
        "one_ulp_apart": make.with_eigenvalues(1 + eps(dtype) * np.arange(n)),
        "rank_one_over_14_decades": v @ adjoint(v),
        "values_to_1e-25": make.with_eigenvalues(make.falling_to(1e-25)),
    }
    return make.batch(families, hermitian=True)


@_made_once
def rectangular(m, n, dtype):
    make = _Maker(m, n, dtype)
    return make.batch(
        {
            "gaussian": make.gaussian(),
            "zero": np.zeros((m, n)),
            "ones": np.ones((m, n)),
            "equal_columns": make.gaussian(m, 1),
            # Elimination leaves eps of each of these columns, until they are subnormal.
            "small_equal_columns": make.gaussian(m, 1) * 1e-10,
            "tiny_equal_columns": make.gaussian(m, 1) / extreme_scale(dtype),
            "scaled_rotation": make.with_singular_values(2.0),
            "condition_max": make.with_singular_values(make.falling_to(10 * eps(dtype))),
            "values_to_1e-25": make.with_singular_values(make.falling_to(1e-25)),
            "diagonal_to_1e-25": np.eye(m, n) * np.geomspace(1, 1e-25, n),
        }
    )


def nonsymmetric(n, dtype):
    make = _Maker(n, n, dtype)
    return make.batch(
        {
            "gaussian": make.gaussian(),
            "zero": np.zeros((n, n)),
            "real_spectrum": _hermitian_part(make.gaussian()),
            "cyclic_permutation": np.roll(np.eye(n), 1, axis=0),
            "jordan_block": 2 * np.eye(n) + np.eye(n, k=1),
            "triangular": np.triu(make.gaussian()),
        }
    )


def hard_bands(n, dtype):
    """Return bidiagonal matrices, which reach the iteration as they are, and their labels."""
    rng, count = np.random.default_rng(n), 20
    band = np.eye(n) + np.eye(n, k=1)
    random = gaussian((count, n, n), dtype) * band
    decades = rng.uniform(0, np.log10(extreme_scale(dtype)), (count, 1, 1))
    rising = 10.0 ** (-np.linspace(1, 0, n) * decades)
    kinds = {
        "rising": random * rising,
        "falling": random * rising[..., ::-1],
        "valley": random * np.maximum(rising, rising[..., ::-1]),
        "scattered": random * 10.0 ** (-rng.uniform(size=random.shape) * decades),
        "exact_zeros": rng.integers(0, 3, random.shape) * band,
        "no_diagonal": random * (1 - np.eye(n)),
        "near_identity": np.eye(n) + random * 10.0**-decades,
        "wilkinson": np.diag(abs(np.arange(n) - n // 2)) + np.eye(n, k=1) + 0 * random,
    }
    return np.concatenate(list(kinds.values())).astype(dtype), np.repeat(list(kinds), count)
