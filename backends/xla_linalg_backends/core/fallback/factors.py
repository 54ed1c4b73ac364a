"""LAPACK's factorisations from the standard's functions, for a library that lacks them.

Nothing here reads a value or writes in place, so a library can trace and differentiate it. Each
loop is over columns, never over the batch.
"""

from collections.abc import Sequence

from ..arrays import adjoint as adjoint_of
from ..arrays import at_full_precision, device_of, identity_like, power_of_two_below, taxicab
from ..backend import Backend
from ..types import Array, Outcome
from . import ldl
from .pivots import first_marked


class Factors:
    """An adapter overrides those that its library has.

    They get finite, non-empty matrices of one batch shape and of a dtype computed in. They leave
    them unchanged, and do not raise for a bad pivot.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, self._xp = backend, backend.xp

    def lu_factor(self, x: Array) -> Sequence[Array]:
        xp, (rows, columns), pivots = self._xp, self._indices(x), []
        for k in range(min(x.shape[-2:])):
            sizes = taxicab(xp, x[..., k:, k : k + 1])
            chosen = k + xp.argmax(sizes, axis=-2, keepdims=True)
            pivots.append(chosen[..., 0] + 1)
            x = self._exchanged(x, k, chosen)
            row, pivot = x[..., k : k + 1, :], x[..., k : k + 1, k : k + 1]
            below = xp.where(rows > k, x[..., k : k + 1], 0) / xp.where(pivot == 0, 1, pivot)
            x = xp.where((rows > k) & (columns == k), below, x - below * xp.triu(row, k=k + 1))
        return x, xp.astype(xp.concat(pivots, axis=-1), xp.int32)

    def lu_solve(self, lu: Array, pivots: Array, b: Array, adjoint: bool) -> Array:
        xp, origins = self._xp, self._origins(pivots)
        a, x = (adjoint_of(xp, lu), b) if adjoint else (lu, xp.take_along_axis(b, origins, axis=-2))
        x = self.solve_triangular(a, x, upper=False, unit=not adjoint)
        x = self.solve_triangular(a, x, upper=True, unit=adjoint)
        return xp.take_along_axis(x, xp.argsort(origins, axis=-2), axis=-2) if adjoint else x

    def solve_triangular(self, a: Array, b: Array, upper: bool, unit: bool) -> Array:
        """The LU of an upper triangle exchanges no rows, so `solve` only substitutes."""
        xp = self._xp
        if not upper:
            x = self.solve_triangular(xp.flip(a, axis=(-2, -1)), xp.flip(b, axis=-2), True, unit)
            return xp.flip(x, axis=-2)
        ones = (identity_like(xp, a) != 0) & ((a == 0) | unit)
        return xp.linalg.solve(xp.where(ones, 1, xp.triu(a)), b)

    def cholesky(self, x: Array) -> Outcome:
        """Factor from the lower triangle."""
        xp, (rows, _), columns, failed = self._xp, self._indices(x), [], []
        for k in range(x.shape[-1]):
            pivot = xp.real(x[..., k : k + 1, k : k + 1])
            failed.append(~(pivot[..., 0] > 0))
            root = xp.sqrt(xp.where(pivot > 0, pivot, 1))
            below = xp.where((rows > k) & (pivot > 0), x[..., k : k + 1], 0) / root
            columns.append(xp.where(rows == k, root, below))
            x = x - below * adjoint_of(xp, below)
        return (xp.concat(columns, axis=-1),), first_marked(xp, xp.concat(failed, axis=-1))

    def ldl_factor(self, x: Array) -> Sequence[Array]:
        return ldl.by_columns(self._xp, x)

    def geqrf(self, x: Array) -> Sequence[Array]:
        xp, (rows, columns), taus = self._xp, self._indices(x), []
        for k in range(min(x.shape[-2:])):
            column = xp.where(rows >= k, x[..., k : k + 1], 0)
            scale = power_of_two_below(xp, xp.max(xp.abs(column), axis=-2, keepdims=True))
            column = column / scale
            alpha = column[..., k : k + 1, :]
            # As in LAPACK, a column that has nothing below a real diagonal entry is left alone.
            others = column - xp.where(rows == k, xp.real(alpha), 0)
            reflects = xp.any(others != 0, axis=-2, keepdims=True)
            squares = self._backend.sum(xp.real(column * xp.conj(column)), (-2,))
            beta = -xp.copysign(xp.sqrt(xp.where(reflects, squares, 1)), xp.real(alpha))
            tau = xp.where(reflects, (beta - alpha) / beta, 0)
            v = xp.where(rows == k, 1, column / xp.where(reflects, alpha - beta, 1))
            packed = xp.where(rows > k, v, xp.where(reflects, beta, alpha) * scale)
            along = xp.triu(self._backend.sum(xp.conj(v) * x, (-2,)), k=k + 1)
            x = xp.where((rows >= k) & (columns == k), packed, x - v * (xp.conj(tau) * along))
            taus.append(tau[..., 0])
        return x, xp.concat(taus, axis=-1)

    def orgqr(self, vectors: Array, tau: Array) -> Array:
        """Return as many columns of Q as `vectors` has. It is zero from its diagonal up."""
        identity = self._xp.broadcast_to(identity_like(self._xp, vectors), vectors.shape)
        return self.ormqr(vectors, tau, identity, adjoint=False)

    def ormqr(self, vectors: Array, tau: Array, c: Array, adjoint: bool) -> Array:
        """Multiply from the left by I - V T V^H, where T^-1 is a triangle of V^H V."""
        xp = self._xp
        v = (vectors + identity_like(xp, vectors))[..., : tau.shape[-1]]
        rows = (xp.conj(tau) if adjoint else tau)[..., None] * adjoint_of(xp, v)
        gram, along = self._product(rows, v), self._product(rows, c)
        return c - self._product(v, self.solve_triangular(gram, along, not adjoint, unit=True))

    def _product(self, a: Array, b: Array) -> Array:
        if a.shape[-1] == 1:
            return a * b
        return at_full_precision(self._backend, lambda a, b: [a @ b], a, b)[0]

    def _origins(self, pivots: Array) -> Array:
        """Return, as a column, the row of A that each row of P A is."""
        xp, pivots = self._xp, pivots[..., None]
        origins = xp.broadcast_to(self._indices(pivots)[0], pivots.shape)
        for k in range(pivots.shape[-2] - 1):
            origins = self._exchanged(origins, k, pivots[..., k : k + 1, :] - 1)
        return origins

    def _exchanged(self, x: Array, k: int, other: Array) -> Array:
        xp, (rows, _) = self._xp, self._indices(x)
        order = xp.where(rows == k, other, xp.where(rows == other, k, rows))
        return xp.take_along_axis(x, order, axis=-2)

    def _indices(self, x: Array) -> tuple[Array, Array]:
        """Return the indices of the rows as a column, and those of the columns."""
        rows, columns = (self._xp.arange(size, device=device_of(x)) for size in x.shape[-2:])
        return rows[:, None], columns
