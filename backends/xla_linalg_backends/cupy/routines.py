"""CuPy's own routines."""

from typing import Any

import cupy
import cupyx
import numpy as np

from ..core import pivots
from ..core.arrays import identity_like, is_complex, sum_of_products
from ..core.backend import Backend
from ..core.dtypes import INTEGERS
from ..core.shapes import Problem
from ..core.types import Array, Outcome
from .lapack import getrf, getrs, potrf


class CupyRoutines:
    convergence_error: type[Exception] = np.linalg.LinAlgError

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def inv(self, x: Array) -> Outcome:
        return self.solve(x, self._identities(x))

    def solve(self, a: Array, b: Array) -> Outcome:
        lu, exchanges, info = getrf(a)
        return (getrs(lu, exchanges, b),), info

    def cholesky(self, x: Array) -> Outcome:
        factor, info = potrf(x)
        return (factor,), pivots.cholesky_codes(self._backend, factor, info)

    def slogdet(self, x: Array) -> Outcome:
        return pivots.slogdet(self._backend, pivots.pivots_of(self._backend, *getrf(x))), None

    def det(self, x: Array) -> Outcome:
        return (pivots.det(self._backend, pivots.pivots_of(self._backend, *getrf(x))),), None

    def inv_slogdet(self, x: Array) -> Outcome:
        lu, exchanges, info = getrf(x)
        found = pivots.pivots_of(self._backend, lu, exchanges, info)
        inverse = getrs(lu, exchanges, self._identities(x))
        return (inverse, *pivots.slogdet(self._backend, found)), info

    def spectral(self, name: str, x: Array, **options: object) -> Any:
        # By default CuPy ignores a failure to converge.
        with cupyx.errstate(linalg="raise"):
            return getattr(self._backend.xp.linalg, name)(x, **options)

    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype.name in INTEGERS:  # CuPy's own broadcasts the whole product in memory.
            return sum_of_products(self._backend.xp, a[..., None, :], b.mT[..., None, :, :])
        return cupy.matmul(a, b)

    def vecdot(self, a: Array, b: Array) -> Array:
        xp = self._backend.xp
        return sum_of_products(xp, a.conj() if is_complex(xp, a) else a, b)

    def lowers_precision(self, x: Array) -> bool:
        linalg = cupy._core._routines_linalg
        exact = (linalg.COMPUTE_TYPE_DEFAULT, linalg.COMPUTE_TYPE_PEDANTIC)
        return linalg.get_compute_type(x.dtype) not in exact

    def batch_limit(self, routine: str, x: Array) -> int | None:
        return None

    def blocks_host(self, routine: str, problem: Problem, dtype: str) -> bool:
        # CuPy refuses every cuBLAS and cuSOLVER call during a capture.
        return dtype not in INTEGERS

    def _identities(self, x: Array) -> Array:
        return cupy.broadcast_to(identity_like(self._backend.xp, x), x.shape)
