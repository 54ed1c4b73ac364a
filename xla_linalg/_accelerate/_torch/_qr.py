"""torch's QR and Householder products."""

from typing import Any

from torch import Tensor

from ... import linalg
from .._serving import Ours, require
from ._table import is_matrix, result_types, serves, serves_unary

serves_unary(linalg.geqrf, "geqrf", result_type=result_types.geqrf)


@serves("linalg.qr")
def _linalg_qr(ours: Ours, A: Tensor, mode: str = "reduced") -> Any:
    return result_types.linalg_qr(ours(linalg.qr, A, mode=mode))


@serves("qr")
def _qr(ours: Ours, input: Tensor, some: bool = True) -> Any:
    return result_types.qr(ours(linalg.qr, input, mode="reduced" if some else "complete"))


@serves("linalg.householder_product")
def _householder_product(ours: Ours, input: Tensor, tau: Tensor) -> Any:
    require(is_matrix(input) and input.shape[-2] >= input.shape[-1])
    require(input.shape[:-2] == tau.shape[:-1])
    return ours(linalg.orgqr, input, tau)


@serves("orgqr")
def _orgqr(ours: Ours, input: Tensor, input2: Tensor) -> Any:
    return _householder_product(ours, input, input2)


@serves("ormqr")
def _ormqr(
    ours: Ours,
    input: Tensor,
    input2: Tensor,
    input3: Tensor,
    left: bool = True,
    transpose: bool = False,
) -> Any:
    require(is_matrix(input3) and input.shape[:-2] == input2.shape[:-1] == input3.shape[:-2])
    require(input2.shape[-1:] == (min(input.shape[-2:]),))
    return ours(linalg.ormqr, input, input2, input3, left=left, adjoint=transpose)
