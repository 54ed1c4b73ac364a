"""The batched calls of `scipy.linalg` in terms of ours, with SciPy's arguments and results.

For a batch, an `overwrite_` argument only permits. `check_finite` need not be read, since any call
with NaN or inf goes to SciPy.
"""

from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import scipy.linalg

from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.types import Array

from .. import linalg
from ._numpy._warnings import require_finite, without_warnings
from ._products import promoted
from ._serving import NotThisTime, Ours, require
from ._target import Target

_IS_OLDER = np.lib.NumpyVersion(scipy.__version__) < "1.18.0"
_TARGET = Target("scipy before 1.18" if _IS_OLDER else "scipy", np.ndarray)
_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def target(module: ModuleType) -> Target:
    from . import _scipy_pivoted, _scipy_schur  # noqa: F401  They declare further translations.

    return _TARGET


def _serves(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return _TARGET.serves(scipy.linalg, name)


def _call(ours: Ours, function: Callable[..., Any], /, *arrays: Array, **options: Any) -> Any:
    """SciPy refuses NaN and inf even in a triangle that it does not read."""
    floating = promoted(arrays)
    ours.check(function, *floating, **options)
    if not errstate.was_chosen():
        for x in floating:
            require_finite(x)
    return ours.at_any_size(function, *floating, **options)


def _results(name: str, *results: Any) -> Any:
    """Those of a batch come in a list or in a tuple, by function and by version."""
    is_batch = any(np.ndim(x) > 2 for x in results)
    return (_sequence_type(name) if is_batch else tuple)(results)


@cache
def _sequence_type(name: str) -> Any:
    return type(getattr(scipy.linalg, name)(np.ones((1, 1, 1))))


def _lower_triangle(a: Array, lower: object) -> Array:
    return a if lower else a.mT.conj()


# Linear systems


@_serves("inv")
def _inv(
    ours: Ours,
    a: Array,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
) -> Array:
    require(assume_a in (None, "gen", "general") and (a.ndim > 2 or not overwrite_a))
    return ours.well_conditioned(linalg.inv, *promoted([a]))


@_serves("solve")
def _solve(
    ours: Ours,
    a: Array,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    is_definite = assume_a in ("pos", "positive definite")
    require((is_definite or assume_a in (None, "gen", "general")) and not transposed)
    require(a.ndim > 2 or not (overwrite_a or overwrite_b))
    a, b = promoted((a, b))
    if is_definite:
        factor = ours.well_conditioned(linalg.cholesky, _lower_triangle(a, lower))
        x = ours(linalg.cholesky_solve, b, factor)
    else:
        x = ours.well_conditioned(linalg.solve, a, b)
    if not errstate.was_chosen():
        for unread in (a, b) if is_definite else (b,):
            require_finite(unread)
    return x


@_serves("det")
def _det(ours: Ours, a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The result is in double precision, so that it overflows less."""
    require(a.dtype.char in "fdFD", "a dtype that we have no kernels for")
    double = a.astype(np.promote_types(a.dtype, np.float64), copy=False)
    return without_warnings(_call(ours, linalg.det, double))


@_serves("lu_factor")
def _lu_factor(ours: Ours, a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    lu, pivots = _call(ours, linalg.lu_factor, a)
    return _results("lu_factor", lu, pivots - 1)


@_serves("lu_solve")
def _lu_solve(
    ours: Ours,
    lu_and_piv: Sequence[Array],
    b: Array,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    lu, pivots = lu_and_piv
    lu, b = promoted((lu, b))
    require(trans in (0, 2) or (trans == 1 and lu.dtype.kind == "f"))
    x = ours(linalg.lu_solve, lu, pivots + 1, b, adjoint=bool(trans))
    require_finite(b)
    return x


@_serves("cholesky")
def _cholesky(
    ours: Ours, a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return _call(ours, linalg.cholesky, a, upper=not lower)


@_serves("cho_factor")
def _cho_factor(
    ours: Ours, a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    factor = _cholesky(ours, a, lower)
    triangle = np.tri(a.shape[-1], dtype=bool)
    both = np.where(triangle if lower else triangle.T, factor, a)
    return _results("cho_factor", both, np.full(a.shape[:-2], lower) if a.ndim > 2 else lower)


@_serves("cho_solve")
def _cho_solve(
    ours: Ours,
    c_and_lower: Sequence[Any],
    b: Array,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    factor, lower = c_and_lower
    if np.any(lower) != np.all(lower):  # `cho_factor` gives a flag for each matrix.
        raise NotThisTime("both triangles in one batch")
    return _call(ours, linalg.cholesky_solve, b, factor, upper=not np.all(lower))


@_serves("solve_triangular")
def _solve_triangular(
    ours: Ours,
    a: Array,
    b: Array,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    require(trans in _TRANSPOSITIONS)
    if _TRANSPOSITIONS[trans] == "T":
        a, lower = a.mT, not lower
    options = {"unit_diagonal": bool(unit_diagonal), "adjoint": _TRANSPOSITIONS[trans] == "C"}
    return _call(ours, linalg.solve_triangular, a, b, upper=not lower, **options)


# Decompositions


@_serves("qr")
def _qr(
    ours: Ours,
    a: Array,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    require(lwork is None and (mode in ("full", "economic") or (pivoting and mode == "r")))
    if pivoting:
        q, r, pivots = _call(ours, linalg.qr_pivoted, a)
        if mode != "economic" and (rank := r.shape[-2]) < a.shape[-2]:
            r = np.concatenate([r, np.zeros_like(r, shape=a[..., rank:, :].shape)], axis=-2)
            if mode == "full":  # Q has the same reflectors as the matrix.
                thin, q = q, ours(linalg.qr, q, mode="complete").Q
                q[..., :rank] = thin
        return _results("qr", *[q] * (mode != "r"), r, pivots)
    factors = _call(ours, linalg.qr, a, mode="complete" if mode == "full" else "reduced")
    return _results("qr", *factors)


@_serves("eigh")
def _eigh(
    ours: Ours,
    a: Array,
    b: Array | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Sequence[int] | None = None,
    subset_by_value: object = None,
    driver: str | None = None,
) -> Any:
    require(subset_by_value is None and driver is None)
    require(type == 1 and (b is None or b.shape[-2:] == a.shape[-2:]))
    first, last = (0, a.shape[-1] - 1) if subset_by_index is None else subset_by_index
    require(0 <= first <= last < a.shape[-1])
    arrays = [_lower_triangle(x, lower) for x in (a, b) if x is not None]
    name = ("eigvalsh" if eigvals_only else "eigh") + "_generalized" * (b is not None)
    result = _call(ours, getattr(linalg, name), *arrays)
    if eigvals_only:
        return np.ascontiguousarray(result[..., first : last + 1])
    return _results("eigh", *(np.ascontiguousarray(y[..., first : last + 1]) for y in result))


@_serves("eigvalsh")
def _eigvalsh(ours: Ours, a: Array, b: Array | None = None, **options: Any) -> Array:
    return _eigh(ours, a, b, eigvals_only=True, **options)


@_serves("eig")
def _eig(ours: Ours, a: Array, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    values, vectors = _call(ours, linalg.eig, a)
    if a.dtype.kind == "f" and not values.imag.any():
        vectors = vectors.real.copy()
    return _results("eig", values, vectors)


@_serves("eigvals")
def _eigvals(ours: Ours, a: Array, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _call(ours, linalg.eigvals, a)


@_serves("svd")
def _svd(
    ours: Ours,
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    require(lapack_driver in ("gesdd", "gesvd"))
    if not compute_uv:
        return _svdvals(ours, a)
    require(not full_matrices or max(a.shape[-2:]) ** 2 < 2**31, "beyond LAPACK's indices")
    return _results("svd", *_call(ours, linalg.svd, a, full_matrices=bool(full_matrices)))


@_serves("svdvals")
def _svdvals(ours: Ours, a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return _call(ours, linalg.svdvals, a)


# Functions of a matrix


@_serves("pinv")
def _pinv(ours: Ours, a: Array, *, rtol: float | None = None, check_finite: bool = True) -> Array:
    require(rtol is None or isinstance(rtol, float | int))
    return _call(ours, linalg.pinv, a, rtol=rtol)


@_serves("polar")
def _polar(ours: Ours, a: Array, side: str = "right") -> Any:
    require(side == "right")
    return _results("polar", *_call(ours, linalg.polar, a))


@_serves("expm")
def _expm(ours: Ours, A: Array) -> Array:
    return without_warnings(_call(ours, linalg.matrix_exp, A))
