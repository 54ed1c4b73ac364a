"""torch's own factorisations and solvers."""

import cmath
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ..core.arrays import in_double
from ..core.backend import Backend
from ..core.fallback.factors import Factors
from ..core.fallback.guarded_lu import guarded_lu
from ..core.fallback.pivots import cholesky_codes, det
from ..core.types import Array, Outcome

# MKL fuses its multiply-adds on Intel's processors, and so leaves a singular matrix a residue for a
# pivot. Beyond these orders no LAPACK often meets an exact zero, and a check would cost time.
LARGEST_GUARDED_ON_CPU = 16
_LARGEST_BY_NUMPY = 128
_LARGEST_SIDE_BY_SIDE = 128
# MKL keeps running sums along a thin matrix. Beyond these lengths, QR's can drift by 100 eps, and
# over 1e6 equal entries the SVD's reach 1e4 eps. The OpenBLAS of NumPy adds in blocks.
LONGEST_SUM = {"qr": 8192, "svd": 1024, "matmul": 8 * 8192}


class TorchFactors(Factors):
    def lu_factor(self, x: Array) -> Sequence[Array]:
        if x.is_cuda or (x.is_cpu and x.shape[-1] <= LARGEST_GUARDED_ON_CPU):
            return guarded_lu(self._backend, _getrf, _getrf_on_host, x)
        return _getrf(x)

    def lu_solve(self, lu: Array, pivots: Array, b: Array, adjoint: bool) -> Array:
        return torch.linalg.lu_solve(lu, pivots.contiguous(), b, adjoint=adjoint)

    def solve_triangular(self, a: Array, b: Array, upper: bool, unit: bool) -> Array:
        return torch.linalg.solve_triangular(a, b, upper=upper, unitriangular=unit)

    def cholesky(self, x: Array) -> Outcome:
        factor, info = torch.linalg.cholesky_ex(x)
        codes = cholesky_codes(self._backend, factor, info)
        return (factor,), _unless_zero(self._backend, codes)

    def geqrf(self, x: Array) -> Sequence[Array]:
        return guarded_qr(self._backend, torch.geqrf, _on_numpy("geqrf"), x)

    def orgqr(self, vectors: Array, tau: Array) -> Array:
        return torch.linalg.householder_product(vectors, tau)

    def ormqr(self, vectors: Array, tau: Array, c: Array, adjoint: bool) -> Array:
        return torch.ormqr(vectors, tau, c, transpose=adjoint) if tau.shape[-1] else c.clone()


class TorchDrivers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def inv(self, x: Array) -> Outcome:
        return self._with_info(torch.linalg.inv_ex, x)

    def solve(self, a: Array, b: Array) -> Outcome:
        return self._with_info(torch.linalg.solve_ex, a, b)

    def det(self, x: Array) -> Outcome:
        factors = _getrf(x.mT if _may_transpose(x) and x.is_contiguous() else x)
        return det(self._backend.xp, *factors), None

    def slogdet(self, x: Array) -> Outcome:
        x = x if _may_transpose(x) else _column_major(x)
        return without_overflow(partial(_by_lu, torch.linalg.slogdet), np.linalg.slogdet, x), None

    def _with_info(self, routine: Callable[..., Any], a: Array, *others: Array) -> Outcome:
        if not _may_transpose(a):
            result, info = _by_lu(routine, _column_major(a), *others)
            return (result,), _unless_zero(self._backend, info)
        result, info = _by_lu(routine, a, *others)
        if not info.any():
            return (result,), None
        by_columns = _by_lu(torch.linalg.lu_factor_ex, a)[2]
        return (result,), by_columns.where((info != 0) & (by_columns != 0), info)


def without_overflow(
    routine: Callable[[Array], Any], on_numpy: Callable[[Array], Any], x: Array
) -> list[Array]:
    """Call an LU or QR of torch, and one of NumPy's arrays for each matrix that it spoils.

    MKL's can overflow on a column that decays to subnormal numbers, as at low rank.
    """
    results = list(routine(x))
    if not x.is_cpu or all(cmath.isfinite(y.sum().item()) for y in results):
        return results
    sums = [y.reshape(*x.shape[:-2], -1).sum(-1) for y in results]
    spoiled = torch.stack([total.isnan() for total in sums]).any(0) | sums[0].isinf()
    if spoiled.any():
        with np.errstate(all="ignore"):
            redone = on_numpy(x[spoiled].numpy(force=True))
        results = [y.clone() for y in results]
        for y, values in zip(results, redone, strict=True):
            y[spoiled] = torch.from_numpy(values)
    return results


def sums_drift(routine: str, x: Array, length: int, width: int) -> bool:
    return length > max(LONGEST_SUM[routine], 16 * width) and bool(x.is_cpu)


def guarded_qr(
    backend: Backend, routine: Callable[[Array], Any], on_numpy: Callable[[Array], Any], x: Array
) -> list[Array]:
    """Call torch's QR, in double where its sums would drift. NumPy's would take twice as long."""
    guarded = partial(without_overflow, routine, on_numpy)
    return in_double(backend, guarded, x) if sums_drift("qr", x, *x.shape[-2:]) else guarded(x)


def _on_numpy(name: str) -> Callable[[Array], Any]:
    def routine(x: Array) -> Any:
        from ..numpy import BACKEND  # It is slow to import, and seldom needed.

        return getattr(BACKEND.factors, name)(x)

    return routine


def _getrf(x: Array) -> Sequence[Array]:
    factor = partial(_by_lu, torch.linalg.lu_factor_ex)
    return without_overflow(lambda x: factor(x)[:2], _on_numpy("lu_factor"), x)


def _by_lu(routine: Callable[..., Any], a: Array, *others: Array) -> Any:
    """Call a routine that factors by LU, on operands of one batch shape.

    After `torch.set_num_threads`, MKL corrupts the pivots of large matrices that torch's threads
    factor side by side. So those go one at a time.
    """
    is_large = a.is_cpu and a.ndim > 2 and a.shape[-2] * a.shape[-1] > _LARGEST_SIDE_BY_SIDE**2
    if not (is_large and torch.get_num_threads() > 1):
        return routine(a, *others)
    results = map(routine, *(x.flatten(0, -3) for x in (a, *others)))
    stacks = map(torch.stack, zip(*results, strict=True))
    return [y.view(*a.shape[:-2], *y.shape[1:]) for y in stacks]


def _getrf_on_host(x: Array) -> tuple[Array, Array]:
    if x.shape[-1] <= _LARGEST_BY_NUMPY:
        with np.errstate(all="ignore"):
            lu, pivots = map(torch.from_numpy, _on_numpy("lu_factor")(x.numpy(force=True)))
    else:
        lu, pivots = _getrf(x.cpu())
    return lu.to(x.device), pivots.to(x.device)


def _unless_zero(backend: Backend, info: Array) -> Array | None:
    return None if backend.can_read(info) and not info.any() else info


def _may_transpose(x: Array) -> bool:
    """Say whether to spare a copy by factoring the transpose.

    The transpose may meet an exactly zero pivot where the matrix does not. At this size that
    already depends on LAPACK's blocking.
    """
    return bool(x.is_cpu) and x.shape[-1] > 128


def _column_major(x: Array) -> Array:
    """Copy to Fortran order. torch may factor the transpose of a C array, whose `info` differs."""
    return x.mT.contiguous().mT
