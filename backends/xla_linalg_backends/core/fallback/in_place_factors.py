"""The routines of LAPACK that NumPy and CuPy do not offer, with their writes in place."""

from collections.abc import Sequence

from ..arrays import is_complex, taxicab
from ..types import Array
from .factors import Factors

_PANEL = 32  # columns that are worked on one at a time, between matrix products


class InPlaceFactors(Factors):
    """Faster forms, by panels, for a library that has NumPy's indexing."""

    def lu_factor(self, x: Array) -> Sequence[Array]:
        xp = self._xp
        lu = xp.reshape(x, (-1, *x.shape[-2:])).copy()
        steps = min(x.shape[-2:])
        matrices, pivots = xp.arange(len(lu)), xp.empty((len(lu), steps), dtype=xp.int32)
        for start in range(0, steps, _PANEL):
            stop = min(start + _PANEL, steps)
            for k in range(start, stop):
                column = lu[:, k:, k]
                chosen = k + xp.argmax(taxicab(xp, column), axis=1)
                pivots[:, k] = chosen + 1
                lu[:, k], lu[matrices, chosen] = lu[matrices, chosen], lu[:, k].copy()
                self._divide(column[:, 1:], xp.where(column[:, :1] == 0, 1, column[:, :1]))
                lu[:, k + 1 :, k + 1 : stop] -= column[:, 1:, None] * lu[:, k, None, k + 1 : stop]
            if stop < x.shape[-1]:
                u = lu[:, start:stop, stop:]
                self._substitute(lu[:, start:stop, start:stop], u, upper=False, unit=True)
                lu[:, stop:, stop:] -= self._product(lu[:, stop:, start:stop], u)
        return xp.reshape(lu, x.shape), xp.reshape(pivots, (*x.shape[:-2], steps))

    def solve_triangular(self, a: Array, b: Array, upper: bool, unit: bool) -> Array:
        x = b.copy()
        self._substitute(a, x, upper, unit)
        return x

    def geqrf(self, x: Array) -> Sequence[Array]:
        transposed, tau = self._xp.linalg.qr(x, mode="raw")
        return transposed.mT.astype(x.dtype, copy=False), tau.astype(x.dtype, copy=False)

    def _substitute(self, a: Array, x: Array, upper: bool, unit: bool) -> None:
        """Solve in place, one half after the other."""
        if a.shape[-1] <= 1:
            if not unit:
                self._divide(x, a)
            return
        half = a.shape[-1] // 2
        first, second = (slice(half), slice(half, None))[:: -1 if upper else 1]
        self._substitute(a[..., first, first], x[..., first, :], upper, unit)
        x[..., second, :] -= self._product(a[..., second, first], x[..., first, :])
        self._substitute(a[..., second, second], x[..., second, :], upper, unit)

    def _divide(self, x: Array, pivots: Array) -> None:
        """Divide in place. Complex division overflows on a subnormal divisor, so that is scaled."""
        xp = self._xp
        if is_complex(xp, x):
            limits = xp.finfo(x.dtype)
            lift = xp.where(abs(pivots) < limits.tiny, 1 / limits.eps, limits.dtype.type(1))
            x *= lift
            pivots = pivots * lift
        x /= pivots

    def _origins(self, pivots: Array) -> Array:
        xp, n = self._xp, pivots.shape[-1]
        others = xp.reshape(pivots, (-1, n)) - 1
        matrices, origins = xp.arange(len(others)), xp.zeros_like(others) + xp.arange(n)
        for k in range(n - 1):
            other = matrices, others[:, k]
            origins[:, k], origins[other] = origins[other], origins[:, k].copy()
        return xp.reshape(origins, (*pivots.shape, 1))
