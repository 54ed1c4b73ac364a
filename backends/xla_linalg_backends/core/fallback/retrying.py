"""Calls a library's iterative routine, and tries others for a matrix that defeats it.

In single precision MKL's eigh raises, or returns NaN, for some matrices whose small entries
underflow in its iteration. No alternative always works, but they fail on different matrices.
"""

import cmath
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from ..arrays import adjoint, in_double
from ..backend import Backend
from ..dtypes import DOUBLE_OF_SINGLE
from ..types import Array

# The axis of each result that is reversed with the matrix's rows and columns.
_REVERSED_AXES = {"eigh": (None, -2), "eig": (None, -2), "svd": (-2, None, -1)}


def with_retries(backend: Backend, name: str, x: Array, **options: object) -> list[Array]:
    """Take finite matrices in a safe range. It waits for the device, as these routines do.

    It raises the library's `convergence_error` for a batch in which any matrix fails, so that
    `isolated` comes back with that matrix alone.
    """
    routines = backend.routines
    if backend.is_lazy:
        return routines.linalg(name, x, **options)
    try:
        return _checked(backend, partial(routines.linalg, name, **options), x)
    except routines.convergence_error:
        if math.prod(x.shape[:-2]) > 1:
            raise
        widens = backend.dtype_name(x.dtype) in DOUBLE_OF_SINGLE and routines.has_double(x)
        for routine in _alternatives(backend, name, widens, options):
            checked = partial(_checked, backend, routine)
            with suppress(routines.convergence_error):
                return in_double(backend, checked, x) if widens else checked(x)
        raise


def _alternatives(
    backend: Backend, name: str, widens: bool, options: dict[str, object]
) -> Iterator[Callable[[Array], list[Array]]]:
    xp = backend.xp
    by_numpy: Callable[[Array], list[Array]] = partial(backend.routines.by_numpy, name, **options)

    def reversed_by_numpy(x: Array) -> list[Array]:
        x = adjoint(xp, x) if name in ("eigh", "eigvalsh") else x  # The same triangle is read.
        results = by_numpy(xp.flip(x, axis=(-2, -1)))
        axes = _REVERSED_AXES.get(name, (None,))
        return [xp.flip(y, axis=k) if k else y for y, k in zip(results, axes, strict=True)]

    if widens:
        yield partial(backend.routines.linalg, name, **options)
    yield from (by_numpy, reversed_by_numpy)


def _checked(backend: Backend, routine: Callable[[Array], list[Array]], x: Array) -> list[Array]:
    xp, results = backend.xp, routine(x)
    for y in results:
        # The sum is the quicker test, but may overflow.
        passed = backend.can_read(y) and cmath.isfinite(y.sum().item())
        if not (passed or xp.all(xp.isfinite(y))):
            raise backend.routines.convergence_error("the result is not finite")
    return results
