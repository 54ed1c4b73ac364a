"""torch's Cholesky factors and triangular systems."""

from typing import Any

from torch import Tensor

from ... import linalg
from .._serving import Ours, require
from ._table import is_matrix, result_types, serves


@serves("linalg.cholesky", "cholesky")
def _cholesky(ours: Ours, input: Tensor, upper: bool = False) -> Any:
    return ours(linalg.cholesky, input, upper=upper)


@serves("linalg.cholesky_ex")
def _cholesky_ex(
    ours: Ours, input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> Any:
    require(not check_errors)
    return result_types.linalg_cholesky_ex(ours(linalg.cholesky_ex, input, upper=upper))


@serves("cholesky_solve")
def _cholesky_solve(ours: Ours, input: Tensor, input2: Tensor, upper: bool = False) -> Any:
    require(is_matrix(input))
    return ours(linalg.cholesky_solve, input, input2, upper=upper)


@serves("cholesky_inverse")
def _cholesky_inverse(ours: Ours, input: Tensor, upper: bool = False) -> Any:
    return ours(linalg.cholesky_inverse, input, upper=upper)


@serves("linalg.solve_triangular")
def _solve_triangular(
    ours: Ours,
    input: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Any:
    require(is_matrix(input) and is_matrix(B))
    if left:
        return ours(linalg.solve_triangular, input, B, upper=upper, unit_diagonal=unitriangular)
    x = _solve_triangular(ours, input.mT, B.mT, upper=not upper, unitriangular=unitriangular)
    return x.mT.contiguous()
