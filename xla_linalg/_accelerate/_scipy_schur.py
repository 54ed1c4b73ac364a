"""The calls of `scipy.linalg` that rest on the Schur form. A call that would warn goes to SciPy."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.operation import Output, Primitive
from xla_linalg_backends.core.shapes import SQUARE
from xla_linalg_backends.core.types import Array

from .. import linalg
from ..linalg._dispatch import call
from ._products import promoted
from ._scipy_linalg import _call, _results, _serves
from ._serving import NotCovered, NotThisTime, Ours, require

_EPS = float(np.finfo(float).eps)


def _norm(x: Array) -> Array:
    return np.linalg.matrix_norm(x, ord=1)


def _require_of_each(passed: Array, reason: str) -> None:
    if not (errstate.was_chosen() or np.all(passed)):
        raise NotThisTime(reason)


def _in_double(*arrays: Array) -> list[Array]:
    require(all(x.dtype.char in "fdFD" for x in arrays), "a dtype that we have no kernels for")
    return [x.astype(np.promote_types(x.dtype, float), copy=False) for x in promoted(arrays)]


def _of_matrix(ours: Ours, function: Callable[[Array], Array], a: Array) -> Array:
    """SciPy puts a negative eigenvalue on the side of the cut that the sign of its zero names."""
    result, diagonal = _call(ours, function, a), np.linalg.diagonal(a)
    is_below = (diagonal.real < 0) & (diagonal.imag == 0) & np.signbit(diagonal.imag)
    _require_of_each(~is_below, "a diagonal entry is just below the branch cut")
    return result


def _decline(*arguments: object) -> NoReturn:
    raise NotCovered("no kernel takes this real Schur form")


_REAL_SCHUR = Primitive(
    "schur", SQUARE, _decline, routine="real_schur", outputs=(Output("nn"), Output("nn"))
)


def schur(a: Array) -> Sequence[Array]:
    """The real form. It has the name by which the call is judged and counted."""
    return call(_REAL_SCHUR, (a,))


@_serves("schur")
def _schur(
    ours: Ours,
    a: Array,
    output: str = "real",
    lwork: int | None = None,
    overwrite_a: bool = False,
    sort: object = None,
    check_finite: bool = True,
) -> Any:
    require(output in ("real", "r", "complex", "c") and lwork is None and sort is None)
    is_real = output in ("real", "r") and a.dtype.kind != "c"
    return _results("schur", *_call(ours, schur if is_real else linalg.schur, a))


@_serves("sqrtm")
def _sqrtm(ours: Ours, A: Array) -> Array:
    """The root of a real batch is real, unless some eigenvalue is negative."""
    root = _of_matrix(ours, linalg.sqrtm, A)
    if not errstate.was_chosen():
        ours.well_conditioned(linalg.inv, *promoted([A]))
    if A.dtype.kind == "c":
        return root
    # At this condition, a negative eigenvalue adds more than sqrt(eps) of the norm to the trace.
    noise = np.finfo(A.dtype).eps ** 0.75 * _norm(root)
    return root if np.any(np.linalg.trace(root).imag > noise) else root.real.copy()


@_serves("logm")
def _logm(ours: Ours, A: Array) -> Array:
    """Its result is in double precision, and it warns of an error of 1000 eps of that.

    From single precision, rounding leaves it such an error, and complex if any eigenvalue is.
    """
    (wide,) = _in_double(A)
    logarithm, is_single = _of_matrix(ours, linalg.logm, wide), A.dtype.char in "fF"
    is_real = A.dtype.kind == "f" and not np.any(abs(logarithm.imag) > 1e6 * _EPS)
    if is_real and not (is_single and ours(linalg.eigvals, wide).imag.any()):
        logarithm = logarithm.real.copy()
    if not errstate.was_chosen():
        error = _norm(ours(linalg.matrix_exp, logarithm) - wide)
        limit = np.finfo(A.dtype).eps if is_single else 1000 * _EPS
        _require_of_each(error < limit * _norm(wide), "the result is inaccurate")
        _require_of_each(_norm(ours(linalg.inv, wide)) < 1e20, "a matrix is nearly singular")
    return logarithm


def _require_well_posed(size: Array, q: Array, x: Array) -> Array:
    """SciPy perturbs an equation whose operator, of this size, is singular to within rounding."""
    with np.errstate(all="ignore"):
        passed = size * _norm(x) * (16 * np.finfo(x.dtype).eps) <= _norm(q)
    _require_of_each(passed, "an equation is ill-conditioned")
    return x


@_serves("solve_sylvester")
def _solve_sylvester(ours: Ours, a: Array, b: Array, q: Array) -> Array:
    x = _call(ours, linalg.solve_sylvester, a, b, q)
    return _require_well_posed(_norm(a) + _norm(b), q, x)


@_serves("solve_lyapunov")
@_serves("solve_continuous_lyapunov")
def _solve_continuous_lyapunov(ours: Ours, a: Array, q: Array) -> Array:
    x = _call(ours, linalg.solve_continuous_lyapunov, a, q)
    return _require_well_posed(_norm(a), q, x)


@_serves("solve_discrete_lyapunov")
def _solve_discrete_lyapunov(ours: Ours, a: Array, q: Array, method: str | None = None) -> Array:
    """Its result is in double precision."""
    require(method in (None, "direct", "bilinear"))
    a, q = _in_double(a, q)
    x = _call(ours, linalg.solve_discrete_lyapunov, a, q)
    return _require_well_posed(1 + _norm(a) ** 2, q, x)
