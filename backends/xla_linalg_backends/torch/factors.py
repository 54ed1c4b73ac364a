"""torch's own factorisations, and the solves with their factors."""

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
from ..core.fallback.pivots import cholesky_codes
from ..core.types import Array, Outcome

# MKL fuses its multiply-adds on Intel's processors, and so leaves a singular matrix a residue for a
# pivot. Beyond these orders no LAPACK often meets an exact zero, and a check would cost time.
_LARGEST_GUARDED_ON_CPU = 16
_LARGEST_BY_NUMPY = 128
_LARGEST_SIDE_BY_SIDE = 128
# MKL keeps running sums along a thin matrix. Beyond these lengths, QR's can drift by 100 eps, and
# over 1e6 equal entries the SVD's reach 1e4 eps. The OpenBLAS of NumPy adds in blocks.
LONGEST_SUM = {"qr": 8192, "svd": 1024, "matmul": 8 * 8192}


class TorchFactors(Factors):
    def lu_factor(self, x: Array) -> Sequence[Array]:
        if x.is_cuda or (x.is_cpu and x.shape[-1] <= _LARGEST_GUARDED_ON_CPU):
            return guarded_lu(self._backend, _getrf, _getrf_on_host, x)
        return _getrf(x)

    def ldl_factor(self, x: Array) -> Sequence[Array]:
        """At a zero pivot, LAPACK's blocked routine leaves a stale column in the factors."""
        if x.is_cpu:
            ld, pivots, info = torch.linalg.ldl_factor_ex(x, hermitian=True)
            if not info.any():
                return ld, pivots
        return super().ldl_factor(x)

    def lu_solve(self, lu: Array, pivots: Array, b: Array, adjoint: bool) -> Array:
        if not (lu.is_cpu or lu.is_cuda):  # MPS, for one, may lack it.
            return super().lu_solve(lu, pivots, b, adjoint)
        return torch.linalg.lu_solve(lu, pivots.contiguous(), b, adjoint=adjoint)

    def solve_triangular(self, a: Array, b: Array, upper: bool, unit: bool) -> Array:
        return torch.linalg.solve_triangular(a, b, upper=upper, unitriangular=unit)

    def cholesky(self, x: Array) -> Outcome:
        factor, info = torch.linalg.cholesky_ex(x)
        codes = cholesky_codes(self._backend, factor, info)
        return (factor,), None if self._backend.can_read(codes) and not codes.any() else codes

    def geqrf(self, x: Array) -> Sequence[Array]:
        return guarded_qr(self._backend, torch.geqrf, _on_numpy("geqrf"), x)

    def orgqr(self, vectors: Array, tau: Array) -> Array:
        return torch.linalg.householder_product(vectors, tau)

    def ormqr(self, vectors: Array, tau: Array, c: Array, adjoint: bool) -> Array:
        return torch.ormqr(vectors, tau, c, transpose=adjoint) if tau.shape[-1] else c.clone()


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
    return without_overflow(_unguarded_getrf, _on_numpy("lu_factor"), x)


def _unguarded_getrf(x: Array) -> Sequence[Array]:
    """Large matrices go one at a time if torch has several threads.

    After `torch.set_num_threads`, MKL corrupts the pivots of those that it factors side by side.
    """
    is_large = x.is_cpu and x.ndim > 2 and x.shape[-2] * x.shape[-1] > _LARGEST_SIDE_BY_SIDE**2
    if not (is_large and torch.get_num_threads() > 1):
        return [*torch.linalg.lu_factor_ex(x)[:2]]
    stacks = map(torch.stack, zip(*map(_unguarded_getrf, x.flatten(0, -3)), strict=True))
    return [y.view(*x.shape[:-2], *y.shape[1:]) for y in stacks]


def _getrf_on_host(x: Array) -> tuple[Array, Array]:
    if x.shape[-1] <= _LARGEST_BY_NUMPY:
        with np.errstate(all="ignore"):
            lu, pivots = map(torch.from_numpy, _on_numpy("lu_factor")(x.numpy(force=True)))
    else:
        lu, pivots = _getrf(x.cpu())
    return lu.to(x.device), pivots.to(x.device)
