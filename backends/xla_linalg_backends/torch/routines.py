"""torch's own routines."""

from typing import Any

import torch

from ..core import pivots
from ..core.arrays import identity_like, sum_of_products
from ..core.backend import Backend
from ..core.shapes import Problem
from ..core.types import Array, Outcome

_SYEV_BATCH = 512  # cuSOLVER wants about 270 kB of workspace for even the smallest matrix.


class TorchRoutines:
    convergence_error: type[Exception] = torch.linalg.LinAlgError  # type: ignore[attr-defined]

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def inv(self, x: Array) -> Outcome:
        inverse, info = torch.linalg.inv_ex(_column_major(x))
        return (inverse,), self._unless_zero(info)

    def solve(self, a: Array, b: Array) -> Outcome:
        solution, info = torch.linalg.solve_ex(_column_major(a), b)
        return (solution,), self._unless_zero(info)

    def cholesky(self, x: Array) -> Outcome:
        factor, info = torch.linalg.cholesky_ex(x)
        return (factor,), self._unless_zero(pivots.cholesky_codes(self._backend, factor, info))

    def slogdet(self, x: Array) -> Outcome:
        return torch.linalg.slogdet(_column_major(x)), None

    def det(self, x: Array) -> Outcome:
        found = pivots.pivots_of(self._backend, *torch.linalg.lu_factor_ex(x))
        return (pivots.det(self._backend, found),), None

    def inv_slogdet(self, x: Array) -> Outcome:
        backend = self._backend
        lu, exchanges, info = torch.linalg.lu_factor_ex(x)
        inverse = torch.linalg.lu_solve(lu, exchanges, identity_like(backend.xp, x).expand_as(x))
        found = pivots.pivots_of(backend, lu, exchanges, info)
        return (inverse, *pivots.slogdet(backend, found)), self._unless_zero(info)

    def spectral(self, name: str, x: Array, **options: object) -> Any:
        routine = getattr(torch.linalg, name)
        result = routine(x, **options)
        # MKL's complex64 QR overflows on a column that has decayed to subnormal numbers.
        suspect = name == "qr" and x.dtype == torch.complex64 and self._backend.can_read(x)
        if suspect and not result.R.isfinite().all():
            return routine(x.to(torch.complex128), **options)
        return result

    def matmul(self, a: Array, b: Array) -> Array:
        if a.is_cpu or a.is_floating_point() or a.is_complex():
            return torch.matmul(a, b)
        # torch multiplies integer matrices on the CPU only.
        return sum_of_products(self._backend.xp, a[..., None, :], b.mT[..., None, :, :])

    def vecdot(self, a: Array, b: Array) -> Array:
        if a.shape == b.shape and (a.is_floating_point() or a.is_complex()) and a.ndim > 1:
            return torch.linalg.vecdot(a, b)
        return sum_of_products(self._backend.xp, a.conj(), b)

    def lowers_precision(self, x: Array) -> bool:
        library = torch.backends.cuda if x.is_cuda else torch.backends.mkldnn
        lowered = autocasts(x) or library.matmul.fp32_precision not in ("ieee", "none")
        return lowered and not x.is_mps  # It has no double to compute in instead.

    def batch_limit(self, routine: str, x: Array) -> int | None:
        return _SYEV_BATCH if x.is_cuda and routine in ("eigh", "eigvalsh") else None

    def blocks_host(self, routine: str, problem: Problem, dtype: str) -> bool:
        return routine not in ("matmul", "cholesky", "qr")

    def _unless_zero(self, info: Array) -> Array | None:
        return None if self._backend.can_read(info) and not info.any() else info


def autocasts(x: Array) -> bool:
    kind = x.device.type
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)


def _column_major(x: Array) -> Array:
    """Copy to Fortran order. torch may factor the transpose of a C array, whose `info` differs."""
    return x.mT.contiguous().mT
