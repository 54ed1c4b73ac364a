"""A change of units, D^-1 A D, that shrinks the entries which are far above the eigenvalues.

A Schur form is accurate only beside the norm, which mixed units inflate. D holds powers of two, and
is a constant for derivatives, since no result depends on it.
"""

from typing import Any

from ...arrays import binary_exponent, clipped, power_of_two, taxicab, without_repeats
from ...backend import Backend
from ...fallback.scaling import exponent_limit
from ...operation import Composite
from ...shapes import SQUARE, Cores
from ...types import Array, Outcome

# A whole step balances a dense matrix, but would only swap the two entries of an oscillator.
_IS_HALF_STEP = (False, True, False, True)
_TOLERATED_EXPONENT = 2
_WHOLE = {"axis": (-2, -1), "keepdims": True}


def balanced(backend: Backend, a: Array, harmless: float = 0.0) -> tuple[Array, Array]:
    """Return D^-1 A D, in which the repeats of a broadcast matrix stay views, and the units."""
    (units,), _ = backend.run(_UNITS, _constant(backend, a), options=(harmless,))
    return _in_units(backend, a, units), units


def balanced_beside(backend: Backend, a: Array, b: Array) -> tuple[Array, Array]:
    """The same for A in A X + X B, whose entries are harmless up to the size of B's eigenvalues."""
    constant = _constant(backend, a)
    (harmless,), _ = backend.run(_LEAST_NORM, _constant(backend, b))
    if a.shape[-1] > b.shape[-1] and 0 not in harmless.shape:
        # A Schur form for each of a shared A's partners would more than double the time.
        axes = range(-harmless.ndim, -2)
        if shared := tuple(k for k in axes if k < -a.ndim or constant.shape[k] == 1):
            harmless = backend.xp.max(harmless, axis=shared, keepdims=True)
    (units,), _ = backend.run(_UNITS_BESIDE, constant, harmless)
    return _in_units(backend, a, units), units


def _constant(backend: Backend, a: Array) -> Array:
    return backend.detach(a) if backend.records else without_repeats(backend, a, core_rank=2)


def _in_units(backend: Backend, a: Array, units: Array) -> Array:
    xp, distinct = backend.xp, without_repeats(backend, a, core_rank=2)
    scaled = distinct * (units.mT / units)
    if distinct is a:
        return scaled
    return xp.broadcast_to(scaled, xp.broadcast_shapes(a.shape, scaled.shape))


def _finite_sizes(xp: Any, a: Array) -> Array:
    sizes = taxicab(xp, a)
    return xp.where(xp.isfinite(sizes), sizes, 0.0)


def _least_norm(backend: Backend, a: Array) -> Outcome:
    """Return the largest geometric mean of two mirrored entries, which no D can change."""
    xp = backend.xp
    roots, largest = xp.sqrt(_finite_sizes(xp, a)), xp.sum if 0 in a.shape else xp.max
    return (largest(roots * roots.mT, **_WHOLE),), None


def _units(backend: Backend, a: Array, harmless: Array | float) -> Outcome:
    """Return the diagonal of D as a column. It is all ones for a matrix that is balanced enough.

    Undoing D magnifies errors, so no entry is shrunk below `harmless`, nor below the `_least_norm`.
    """
    xp = backend.xp
    sizes = _finite_sizes(xp, a)
    if 0 in a.shape:
        return (xp.sum(sizes, axis=-1, keepdims=True),), None
    limits = xp.finfo(sizes.dtype)
    largest = clipped(xp, xp.max(sizes, **_WHOLE), float(limits.smallest_normal), None)
    harmless = harmless + float(limits.smallest_normal / limits.eps)  # Less could underflow.
    sizes, units = sizes / largest, xp.ones_like(largest)
    floor = xp.maximum(xp.sqrt(xp.max(sizes * sizes.mT, **_WHOLE)), harmless / largest)
    floor = clipped(xp, floor, 2.0 ** -exponent_limit(xp, sizes, 0.5), 1.0)
    for is_half in _IS_HALF_STEP:  # Osborne's iteration, on all rows at once
        rows, columns = (xp.maximum(xp.max(sizes, axis=k)[..., None], floor) for k in (-1, -2))
        step = xp.sqrt(xp.sqrt(rows / columns) if is_half else rows / columns)
        sizes, units = sizes * step.mT * (1 / step), units * step
    exponents, limit = binary_exponent(xp, units * 2**0.5), exponent_limit(xp, sizes, 0.2)
    is_needed = xp.max(xp.abs(exponents), axis=-2, keepdims=True) > _TOLERATED_EXPONENT
    exponents = xp.where(is_needed, clipped(xp, exponents, -limit, limit), 0.0)
    return (power_of_two(xp, exponents),), None


# As operations, their many steps are one generated kernel each.
_LEAST_NORM = Composite("balancing_least_norm", SQUARE, _least_norm)
_UNITS = Composite("balancing_units", SQUARE, _units)
_UNITS_BESIDE = Composite(
    "balancing_units_beside", Cores(("nn", "kk")), _units, promoted_operands=1
)
