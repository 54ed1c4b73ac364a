"""CuPy's own routines."""

from collections.abc import Sequence

import cupy
import cupyx

from ..core.arrays import is_complex, sum_of_products
from ..core.dtypes import INTEGERS
from ..core.fallback.guarded_lu import guarded_lu
from ..core.fallback.in_place_factors import InPlaceFactors
from ..core.fallback.pivots import cholesky_codes
from ..core.fallback.routines import Routines
from ..core.types import Array, Outcome
from .lapack import getrf, getrs, potrf

_SYEVJ_BATCH = 2048  # cuSOLVER wants 17 kB of workspace for even a 3x3 matrix.
_products = cupy._core._routines_linalg
_EXACT = (_products.COMPUTE_TYPE_DEFAULT, _products.COMPUTE_TYPE_PEDANTIC)


class CupyFactors(InPlaceFactors):
    def lu_factor(self, x: Array) -> Sequence[Array]:
        if x.shape[-2] != x.shape[-1]:
            return super().lu_factor(x)
        return guarded_lu(self._backend, getrf, super().lu_factor, x)

    def lu_solve(self, lu: Array, pivots: Array, b: Array, adjoint: bool) -> Array:
        return getrs(lu, pivots, b, adjoint)

    def cholesky(self, x: Array) -> Outcome:
        factor, info = potrf(x)
        return (factor,), cholesky_codes(self._backend, factor, info)


class CupyRoutines(Routines):
    def linalg(self, name: str, x: Array, **options: object) -> list[Array]:
        # By default CuPy ignores a failure to converge.
        with cupyx.errstate(linalg="raise"):
            return super().linalg(name, x, **options)

    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype.name in INTEGERS:  # CuPy's own broadcasts the whole product in memory.
            return sum_of_products(self._backend.xp, a[..., None, :], b.mT[..., None, :, :])
        return cupy.matmul(a, b)

    def vecdot(self, a: Array, b: Array) -> Array:
        xp = self._backend.xp
        return sum_of_products(xp, a.conj() if is_complex(xp, a) else a, b)

    def lowers_precision(self, x: Array) -> bool:
        return _products.get_compute_type(x.dtype) not in _EXACT

    def batch_limit(self, routine: str, x: Array) -> int | None:
        return _SYEVJ_BATCH if routine in ("eigh", "eigvalsh") else None

    def blocks_host(self, routine: str, dtype: str) -> bool:
        # CuPy refuses every cuBLAS and cuSOLVER call during a capture.
        return dtype not in INTEGERS and routine not in ("lu_det", "lu_slogdet")
