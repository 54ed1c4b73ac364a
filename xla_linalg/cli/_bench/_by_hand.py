"""What a peer's users write for a function that it lacks. `xp` or `linalg` is its module."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from xla_linalg_backends.core.fallback.routines import results_of
from xla_linalg_backends.core.types import Array

from ._inputs import adjoint

# On a GPU torch's eigh fails for a batch of 100000, and wants some 270 kB for each small matrix.
_EIGH_CHUNK = 25_000


def of_eigenvalues(xp: Any, function: Callable[[Any, Array], Array], a: Array) -> Array:
    values, vectors = _eigh(xp, a)
    return vectors * function(xp, values)[..., None, :] @ adjoint(vectors)


def eigh_generalized(xp: Any, a: Array, b: Array) -> tuple[Array, Array]:
    lower, reduced = _reduced(xp, a, b)
    values, vectors = _eigh(xp, reduced)
    return values, _divided(xp, adjoint(lower), vectors, upper=True)


def eigvalsh_generalized(xp: Any, a: Array, b: Array) -> Array:
    return _joined(xp, [xp.linalg.eigvalsh(x) for x in _chunks(_reduced(xp, a, b)[1])])


def polar(xp: Any, a: Array) -> tuple[Array, Array]:
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return u @ vh, adjoint(vh) * s[..., None, :] @ vh


def nearest_rotation(xp: Any, a: Array) -> Array:
    u, _, vh = xp.linalg.svd(a.real)
    u[..., -1] *= xp.sign(xp.linalg.det(u @ vh))[..., None]
    return u @ vh


def geqrf(linalg: Any, a: Array) -> tuple[Array, Array]:
    transposed, tau = linalg.qr(a, mode="raw")
    return transposed.mT, tau


def lu_solve(linalg: Any, lu: Array, pivots: Array, b: Array) -> Array:
    return linalg.lu_solve((lu, pivots - 1), b, check_finite=False)


def cholesky_solve(linalg: Any, b: Array, factor: Array) -> Array:
    return linalg.cho_solve((factor, True), b, check_finite=False)


def ldl_factor(torch: Any, a: Array) -> tuple[Array, ...]:
    """On a GPU torch's Hermitian routines need MAGMA, and those for real matrices do not."""
    return tuple(torch.linalg.ldl_factor_ex(a, hermitian=a.is_complex()))


def ldl_solve(torch: Any, ld: Array, pivots: Array, b: Array) -> Array:
    return torch.linalg.ldl_solve(ld, pivots, b, hermitian=ld.is_complex())


def cholesky_update(xp: Any, factor: Array, v: Array) -> Array:
    both = xp.concat([factor, v], axis=-1)
    whole = both @ adjoint(both)
    return xp.linalg.cholesky_ex(whole).L if xp.__name__ == "torch" else xp.linalg.cholesky(whole)


def solve_banded(below: Array, diagonal: Array, above: Array, b: Array) -> Array:
    bands = np.zeros((len(diagonal), 3, diagonal.shape[-1]), diagonal.dtype)
    bands[:, 0, 1:], bands[:, 1], bands[:, 2, :-1] = above, diagonal, below
    return import_module("scipy.linalg").solve_banded((1, 1), bands, b, check_finite=False)


def tridiagonal_solve(jax: Any, below: Array, diagonal: Array, above: Array, b: Array) -> Array:
    below, above = jax.numpy.pad(below, ((0, 0), (1, 0))), jax.numpy.pad(above, ((0, 0), (0, 1)))
    return jax.lax.linalg.tridiagonal_solve(below, diagonal, above, b)


def on_the_host(torch: Any, function: Callable[..., Any], *arrays: Array) -> tuple[Array, ...]:
    """Call a function of NumPy arrays, with both copies."""
    results = results_of(function(*(x.numpy(force=True) for x in arrays)))
    return tuple(torch.from_numpy(y).to(arrays[0].device) for y in results)


def quietly_in_scipy(name: str, *arrays: Array, **options: object) -> tuple[Array, ...]:
    """Its logm warns of every result in single precision."""
    with warnings.catch_warnings(action="ignore"):
        return tuple(results_of(getattr(import_module("scipy.linalg"), name)(*arrays, **options)))


def _chunks(a: Array) -> list[Array]:
    step = _EIGH_CHUNK if getattr(a, "is_cuda", False) else len(a)
    return [a[start : start + step] for start in range(0, len(a), step)]


def _joined(xp: Any, parts: list[Array]) -> Array:
    return xp.concat(parts) if len(parts) > 1 else parts[0]


def _eigh(xp: Any, a: Array) -> tuple[Array, Array]:
    values, vectors = zip(*map(xp.linalg.eigh, _chunks(a)), strict=True)
    return _joined(xp, list(values)), _joined(xp, list(vectors))


def _divided(xp: Any, a: Array, b: Array, upper: bool = False) -> Array:
    if xp.__name__ == "torch":
        return xp.linalg.solve_triangular(a, b, upper=upper)
    return xp.linalg.solve(a, b)


def _reduced(xp: Any, a: Array, b: Array) -> tuple[Array, Array]:
    lower = xp.linalg.cholesky_ex(b).L if xp.__name__ == "torch" else xp.linalg.cholesky(b)
    return lower, _divided(xp, lower, adjoint(_divided(xp, lower, a)))
