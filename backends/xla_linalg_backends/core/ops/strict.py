"""Factorisations that also give a failure code to a matrix that is singular to working precision.

Whether such a matrix meets an exactly zero pivot is a matter of rounding, so `accelerate` leaves it
to the library. A kernel finds it as it factors. The tests err only towards failure: a matrix whose
squares are out of range fails too. A code's value means nothing, nor does that matrix's result.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ..arrays import mirrored
from ..backend import Backend
from ..errors import nearly_singular
from ..operation import Composite, Primitive
from ..types import Array, Outcome
from .cholesky import CHOLESKY
from .ldl import LDL_FACTOR
from .lu.determinant import DET, LU_DET
from .lu.factors import LU_FACTOR, LU_SOLVE
from .lu.inverse import INV, LU_INVERSE, LU_SLOGDET, SLOGDET
from .lu.solve import SOLVE

# The values of `Primitive.strict`. Only the CPU's kernels know the second.
_BY_PIVOTS, _BY_CONDITION = 1, 2
# In epsilons, as in the kernels. A singular matrix that gets past the pivots is within about one.
_MARGIN = 10


def nearness(xp: Any, dtype: Any) -> float:
    return _MARGIN * float(xp.finfo(dtype).eps)


def _codes(backend: Backend, a: Array, passed: Array) -> Array:
    return backend.xp.astype(~passed, backend.xp.int32) * nearly_singular(a.shape[-1])


def _factors(backend: Backend, a: Array) -> Outcome:
    """Judge by the pivots, since a solution is of ordinary size for any `b` in the range of a."""
    xp, (factors, _) = backend.xp, backend.run(LU_FACTOR, a)
    least = xp.min(abs(xp.linalg.diagonal(factors[0])), axis=-1)
    lost_in_squaring = a.shape[-1] * float(xp.finfo(a.dtype).smallest_normal) ** 0.5
    passed = least > nearness(xp, a.dtype) * (backend.frobenius(a) + lost_in_squaring)
    return factors, _codes(backend, a, passed)


def _solve(backend: Backend, a: Array, b: Array) -> Outcome:
    (lu, pivots), codes = backend.run(STRICT["lu_factor"], a)
    (x,), _ = backend.run(LU_SOLVE, lu, b, pivots, options=(False,))
    return (x,), None if codes is None else backend.xp.broadcast_to(codes, x.shape[:-2])


def _after_factors(of_factors: Primitive) -> Callable[[Backend, Array], Outcome]:
    def portable(backend: Backend, a: Array) -> Outcome:
        factors, codes = backend.run(STRICT["lu_factor"], a)
        return backend.run(of_factors, *factors)[0], codes

    return portable


def _cholesky(backend: Backend, a: Array, upper: bool) -> Outcome:
    xp, ((factor,), _) = backend.xp, backend.run(CHOLESKY, a, options=(upper,))
    roots, before = (xp.real(xp.linalg.diagonal(x)) for x in (factor, a))
    passed = xp.all(roots * roots > nearness(xp, a.dtype) * a.shape[-1] * before, axis=-1)
    return (factor,), _codes(backend, a, passed)


def _ldl_factor(backend: Backend, a: Array) -> Outcome:
    """Only a 1x1 block can be singular."""
    xp, ((ld, pivots), _) = backend.xp, backend.run(LDL_FACTOR, a)
    sizes = xp.abs(xp.linalg.diagonal(ld))
    least = nearness(xp, a.dtype) * xp.max(sizes, axis=-1, keepdims=True)
    return (ld, pivots), _codes(backend, a, xp.all((sizes > least) | (pivots < 0), axis=-1))


def _by_condition(ordinary: Primitive, backend: Backend, a: Array, *others: Any) -> Outcome:
    xp, operands = backend.xp, len(ordinary.cores) - 1
    outputs, _ = backend.run(ordinary, a, *others[:operands], options=others[operands:])
    if ordinary is CHOLESKY:
        a = mirrored(xp, a.mT if others[0] else a)
    (inverse,), _ = backend.run(INV, a)
    condition = xp.linalg.matrix_norm(a, ord=1) * xp.linalg.matrix_norm(inverse, ord=1)
    is_finite = xp.all(xp.isfinite(outputs[0]), axis=(-2, -1))
    return outputs, _codes(backend, a, is_finite & (condition < 0.5 / xp.finfo(a.dtype).eps))


def _declare(ordinary: Primitive, portable: Callable[..., Outcome], strict: int) -> Composite:
    name = f"strict_{ordinary.name}"
    kernel = replace(ordinary, name=name, strict=strict, decomposition=None, derivative=None)
    return Composite(name, ordinary.shapes, portable, fused=kernel, generated="never")


# A kernel that holds the whole inverse judges that in place of the pivots.
_PORTABLE: dict[Primitive, Callable[..., Outcome]] = {
    INV: _after_factors(LU_INVERSE),
    SOLVE: _solve,
    DET: _after_factors(LU_DET),
    SLOGDET: _after_factors(LU_SLOGDET),
    LU_FACTOR: _factors,
    CHOLESKY: _cholesky,
    LDL_FACTOR: _ldl_factor,
}
ORDINARY = {x.name: x for x in _PORTABLE}
STRICT = {x.name: _declare(x, portable, _BY_PIVOTS) for x, portable in _PORTABLE.items()}
# SciPy warns of a condition number above 1 / eps in the 1-norm, for which no pivot need be small.
WELL_CONDITIONED = {
    ordinary.name: _declare(ordinary, partial(_by_condition, ordinary), _BY_CONDITION)
    for ordinary in (INV, SOLVE, CHOLESKY)
}
