"""torch's inverses, solves and determinants."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from xla_linalg_backends.core import errstate

from ... import linalg
from .._serving import Ours, require
from ._table import is_matrix, is_vectors, result_types, serves, serves_unary

serves_unary(linalg.inv, "linalg.inv", "inverse")
serves_unary(linalg.det, "linalg.det", "det")
serves_unary(linalg.slogdet, "linalg.slogdet", result_type=result_types.linalg_slogdet)
serves_unary(linalg.slogdet, "slogdet", result_type=result_types.slogdet)


@serves("linalg.inv_ex")
def _inv_ex(ours: Ours, A: Tensor, *, check_errors: bool = False) -> Any:
    require(not check_errors)
    return result_types.linalg_inv_ex(ours(linalg.inv_ex, A))


@serves("linalg.solve")
def _solve(ours: Ours, A: Tensor, B: Tensor, *, left: bool = True) -> Any:
    a, b, back = _system(A, B, left)
    return back(ours(linalg.solve, a, b))


@serves("linalg.solve_ex")
def _solve_ex(
    ours: Ours, A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> Any:
    a, b, back = _system(A, B, left)
    require(not check_errors)
    solution, info = ours(linalg.solve_ex, a, b)
    # torch's has a code for each matrix of A, however often that is broadcast.
    added = info.ndim - (A.ndim - 2)
    info = info[(*[0] * added, *map(slice, A.shape[:-2]))].contiguous()
    return result_types.linalg_solve_ex((back(solution), info))


def _system(a: Tensor, b: Tensor, left: bool) -> tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]:
    """Return it as `a @ x = b` for matrices, and the way from that `x` to the one asked for."""
    if is_vectors(a, b):
        require(left)
        return a, b[..., None], lambda x: x[..., 0]
    require(is_matrix(a) and is_matrix(b))
    return (a, b, lambda x: x) if left else (a.mT, b.mT, lambda x: x.mT.contiguous())


@serves("logdet")
def _logdet(ours: Ours, input: Tensor) -> Any:
    sign, logabsdet = ours(linalg.slogdet, input)
    if sign.is_complex():
        return sign.log() + logabsdet
    return torch.where(sign == -1, math.nan, logabsdet)


@serves("linalg.lu")
def _lu(ours: Ours, A: Tensor, *, pivot: bool = True) -> Any:
    require(pivot)
    return result_types.linalg_lu(ours(linalg.lu, A))


@serves("linalg.lu_factor")
def _lu_factor(ours: Ours, A: Tensor, *, pivot: bool = True) -> Any:
    require(pivot)
    return result_types.linalg_lu_factor(ours(linalg.lu_factor, A))


@serves("linalg.lu_factor_ex")
def _lu_factor_ex(ours: Ours, A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    require(pivot and not check_errors)
    lu, pivots = ours(linalg.lu_factor, A)
    if not errstate.was_chosen():  # torch would have got a singular matrix.
        return result_types.linalg_lu_factor_ex((lu, pivots, pivots.new_zeros(A.shape[:-2])))
    any_zero, first = (lu.diagonal(0, -2, -1) == 0).max(-1)
    return result_types.linalg_lu_factor_ex((lu, pivots, (any_zero * (first + 1)).int()))


@serves("linalg.lu_solve")
def _linalg_lu_solve(
    ours: Ours, LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Any:
    require(is_matrix(B) and pivots.shape == LU.shape[:-1])
    if left:
        return ours(linalg.lu_solve, LU, pivots, B, adjoint=adjoint)
    x = ours(linalg.lu_solve, LU, pivots, B.mH, adjoint=not adjoint)
    return x.mH.contiguous().resolve_conj()


@serves("lu_solve")
def _lu_solve(ours: Ours, input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Any:
    return _linalg_lu_solve(ours, LU_data, LU_pivots, input)
