"""torch's LDL factors. Unless it is told otherwise, it takes a complex matrix for symmetric."""

from typing import Any

from torch import Tensor

from ... import linalg
from .._serving import Ours, require
from ._table import is_matrix, result_types, serves


def _require_hermitian(x: Tensor, hermitian: bool) -> None:
    require(hermitian or not x.is_complex(), "a complex symmetric matrix")


@serves("linalg.ldl_factor")
def _factor(ours: Ours, input: Tensor, *, hermitian: bool = False) -> Any:
    _require_hermitian(input, hermitian)
    return result_types.linalg_ldl_factor(ours(linalg.ldl_factor, input))


@serves("linalg.ldl_factor_ex")
def _factor_ex(
    ours: Ours, input: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> Any:
    require(not check_errors)
    ld, pivots = _factor(ours, input, hermitian=hermitian)
    any_zero, first = ((ld.diagonal(0, -2, -1) == 0) & (pivots > 0)).max(-1)
    return result_types.linalg_ldl_factor_ex((ld, pivots, (any_zero * (first + 1)).int()))


@serves("linalg.ldl_solve")
def _solve(ours: Ours, LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Any:
    _require_hermitian(LD, hermitian)
    require(is_matrix(B) and pivots.shape == LD.shape[:-1])
    return ours(linalg.ldl_solve, LD, pivots, B)
