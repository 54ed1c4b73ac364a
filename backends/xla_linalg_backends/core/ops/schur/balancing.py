"""A change of units, D^-1 A D, that shrinks the entries which are far above the eigenvalues.

A Schur form is accurate only beside the norm, which mixed units inflate. D holds powers of two, and
is a constant for derivatives, since no result depends on it.
"""

from typing import Any

from ...arrays import binary_exponent, clipped, identity_like, power_of_two, taxicab
from ...backend import Backend
from ...derivative import constant
from ...dtypes import real_of
from ...fallback.scaling import exponent_limit
from ...operation import Composite, Decomposition, Output
from ...shapes import Cores
from ...types import Array, Outcome
from .form import in_units

# A whole step balances a dense matrix, but would only swap the two entries of an oscillator.
_IS_HALF_STEP = (False, True, False, True)
_TOLERATED_EXPONENT = 2
_WHOLE = {"axis": (-2, -1), "keepdims": True}


def balanced(backend: Backend, a: Array, discrete: bool = False) -> Outcome:
    """Return D^-1 A D and the units. For a `discrete` equation, A is `shifted` first."""
    return backend.run(_BALANCED, a, options=(discrete,))


def balanced_beside(backend: Backend, a: Array, b: Array) -> Outcome:
    """The same for A in A X + X B, whose entries are harmless up to the size of B's eigenvalues."""
    (harmless,), _ = backend.run(_LEAST_NORM, b)
    if a.shape[-1] > b.shape[-1] and 0 not in harmless.shape:
        # A Schur form for each of a shared A's partners would more than double the time.
        axes = range(-harmless.ndim, -2)
        if shared := tuple(k for k in axes if k < -a.ndim or a.shape[k] == 1):
            harmless = backend.xp.max(harmless, axis=shared, keepdims=True)
    return backend.run(_BALANCED_BESIDE, a, harmless)


def shifted(xp: Any, a: Array) -> tuple[Array, Array]:
    """Return A - d I and d, which is 1 or -1 if the diagonal ends near that alone, or else 0.

    The eigenvalues of a slowly sampled system then keep the digits of their distance from 1.
    """
    if 0 in a.shape:
        return a, 0.0
    diagonal = xp.linalg.diagonal(a)[..., None]
    top, bottom = (f(xp.real(diagonal), **_WHOLE) for f in (xp.max, xp.min))
    end = xp.where(top + bottom < 0, bottom, top)
    # If the other end is about as near the opposite sign, it would lose more than this one gains.
    gains = xp.abs(top + bottom) > xp.abs(1 - xp.abs(end))
    d = xp.where(gains & (xp.max(taxicab(xp, diagonal), **_WHOLE) < 1.5), xp.round(end), 0.0)
    return a - d * identity_like(xp, a), d


def _balance_alone(backend: Backend, a: Array, discrete: bool) -> Outcome:
    if not discrete:
        return _balance(backend, a, 0.0)
    a, d = shifted(backend.xp, a)
    return _balance(backend, a, harmless=1 - d * d)


def _finite_sizes(xp: Any, a: Array) -> Array:
    sizes = taxicab(xp, a)
    return xp.where(xp.isfinite(sizes), sizes, 0.0)


def _least_norm(backend: Backend, a: Array) -> Outcome:
    """Return the largest geometric mean of two mirrored entries, which no D can change."""
    xp = backend.xp
    roots, largest = xp.sqrt(_finite_sizes(xp, a)), xp.sum if 0 in a.shape else xp.max
    return (largest(roots * roots.mT, **_WHOLE),), None


def _balance(backend: Backend, a: Array, harmless: Array | float) -> Outcome:
    """Return D^-1 A D, and D's diagonal as a column. It is all ones if A is balanced enough.

    Undoing D magnifies errors, so no entry is shrunk below `harmless`, nor below the `_least_norm`.
    """
    xp = backend.xp
    sizes = _finite_sizes(xp, a)
    if 0 in a.shape:
        a = a * (harmless + 1.0)  # This gives it the whole batch.
        return (a, xp.sum(taxicab(xp, a), axis=-1, keepdims=True)), None
    limits = xp.finfo(sizes.dtype)
    largest = clipped(xp, xp.max(sizes, **_WHOLE), float(limits.smallest_normal), None)
    harmless = harmless + float(limits.smallest_normal / limits.eps)  # Less could underflow.
    sizes, units = sizes * (1 / largest), xp.ones_like(largest)
    floor = xp.maximum(xp.sqrt(xp.max(sizes * sizes.mT, **_WHOLE)), harmless / largest)
    floor = clipped(xp, floor, 2.0 ** -exponent_limit(xp, sizes, 0.5), 1.0)
    for is_half in _IS_HALF_STEP:  # Osborne's iteration, on all rows at once
        rows, columns = (xp.maximum(xp.max(sizes, axis=k)[..., None], floor) for k in (-1, -2))
        step = xp.sqrt(xp.sqrt(rows / columns) if is_half else rows / columns)
        sizes, units = sizes * step.mT * (1 / step), units * step
    exponents, limit = binary_exponent(xp, units * 2**0.5), exponent_limit(xp, sizes, 0.2)
    is_needed = xp.max(xp.abs(exponents), axis=-2, keepdims=True) > _TOLERATED_EXPONENT
    exponents = xp.where(is_needed, clipped(xp, exponents, -limit, limit), 0.0)
    units = power_of_two(xp, exponents)
    return (in_units(a, units, units), units), None


def as_one_step(
    name: str,
    portable: Decomposition,
    cores: tuple[str, ...],
    outputs: tuple[Output, ...],
    **options: type,
) -> Composite:
    """Its many steps are then one generated kernel, also in a call that records a derivative."""
    return Composite(
        name,
        Cores(cores),
        portable,
        can_fail=False,
        promoted_operands=1,
        unpromoted="factors",
        outputs=outputs,
        derivative=constant("", **options),
    )


_WITH_UNITS = Output("nn"), Output("n1", real_of)
_LEAST_NORM = as_one_step("balancing_least_norm", _least_norm, ("nn",), (Output("11", real_of),))
_BALANCED = as_one_step("balancing", _balance_alone, ("nn",), _WITH_UNITS, discrete=bool)
_BALANCED_BESIDE = as_one_step("balancing_beside", _balance, ("nn", "11"), _WITH_UNITS)
