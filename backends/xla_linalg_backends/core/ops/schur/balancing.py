"""A change of units, D^-1 A D, that shrinks the entries which are far above the eigenvalues.

A Schur form is accurate only beside the norm, which mixed units inflate. D holds powers of two, and
is a constant for derivatives, since no result depends on it.
"""

from ...arrays import binary_exponent, clipped, power_of_two, taxicab, without_repeats
from ...backend import Backend
from ...fallback.scaling import exponent_limit
from ...operation import Composite
from ...shapes import SQUARE
from ...types import Array, Outcome

# A whole step balances a dense matrix, but would only swap the two entries of an oscillator.
_IS_HALF_STEP = (False, True, False, True)
_TOLERATED_EXPONENT = 2


def balanced(backend: Backend, a: Array, harmless: float = 0.0) -> tuple[Array, Array]:
    """Return D^-1 A D, in which the repeats of a broadcast matrix stay views, and the units."""
    distinct = without_repeats(backend, a, core_rank=2)
    constant = backend.detach(distinct) if backend.records else distinct
    (units,), _ = backend.run(_UNITS, constant, options=(harmless,))
    scaled = distinct * (units.mT / units)
    return scaled if distinct is a else backend.xp.broadcast_to(scaled, a.shape), units


def _units(backend: Backend, a: Array, harmless: float) -> Outcome:
    """Return the diagonal of D as a column. It is all ones for a matrix that is balanced enough.

    Undoing D magnifies errors, so no entry is shrunk below `harmless`, nor below the largest
    geometric mean of two mirrored entries, which no D can change.
    """
    xp, axes = backend.xp, {"axis": (-2, -1), "keepdims": True}
    sizes = taxicab(xp, a)
    if 0 in a.shape:
        return (xp.sum(sizes, axis=-1, keepdims=True),), None
    sizes, limits = xp.where(xp.isfinite(sizes), sizes, 0.0), xp.finfo(sizes.dtype)
    harmless = max(harmless, float(limits.smallest_normal / limits.eps))  # It would underflow.
    largest = clipped(xp, xp.max(sizes, **axes), float(limits.smallest_normal), None)
    sizes, units = sizes / largest, xp.ones_like(largest)
    floor = xp.maximum(xp.sqrt(xp.max(sizes * sizes.mT, **axes)), harmless / largest)
    floor = clipped(xp, floor, 2.0 ** -exponent_limit(xp, sizes, 0.5), None)
    for is_half in _IS_HALF_STEP:  # Osborne's iteration, on all rows at once
        rows, columns = (xp.maximum(xp.max(sizes, axis=k)[..., None], floor) for k in (-1, -2))
        step = xp.sqrt(xp.sqrt(rows / columns) if is_half else rows / columns)
        sizes, units = sizes * step.mT * (1 / step), units * step
    exponents, limit = binary_exponent(xp, units * 2**0.5), exponent_limit(xp, sizes, 0.2)
    is_needed = xp.max(xp.abs(exponents), axis=-2, keepdims=True) > _TOLERATED_EXPONENT
    exponents = xp.where(is_needed, clipped(xp, exponents, -limit, limit), 0.0)
    return (power_of_two(xp, exponents),), None


# As an operation, its many steps are one generated kernel.
_UNITS = Composite("balancing_units", SQUARE, _units)
