"""torch's eigenvalues and singular values, and what is built on them."""

from typing import Any

from torch import Tensor

from ... import linalg
from .._serving import Ours, require
from ._table import (
    is_matrix,
    is_vectors,
    require_full_precision,
    result_types,
    serves,
    serves_unary,
)

serves_unary(linalg.eig, "linalg.eig", result_type=result_types.linalg_eig)
serves_unary(linalg.eigvals, "linalg.eigvals")
serves_unary(linalg.svdvals, "linalg.svdvals")


@serves("linalg.eigh")
def _eigh(ours: Ours, input: Tensor, UPLO: str = "L") -> Any:
    return result_types.linalg_eigh(ours(linalg.eigh, input, UPLO=UPLO))


@serves("linalg.eigvalsh")
def _eigvalsh(ours: Ours, input: Tensor, UPLO: str = "L") -> Any:
    return ours(linalg.eigvalsh, input, UPLO=UPLO)


@serves("linalg.svd")
def _linalg_svd(ours: Ours, A: Tensor, full_matrices: bool = True) -> Any:
    return result_types.linalg_svd(ours(linalg.svd, A, full_matrices=full_matrices))


@serves("svd", returns_v=True)
def _svd(ours: Ours, input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    require(compute_uv)
    u, s, vh = ours(linalg.svd, input, full_matrices=not some)
    return result_types.svd((u, s, vh.mH.contiguous().resolve_conj()))


@serves("linalg.pinv")
def _pinv(
    ours: Ours,
    input: Tensor,
    rcond: float | None = None,
    hermitian: bool = False,
    *,
    atol: float | None = None,
    rtol: float | None = None,
) -> Any:
    require_full_precision(input)
    require(rcond is None or atol is None)
    # torch's gradient takes the matrix to be general, though it reads only one triangle.
    require(not (hermitian and input.requires_grad), "hermitian with a gradient")
    options = {"rtol": _number(rtol), "rcond": _number(rcond), "atol": _number(atol)}
    return ours(linalg.pinv, input, hermitian=hermitian, **options)


@serves("pinverse")
def _pinverse(ours: Ours, input: Tensor, rcond: float = 1e-15) -> Any:
    require_full_precision(input)
    return ours(linalg.pinv, input, rtol=rcond)


@serves("linalg.matrix_rank")
def _matrix_rank(
    ours: Ours,
    input: Tensor,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    hermitian: bool = False,
) -> Any:
    options = {"rtol": _number(rtol), "atol": _number(atol)}
    return ours(linalg.matrix_rank, input, hermitian=hermitian, **options)


def _number(tolerance: object) -> object:
    """A tensor of tolerances broadcasts by other rules."""
    require(not isinstance(tolerance, Tensor))
    return tolerance


@serves("linalg.lstsq")
def _lstsq(ours: Ours, input: Tensor, b: Tensor, rcond: float | None = None) -> Any:
    """torch's default drivers leave some results empty: gelsy on the CPU, and gels on a GPU."""
    vectors = is_vectors(input, b)
    columns = b[..., None] if vectors else b
    require(is_matrix(input) and input.shape[:-1] == columns.shape[:-1])
    if input.is_cuda:
        rcond = 0.0  # gels ignores it, and never truncates.
    solution, residuals, rank, values = ours(linalg.lstsq, input, columns, rcond=rcond)
    has_residuals = input.is_cuda and input.shape[-2] > input.shape[-1]
    results = (
        solution[..., 0] if vectors else solution,
        residuals if has_residuals else residuals.new_empty(0),
        rank.new_empty(0) if input.is_cuda else rank,
        values.new_empty(0),
    )
    return result_types.linalg_lstsq(results)
