"""The factorisations from CuPy alone, for where our kernels are off."""

from ..core.fallback.in_place_factors import InPlaceFactors
from ..core.fallback.pivots import cholesky_codes
from ..core.fallback.scaling import guarded_lu
from ..core.types import Array, Outcome
from .lapack import getrf, getrs, potrf


class CupyFactors(InPlaceFactors):
    def lu_factor(self, x: Array) -> tuple[Array, Array]:
        if x.shape[-2] != x.shape[-1]:
            return super().lu_factor(x)
        return guarded_lu(self._backend, getrf, super().lu_factor, x)

    def lu_solve(self, lu: Array, pivots: Array, b: Array, adjoint: bool) -> Array:
        return getrs(lu, pivots, b, adjoint)

    def cholesky(self, x: Array) -> Outcome:
        factor, info = potrf(x)
        return (factor,), cholesky_codes(self._backend, factor, info)
