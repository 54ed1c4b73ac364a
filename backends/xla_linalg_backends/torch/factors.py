"""torch's own factorisations and solvers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..core.backend import Backend
from ..core.pivots import cholesky_codes
from ..core.screening import guarded_lu
from ..core.types import Array, Outcome


class TorchFactors:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def lu_factor(self, x: Array) -> tuple[Array, Array]:
        return guarded_lu(self._backend, _getrf, _getrf_on_host, x) if x.is_cuda else _getrf(x)

    def lu_solve(self, lu: Array, pivots: Array, b: Array, adjoint: bool) -> Array:
        return torch.linalg.lu_solve(lu, pivots.contiguous(), b, adjoint=adjoint)

    def solve_triangular(self, a: Array, b: Array, upper: bool, unit: bool) -> Array:
        return torch.linalg.solve_triangular(a, b, upper=upper, unitriangular=unit)

    def cholesky(self, x: Array) -> Outcome:
        factor, info = torch.linalg.cholesky_ex(x)
        return (factor,), _unless_zero(self._backend, cholesky_codes(self._backend, factor, info))

    def geqrf(self, x: Array) -> tuple[Array, Array]:
        packed, tau = without_overflow(torch.geqrf, _on_numpy("geqrf"), x)
        return packed, tau

    def orgqr(self, vectors: Array, tau: Array) -> Array:
        return torch.linalg.householder_product(vectors, tau)

    def ormqr(self, vectors: Array, tau: Array, c: Array, adjoint: bool) -> Array:
        return torch.ormqr(vectors, tau, c, transpose=adjoint) if tau.shape[-1] else c.clone()


class TorchDrivers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def inv(self, x: Array) -> Outcome:
        inverse, info = torch.linalg.inv_ex(_column_major(x))
        return (inverse,), _unless_zero(self._backend, info)

    def solve(self, a: Array, b: Array) -> Outcome:
        solution, info = torch.linalg.solve_ex(_column_major(a), b)
        return (solution,), _unless_zero(self._backend, info)

    def slogdet(self, x: Array) -> Outcome:
        return without_overflow(torch.linalg.slogdet, np.linalg.slogdet, _column_major(x)), None


def without_overflow(
    routine: Callable[[Array], Any], stand_in: Callable[[Array], Any], x: Array
) -> list[Array]:
    """Call an LU or QR of torch, and one of NumPy's arrays for each matrix that it spoils.

    MKL's can overflow on a column that decays to subnormal numbers, as at low rank.
    """
    results = list(routine(x))
    if not x.is_cpu:
        return results
    sums = [y.reshape(*x.shape[:-2], -1).sum(-1) for y in results]
    spoiled = torch.stack([total.isnan() for total in sums]).any(0) | sums[0].isinf()
    if spoiled.any():
        with np.errstate(all="ignore"):
            redone = stand_in(x[spoiled].numpy(force=True))
        results = [y.clone() for y in results]
        for y, values in zip(results, redone, strict=True):
            y[spoiled] = torch.from_numpy(values)
    return results


def _on_numpy(name: str) -> Callable[[Array], Any]:
    def routine(x: Array) -> Any:
        from ..numpy import BACKEND  # It is slow to import, and seldom needed.

        return getattr(BACKEND.factors, name)(x)

    return routine


def _getrf(x: Array) -> tuple[Array, Array]:
    lu, pivots = without_overflow(
        lambda x: torch.linalg.lu_factor_ex(x)[:2], _on_numpy("lu_factor"), x
    )
    return lu, pivots


def _getrf_on_host(x: Array) -> tuple[Array, Array]:
    lu, pivots = _getrf(x.cpu())
    return lu.to(x.device), pivots.to(x.device)


def _unless_zero(backend: Backend, info: Array) -> Array | None:
    return None if backend.can_read(info) and not info.any() else info


def _column_major(x: Array) -> Array:
    """Copy to Fortran order. torch may factor the transpose of a C array, whose `info` differs."""
    return x.mT.contiguous().mT
