"""eigh and eigvalsh by the library's routines, keeping a graded matrix's small eigenvalues.

Such a matrix in single precision goes to double, which is mostly enough. Beyond that, a small one
takes Jacobi's method. That would be too slow in array operations for a large one, whose eigenvalues
come from the singular values of its Cholesky factor if it is definite.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..arrays import adjoint, device_of, identity_like, in_double, mirrored
from ..backend import Backend
from ..dtypes import DOUBLE_OF_SINGLE
from ..ops.cholesky import CHOLESKY
from ..types import Array
from . import grading
from .graded_svd import with_small_values
from .jacobi import jacobi
from .retrying import with_retries
from .scaling import range_scale

Solver = Callable[[Array], Sequence[Array]]  # gives the values, and the vectors if they are wanted

_LARGEST_FOR_JACOBI = 16
_GAIN_OF_DOUBLE = 2.0**24  # Double has 29 more bits than single. This keeps five in reserve.


def solve(backend: Backend, plain: Solver, with_vectors: bool, x: Array) -> Sequence[Array]:
    """Solve finite matrices. Those that are not graded go to `plain`."""
    xp, n = backend.xp, x.shape[-1]
    if backend.is_lazy and not backend.has_loops:
        return _by_sorting_alone(xp, plain, x)
    ratio = grading.grading_threshold(n, xp.finfo(x.dtype).bits)
    graded = grading.is_graded(xp, x, ratio)
    if not (backend.is_lazy or xp.any(graded)):
        return plain(x)
    accurate = partial(_solve_graded, backend, with_vectors)

    def on_widened(x: Array) -> Sequence[Array]:
        still_graded = grading.is_graded(xp, x, ratio * _GAIN_OF_DOUBLE)
        return _partitioned(backend, still_graded, accurate, plain, x)

    widens = backend.dtype_name(x.dtype) in DOUBLE_OF_SINGLE and backend.routines.has_double(x)
    stack = mirrored(xp, xp.reshape(x, (-1, n, n)))
    # For lazy arrays, each further case would have to be compiled.
    in_wide = accurate if backend.is_lazy else on_widened
    if_graded = partial(in_double, backend, in_wide) if widens else accurate
    results = _partitioned(backend, xp.reshape(graded, (-1,)), if_graded, plain, stack)
    return [xp.reshape(y, (*x.shape[:-2], *y.shape[1:])) for y in results]


def _by_sorting_alone(xp: Any, plain: Solver, x: Array) -> Sequence[Array]:
    """For lazy arrays without loops. Sorting keeps most digits of a dense matrix."""
    x, n = mirrored(xp, x), x.shape[-1]
    graded = grading.is_graded(xp, x, grading.tolerated_ratio(n))
    order = grading.order_for_reflections(xp, xp.abs(x))
    order = xp.where(graded[..., None], order, xp.arange(n, device=device_of(x)))
    values, *vectors = plain(grading.permuted(xp, x, order))
    return [values, *(grading.restored_rows(xp, y, order) for y in vectors)]


def _partitioned(
    backend: Backend, chosen: Array, if_chosen: Solver, otherwise: Solver, x: Array
) -> Sequence[Array]:
    xp = backend.xp
    if backend.is_lazy:

        def amended(_: Array, *results: Array) -> Sequence[Array]:
            better = if_chosen(xp.where(chosen[:, None, None], x, identity_like(xp, x)))
            pairs = zip(better, results, strict=True)
            return [xp.where(chosen[(..., *[None] * (y.ndim - 1))], y, old) for y, old in pairs]

        return backend.repeated(amended, otherwise(x), lambda k, *_: (k == 0) & xp.any(chosen))
    if not xp.any(chosen):
        return otherwise(x)
    if xp.all(chosen):
        return if_chosen(x)
    order = xp.argsort(xp.argsort(xp.astype(~chosen, xp.int32), stable=True))
    pairs = zip(if_chosen(x[chosen]), otherwise(x[~chosen]), strict=True)
    return [xp.take(xp.concat(pair), order, axis=0) for pair in pairs]


def _solve_graded(backend: Backend, with_vectors: bool, x: Array) -> Sequence[Array]:
    scale = range_scale(backend, x)
    x = x if scale is None else x * scale[:, None, None]
    if x.shape[-1] <= _LARGEST_FOR_JACOBI:
        values, *vectors = jacobi(backend, x)[: 1 + with_vectors]
    else:
        values, *vectors = _sorted(backend, with_vectors, x)
    return [values if scale is None else values / scale[:, None], *vectors]


def _sorted(backend: Backend, with_vectors: bool, x: Array) -> Sequence[Array]:
    """The values get a call of their own, since divide and conquer loses the small ones."""
    xp = backend.xp
    order = grading.order_for_reflections(xp, xp.abs(x))
    x = grading.permuted(xp, x, order)
    (factors,), _ = backend.run(CHOLESKY, x, options=(False,))
    definite = ~xp.isnan(factors[:, -1, -1])

    def by_factor(factor: Array) -> Sequence[Array]:
        upper = adjoint(xp, factor)
        (roots,) = with_retries(backend, "svdvals", upper)
        values = xp.flip(roots * roots, axis=-1)
        if not with_vectors:
            return [values]
        _, _, right = with_small_values(backend, upper, with_retries(backend, "svd", upper))
        return [values, xp.flip(adjoint(xp, right), axis=-1)]

    def directly(x: Array) -> Sequence[Array]:
        vectors = with_retries(backend, "eigh", x)[1:] if with_vectors else []
        return [*with_retries(backend, "eigvalsh", x), *vectors]

    operands = xp.where(definite[:, None, None], factors, x)
    values, *vectors = _partitioned(backend, definite, by_factor, directly, operands)
    return [values, *(grading.restored_rows(xp, y, order) for y in vectors)]
