"""Factorisations that also give a failure code to a matrix that is singular to working precision.

Whether such a matrix meets an exactly zero pivot is a matter of rounding, so `accelerate` leaves it
to the library. A kernel finds it as it factors. The tests err only towards failure: a matrix whose
squares are out of range fails too. A code's value means nothing, nor does that matrix's result.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..backend import Backend
from ..errors import nearly_singular
from ..operation import Composite, Primitive
from ..types import Array, Outcome
from .cholesky import CHOLESKY
from .lu.determinant import DET, LU_DET
from .lu.factors import LU_FACTOR, LU_SOLVE, factor_once
from .lu.inverse import INV, LU_SLOGDET, SLOGDET
from .lu.solve import SOLVE

# In epsilons, as in the kernels. A singular matrix that gets past the pivots is within about one.
_MARGIN = 10


def nearness(xp: Any, dtype: Any) -> float:
    return _MARGIN * float(xp.finfo(dtype).eps)


def _codes(backend: Backend, a: Array, passed: Array) -> Array:
    return backend.xp.astype(~passed, backend.xp.int32) * nearly_singular(a.shape[-1])


def _factors(backend: Backend, a: Array) -> Outcome:
    """Judge by the pivots, since a solution is of ordinary size for any `b` in the range of a."""
    xp, factors = backend.xp, factor_once(backend, a)
    least = xp.min(abs(xp.linalg.diagonal(factors[0])), axis=-1)
    lost_in_squaring = a.shape[-1] * float(xp.finfo(a.dtype).smallest_normal) ** 0.5
    passed = least > nearness(xp, a.dtype) * (backend.frobenius(a) + lost_in_squaring)
    return factors, _codes(backend, a, passed)


def _solve(backend: Backend, a: Array, b: Array) -> Outcome:
    (lu, pivots), codes = _factors(backend, a)
    (x,), _ = backend.run(LU_SOLVE, lu, b, pivots, options=(False,))
    return (x,), backend.xp.broadcast_to(codes, x.shape[:-2])


def _after_factors(of_factors: Primitive) -> Callable[[Backend, Array], Outcome]:
    def portable(backend: Backend, a: Array) -> Outcome:
        factors, codes = _factors(backend, a)
        return backend.run(of_factors, *factors)[0], codes

    return portable


def _inv(backend: Backend, a: Array) -> Outcome:
    (inverse,), _ = backend.run(INV, a)
    condition = backend.frobenius(a) * backend.frobenius(inverse)
    return (inverse,), _codes(backend, a, condition < 1 / nearness(backend.xp, a.dtype))


def _cholesky(backend: Backend, a: Array, upper: bool) -> Outcome:
    xp, ((factor,), _) = backend.xp, backend.run(CHOLESKY, a, options=(upper,))
    roots, before = (xp.real(xp.linalg.diagonal(x)) for x in (factor, a))
    passed = xp.all(roots * roots > nearness(xp, a.dtype) * a.shape[-1] * before, axis=-1)
    return (factor,), _codes(backend, a, passed)


def _declare(ordinary: Primitive, portable: Callable[..., Outcome]) -> Composite:
    name = f"strict_{ordinary.name}"
    kernel = replace(ordinary, name=name, strict=True, decomposition=None, derivative=None)
    return Composite(name, ordinary.shapes, portable, fused=kernel, generated="never")


STRICT = {
    ordinary.name: _declare(ordinary, portable)
    for ordinary, portable in (
        (INV, _inv),
        (SOLVE, _solve),
        (DET, _after_factors(LU_DET)),
        (SLOGDET, _after_factors(LU_SLOGDET)),
        (LU_FACTOR, _factors),
        (CHOLESKY, _cholesky),
    )
}
