"""torch's linear algebra, in terms of ours."""

import math
from collections import namedtuple
from functools import partial
from typing import Any

from xla_linalg_backends.fusion.arrays import unknown
from xla_linalg_backends.fusion.recording import Recording as On

from ... import linalg
from .._common import Array, Table, einsum, ours, sizes

_Factor = namedtuple("_Factor", "L info")
_Factors = namedtuple("_Factors", "LU pivots")
_Triangles = namedtuple("_Triangles", "P L U")
_LdlFactors = namedtuple("_LdlFactors", "LD pivots")
_Inverse = namedtuple("_Inverse", "inverse info")
_Solution = namedtuple("_Solution", "result info")
_Svd = namedtuple("_Svd", "U S V")


def _is_batch_of_vectors(A: Array, B: Array) -> bool:
    return bool(B.ndim > 1 and tuple(B.shape) == tuple(A.shape[:-1]))


def _solve(on: On, A: Array, B: Array, *, left: bool = True) -> Array:
    if left and _is_batch_of_vectors(A, B):
        return linalg.solve(A, B[..., None])[..., 0]
    return linalg.solve(A, B) if left else linalg.solve(A.mT, B.mT).mT


def _solve_ex(on: On, A: Array, B: Array) -> _Solution:
    is_vectors = _is_batch_of_vectors(A, B)
    result, info = linalg.solve_ex(A, B[..., None] if is_vectors else B)
    return _Solution(result[..., 0] if is_vectors else result, info)


def _solve_triangular(
    on: On, A: Array, B: Array, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    solve = partial(linalg.solve_triangular, unit_diagonal=unitriangular)
    return solve(A, B, upper=upper) if left else solve(A.mT, B.mT, upper=not upper).mT


def _logdet(on: On, x: Array) -> Array:
    sign, logarithm = linalg.slogdet(x)
    if on.xp.isdtype(sign.dtype, "complex floating"):
        return on.xp.log(sign) + logarithm
    return on.xp.where(sign < 0, math.nan, logarithm)


def _matrix_norm(
    on: On, x: Array, ord: Any = "fro", axis: Any = (-2, -1), keepdims: bool = False
) -> Array:
    return linalg.norm(x, ord=ord, axis=tuple(axis), keepdims=keepdims)


def _cross(on: On, x: Array, other: Array, axis: int | None = None) -> Array:
    return linalg.cross(x, other, axis=x.shape.index(3) if axis is None else axis)


def _einsum(on: On, subscripts: str, *operands: Any) -> Array:
    return einsum(on, subscripts, *sizes(operands))


def _tensordot(on: On, a: Array, b: Array, dims: Any = 2) -> Array:
    return linalg.tensordot(a, b, axes=dims)


def _svd(on: On, x: Array, some: bool = True) -> _Svd:
    u, s, vh = linalg.svd(x, full_matrices=not some)
    return _Svd(u, s, on.xp.conj(vh.mT))


def _qr(on: On, x: Array, mode: Any = "reduced") -> Any:
    if mode == "r":
        return linalg.qr(x)._replace(Q=on.xp.zeros(0, dtype=x.dtype))
    return linalg.qr(x, mode=mode)


def _pinv(on: On, x: Array, rcond: Any = None, hermitian: bool = False, **tolerances: Any) -> Array:
    return linalg.pinv(x, rcond=rcond, hermitian=hermitian, **tolerances)


class _LeastSquares:
    """torch's other fields depend on its driver."""

    def __init__(self, on: On, A: Array, B: Array, rcond: float | None = None) -> None:
        rtol = on.xp.finfo(A.dtype).eps * max(A.shape[-2:]) if rcond is None else rcond
        is_vectors = _is_batch_of_vectors(A, B)
        solution = linalg.lstsq(A, B[..., None] if is_vectors else B, rtol=rtol)[0]
        self.solution = solution[..., 0] if is_vectors else solution

    def __getitem__(self, place: int) -> Array:
        return self.solution if place == 0 else self.residuals

    def __getattr__(self, name: str) -> Any:
        raise unknown("any result of torch.linalg.lstsq but its .solution")


def _hermitian(on: On, x: Array, hermitian: bool) -> Array:
    if not hermitian and on.xp.isdtype(x.dtype, "complex floating"):
        raise unknown("the LDL factors of a complex matrix without hermitian=True")
    return x


FUNCTIONS: Table = {
    **{x: ours(x) for x in ("det", "matrix_exp", "matrix_power", "outer", "slogdet", "trace")},
    "cholesky_inverse": lambda on, x, upper=False: linalg.cholesky_inverse(x, upper=upper),
    "cholesky_solve": lambda on, b, factor, upper=False: linalg.cholesky_solve(
        b, factor, upper=upper
    ),
    "cross": _cross,
    "einsum": _einsum,
    "inverse": ours("inv"),
    "logdet": _logdet,
    "pinverse": lambda on, x, rcond=1e-15: _pinv(on, x, rcond),
    "svd": _svd,
    "tensordot": _tensordot,
    **{f"linalg.{x}": ours(x) for x in ("eig", "eigvals", "lu_solve", "matrix_exp")},
    "linalg.cholesky_ex": lambda on, x, *, upper=False: _Factor(
        *linalg.cholesky_ex(x, upper=upper)
    ),
    "linalg.inv_ex": lambda on, x: _Inverse(*linalg.inv_ex(x)),
    "linalg.ldl_factor": lambda on, x, *, hermitian=False: _LdlFactors(
        *linalg.ldl_factor(_hermitian(on, x, hermitian))
    ),
    "linalg.ldl_solve": lambda on, ld, pivots, b, *, hermitian=False: linalg.ldl_solve(
        _hermitian(on, ld, hermitian), pivots, b
    ),
    "linalg.lstsq": _LeastSquares,
    "linalg.lu": lambda on, x: _Triangles(*linalg.lu(x)),
    "linalg.lu_factor": lambda on, x: _Factors(*linalg.lu_factor(x)),
    "linalg.matrix_norm": _matrix_norm,
    "linalg.matrix_rank": ours("matrix_rank"),
    "linalg.pinv": _pinv,
    "linalg.qr": _qr,
    "linalg.solve": _solve,
    "linalg.solve_ex": _solve_ex,
    "linalg.solve_triangular": _solve_triangular,
    "linalg.svd": lambda on, x, full_matrices=True: linalg.svd(x, full_matrices=full_matrices),
}
