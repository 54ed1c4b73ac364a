"""The direct primitives and the product, by the routines of the library."""

from collections.abc import Callable, Sequence
from functools import partial

from ..arrays import adjoint, device_of, scaled, without_repeats
from ..backend import Backend
from ..dtypes import ITEM_BYTES
from ..errors import bad_exchange, not_finite
from ..types import Array, Outcome
from .chunking import in_chunks
from .folding import folded
from .pivots import det, first_zero, slogdet
from .scaling import range_scale
from .screening import Read, screened
from .sums import blocked_vecdot

_LONG_DOT = 8192


def _product(backend: Backend, a: Array, b: Array) -> Array:
    """On the CPU, a library's product of one row and one column may be a plain running sum."""
    xp, routines = backend.xp, backend.routines
    is_long_dot = a.shape[-1] > _LONG_DOT and a.shape[-2] == 1 == b.shape[-1]
    if not is_long_dot or not backend.can_read(a) or routines.lowers_precision(a):
        return routines.matmul(a, b)
    if backend.dtype_name(a.dtype) not in ITEM_BYTES:
        return routines.matmul(a, b)
    row, column = adjoint(xp, a).mT, b.mT  # vecdot conjugates it again.
    block = backend.longest_vecdot(row, column)
    return blocked_vecdot(xp, routines.vecdot, row, column, block)[..., None]


def matmul(backend: Backend, a: Array, b: Array) -> Outcome:
    if 0 not in backend.strides(a) + backend.strides(b):
        return (_product(backend, a, b),), None
    xp = backend.xp
    product = _product(backend, *(without_repeats(backend, x, core_rank=2) for x in (a, b)))
    batch = xp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if tuple(product.shape[:-2]) != tuple(batch):
        product = xp.broadcast_to(product, (*batch, *product.shape[-2:]))
    return (product,), None


def cholesky(backend: Backend, x: Array, upper: bool) -> Outcome:
    routine = partial(screened, backend, backend.factors.cholesky, read="lower")
    # If U^H U = A, then U^T is the lower factor of A^T.
    (factor,), codes = in_chunks(backend, "cholesky", routine, x.mT if upper else x)
    return (factor.mT if upper else factor,), codes


def _checked(backend: Backend, solve: Callable[[Array], Array], a: Array, read: Read) -> Outcome:
    def routine(clean: Array) -> Outcome:
        unit = read in ("below", "above")
        return (solve(clean),), None if unit else first_zero(backend.xp, clean)

    return screened(backend, routine, a, read)


def solve_triangular(
    backend: Backend, a: Array, b: Array, upper: bool, unit: bool, conjugated: bool
) -> Outcome:
    def routine(a: Array, b: Array) -> Outcome:
        solve = partial(backend.factors.solve_triangular, b=b, upper=upper != conjugated, unit=unit)
        parts: tuple[Read, Read] = ("below", "above") if unit else ("lower", "upper")
        a = adjoint(backend.xp, a) if conjugated else a
        return _checked(backend, solve, a, parts[upper != conjugated])

    return folded(backend, routine, a, b)


def cholesky_solve(backend: Backend, factor: Array, b: Array, upper: bool) -> Outcome:
    xp, solve = backend.xp, backend.factors.solve_triangular

    def routine(factor: Array, b: Array) -> Outcome:
        def both(lower: Array) -> Array:
            halfway = solve(lower, b, upper=False, unit=False)
            return solve(adjoint(xp, lower), halfway, upper=True, unit=False)

        return _checked(backend, both, adjoint(xp, factor) if upper else factor, "lower")

    return folded(backend, routine, factor, b)


def lu_solve(backend: Backend, lu: Array, b: Array, pivots: Array, conjugated: bool) -> Outcome:
    xp, n = backend.xp, lu.shape[-1]

    def routine(lu: Array, b: Array, pivots: Array) -> Outcome:
        unmoved = xp.arange(1, n + 1, dtype=xp.int32, device=device_of(lu))
        safe = xp.where((pivots >= unmoved) & (pivots <= n), pivots, unmoved)
        solve = partial(backend.factors.lu_solve, pivots=safe, b=b, adjoint=conjugated)
        outputs, codes = _checked(backend, solve, lu, "all")
        return outputs, xp.where(xp.all(safe == pivots, axis=-1), codes, bad_exchange(n))

    return folded(backend, routine, lu, b, pivots)


def lu_factor(backend: Backend, x: Array) -> Outcome:
    routine = partial(screened, backend, lambda clean: (backend.factors.lu_factor(clean), None))
    return in_chunks(backend, "lu_factor", routine, x)


def solve(backend: Backend, a: Array, b: Array) -> Outcome:
    def routine(a: Array, b: Array) -> Outcome:
        return screened(backend, partial(backend.drivers.solve, b=b), a)

    return folded(backend, routine, a, b)


def by_driver(name: str, backend: Backend, x: Array) -> Outcome:
    """Call the library's inv, det or the like, which factors and goes on in one call."""
    return in_chunks(backend, name, partial(screened, backend, getattr(backend.drivers, name)), x)


def _from_pivots(
    read: Callable[..., Sequence[Array]],
    backend: Backend,
    lu: Array,
    exchanges: Array,
) -> Outcome:
    xp = backend.xp
    failed = ~xp.all(xp.isfinite(xp.linalg.diagonal(lu)), axis=-1)
    codes = xp.astype(failed, xp.int32) * not_finite(lu.shape[-1])
    return read(xp, lu, exchanges), codes


lu_det, lu_slogdet = partial(_from_pivots, det), partial(_from_pivots, slogdet)


def geqrf(backend: Backend, x: Array) -> Outcome:
    xp = backend.xp

    def on_finite(x: Array) -> Outcome:
        scale = range_scale(backend, x)
        if scale is None:
            return backend.factors.geqrf(x), None
        packed, tau = backend.factors.geqrf(x * scale[..., None, None])
        r = scaled(xp, xp.triu(packed), 1 / scale[..., None, None])
        return (r + xp.tril(packed, k=-1), tau), None

    return in_chunks(backend, "geqrf", partial(screened, backend, on_finite), x)


def _with_finite_reflectors(
    backend: Backend, routine: Callable[[Array, Array], Array], packed: Array, tau: Array
) -> Outcome:
    """Call a routine with the columns that hold reflectors, zeroed where they are not read."""
    xp = backend.xp
    vectors = xp.tril(packed[..., : tau.shape[-1]], k=-1)
    passed = xp.all(xp.isfinite(vectors), axis=(-2, -1)) & xp.all(xp.isfinite(tau), axis=-1)
    result = routine(
        xp.where(passed[..., None, None], vectors, 0), xp.where(passed[..., None], tau, 0)
    )
    return (result,), xp.astype(~passed, xp.int32) * not_finite(packed.shape[-1])


def orgqr(backend: Backend, packed: Array, tau: Array, complete: bool) -> Outcome:
    xp = backend.xp
    columns = packed.shape[-2] if complete else min(packed.shape[-2:])

    def routine(vectors: Array, tau: Array) -> Array:
        shape = (*vectors.shape[:-1], columns - tau.shape[-1])
        padding = xp.zeros(shape, dtype=tau.dtype, device=device_of(tau))
        return backend.factors.orgqr(xp.concat([vectors, padding], axis=-1), tau)

    return _with_finite_reflectors(backend, routine, packed, tau)


def ormqr(
    backend: Backend, packed: Array, tau: Array, c: Array, left: bool, conjugated: bool
) -> Outcome:
    if not left:  # C Q = (Q^H C^H)^H
        (y,), codes = ormqr(backend, packed, tau, adjoint(backend.xp, c), True, not conjugated)
        return (adjoint(backend.xp, y),), codes

    def routine(packed: Array, c: Array, tau: Array) -> Outcome:
        apply = partial(backend.factors.ormqr, c=c, adjoint=conjugated)
        return _with_finite_reflectors(backend, apply, packed, tau)

    return folded(backend, routine, packed, c, tau)
