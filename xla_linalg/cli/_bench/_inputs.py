"""Seeded inputs. Each maker takes a batch size, a matrix size and a dtype."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...linalg import geqrf, ldl_factor, lu_factor

Matrices = NDArray[Any]

ROWS_PER_UNKNOWN = 4  # of a least-squares problem

# Drawing takes longer than the benchmark does, so large inputs cycle through a pool. Its length is
# prime, so that each cycle cuts it into different matrices.
_POOL_LENGTH = 4_194_319


def adjoint(x: Matrices) -> Matrices:
    return x.mT.conj()


def general(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return (_gaussian((batch, n, n), dtype, seed=0),)


def positive_definite(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    (x,) = general(batch, n, dtype)
    gram = x @ np.ascontiguousarray(adjoint(x))
    # Rounding leaves the product only nearly Hermitian.
    return (np.ascontiguousarray((gram + adjoint(gram)) / (2 * n) + np.eye(n, dtype=dtype)),)


def pencil(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    x = _gaussian((batch, n, n), dtype, seed=1)
    return np.ascontiguousarray(x + adjoint(x)), *positive_definite(batch, n, dtype)


def unit_radius(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    """The eigenvalues fill about the unit disc, so that an exponential is finite at any size."""
    return (general(batch, n, dtype)[0] / n**0.5,)


def around_identity(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return (_contraction(batch, n, dtype, seed=0) + np.eye(n, dtype=dtype),)


def lyapunov(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return *around_identity(batch, n, dtype), _gaussian((batch, n, n), dtype, seed=1)


def sylvester(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    a, q = lyapunov(batch, n, dtype)
    return a, _contraction(batch, n, dtype, seed=1) + np.eye(n, dtype=dtype), q


def stein(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return _contraction(batch, n, dtype, seed=0), _gaussian((batch, n, n), dtype, seed=1)


def _contraction(batch: int, n: int, dtype: str, seed: int) -> Matrices:
    return np.asarray(_gaussian((batch, n, n), dtype, seed) / (4 * n**0.5))


def system(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return *general(batch, n, dtype), _gaussian((batch, n, 1), dtype, seed=1)


def overdetermined(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    m = ROWS_PER_UNKNOWN * n
    return _gaussian((batch, m, n), dtype, seed=0), _gaussian((batch, m, 1), dtype, seed=1)


def positive_definite_system(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return *positive_definite(batch, n, dtype), _gaussian((batch, n, 1), dtype, seed=1)


def cholesky_system(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    factor = np.linalg.cholesky(*positive_definite(batch, n, dtype))
    return _gaussian((batch, n, 1), dtype, seed=1), factor


def triangular_system(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return cholesky_system(batch, n, dtype)[::-1]


def lu_system(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    a, b = system(batch, n, dtype)
    return *lu_factor(a), b


def indefinite(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return pencil(batch, n, dtype)[:1]


def ldl_system(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return *ldl_factor(*indefinite(batch, n, dtype)), _gaussian((batch, n, 1), dtype, seed=0)


def tridiagonal_system(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    """The diagonal is dominant, since some peers do not pivot."""
    below, diagonal, above, b = _gaussian((4, batch, n), dtype, seed=0)
    return below[:, 1:].copy(), diagonal + 12, above[:, 1:].copy(), b[..., None]


def pair(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return *general(batch, n, dtype), _gaussian((batch, n, n), dtype, seed=1)


def stack_and_matrix(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return *general(batch, n, dtype), _gaussian((1, n, n), dtype, seed=1)[0]


def vectors(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    """Their outer product has as many entries as the batch."""
    return tuple(_gaussian((1, 1, k), dtype, seed)[0, 0] for seed, k in enumerate((batch * n, n)))


def vectors_of_three(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return tuple(_gaussian((batch, n, 3), dtype, seed) for seed in range(2))


def cholesky_factor(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return cholesky_system(batch, n, dtype)[1:]


def reflectors(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return tuple(geqrf(*general(batch, n, dtype)))


def reflectors_and_matrix(batch: int, n: int, dtype: str) -> tuple[Matrices, ...]:
    return *reflectors(batch, n, dtype), _gaussian((batch, n, n), dtype, seed=1)


def _gaussian(shape: tuple[int, int, int], dtype: str, seed: int) -> Matrices:
    parts = 2 if dtype.startswith("complex") else 1
    draws = np.resize(_pool(seed), (*shape[:-1], parts * shape[-1]))
    return draws.astype(np.finfo(dtype).dtype, copy=False).view(dtype)


@cache
def _pool(seed: int) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(_POOL_LENGTH, dtype=np.float32)
