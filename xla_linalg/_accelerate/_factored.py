"""Finishes a call from the LU factors that were made to judge its matrices."""

from collections.abc import Callable, Sequence
from typing import Any

from xla_linalg_backends.core.ops.lu.determinant import DET_WITH_FACTORS
from xla_linalg_backends.core.ops.lu.inverse import SLOGDET_WITH_FACTORS
from xla_linalg_backends.core.ops.lu.solve import SOLVE_WITH_FACTORS
from xla_linalg_backends.core.types import Array

from ..linalg._dispatch import ResultWithInfo, call, call_ex
from ..linalg._lu import SlogdetResult


def _solve_ex(factors: Sequence[Array], a: Array, b: Array, /) -> ResultWithInfo:
    columns = b[:, None] if b.ndim == 1 else b
    x, info = call_ex(SOLVE_WITH_FACTORS, (a, columns, *factors), (False,))
    return ResultWithInfo(x[..., 0] if b.ndim == 1 else x, info)


def _solve(factors: Sequence[Array], a: Array, b: Array, /) -> Array:
    return _solve_ex(factors, a, b).result


def _det(factors: Sequence[Array], a: Array, /) -> Array:
    return call(DET_WITH_FACTORS, (a, *factors))[0]


def _slogdet(factors: Sequence[Array], a: Array, /) -> SlogdetResult:
    return SlogdetResult(*call(SLOGDET_WITH_FACTORS, (a, *factors)))


FROM_FACTORS: dict[str, Callable[..., Any]] = {
    "solve": _solve,
    "solve_ex": _solve_ex,
    "det": _det,
    "slogdet": _slogdet,
}
