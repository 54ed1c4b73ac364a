"""The eigenvalues and eigenvectors of a general matrix.

The derivatives are those of eigh, with V^-1 for V^H. Each vector keeps its unit length and its
largest entry real, as in the forward pass.
"""

import math
from collections.abc import Sequence
from typing import Any

from ...arrays import at_least, device_of, identity_like, taxicab
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point, constant
from ...dtypes import complex_of, real_of
from ...fallback import spectra
from ...operation import Output, Primitive
from ...shapes import SQUARE, Cores
from ...types import Array, Outcome, Select
from ..algebra import Algebra
from ..declaring import generated
from ..lu.inverse import INV
from .basis import shrunk, values_only, with_choice_of_basis
from .pairs import gaps_of, is_unresolved, largest, sums_of
from .scales import GENERAL_SCALES
from .spectrum import Spectrum, every
from .unknown import nan_where

_MOST_ERROR = 1 / 8  # the estimated relative error of a derivative that is still returned
_WELL_CONDITIONED = 4  # Up to this condition, a gradient that is all rounding is simply zero.


def _across(xp: Any, v: Array, x: Array) -> Array:
    """Remove from each column of x its part along that unit column of v."""
    return x - v * xp.sum(xp.conj(v) * x, axis=-2, keepdims=True)


def _at_peaks(on: Algebra, v: Array) -> Array:
    """Return the reciprocal of each column's largest entry, in its place among zeros."""
    xp = on.xp
    if v.shape[-1] == 0:
        return v
    rows = xp.arange(v.shape[-2], device=device_of(v))[:, None]
    peaks = rows == xp.argmax(xp.abs(xp.real(on.detach(v))), axis=-2)[..., None, :]
    return xp.where(peaks, 1 / xp.where(peaks, v, 1), 0)


def _conditions(xp: Any, inverse: Array) -> Array:
    """Return the values' condition numbers as a column, from the inverse of their vectors."""
    return xp.sum(taxicab(xp, inverse), axis=-1, keepdims=True)


def _is_ill(xp: Any, conditions: Array) -> Array:
    return ~(conditions <= xp.finfo(conditions.dtype).eps ** -0.375)


def _spectrum(on: Algebra, values: Array, v: Array) -> tuple[Spectrum, Array]:
    """Return V^-1 too, which is NaN if V is singular."""
    (inverse,) = on.silently().run(INV, v)

    def scales(select: Select) -> Array:
        operands = (on.detach(select(x)) for x in (v, inverse, values))
        return on.silently().run(GENERAL_SCALES, *operands)[0]

    return Spectrum(on, values, scales, normal=False), inverse


def _align(on: Algebra, results: Sequence[Array], a: Array, da: Array) -> Sequence[Array]:
    """A repeated value keeps its vectors if the matrix or the tangent is defective there."""
    xp, (values, v) = on.xp, results
    n, eps = values.shape[-1], xp.finfo(v.dtype).eps
    spectrum, inverse = _spectrum(on, values, v)
    if n < 2 or spectrum.is_separated():
        return results
    pairs = spectrum.unresolved()
    repeated = xp.any(pairs, axis=-1)
    # Each value is labelled with the first place of its copies, and keeps it through the rotation.
    places = xp.arange(n, device=device_of(v))
    labels = xp.min(xp.where(pairs, places, places[:, None]), axis=-1)
    same = labels[..., None] == labels[..., None, :]
    inner = on.product(inverse, on.product(da, v))
    blocks = shrunk(xp, xp.where(same & repeated[..., None], inner, 0))
    moved, rotation = on.run(EIG, on.plus_diagonal(blocks, xp.astype(labels, v.dtype)))
    ranks = xp.argsort(xp.argsort(labels, axis=-1, stable=True), axis=-1)
    order = xp.take_along_axis(xp.argsort(xp.real(moved), axis=-1), ranks, axis=-1)
    rotation = xp.take_along_axis(rotation, order[..., None, :], axis=-1)
    new = on.product(v, xp.where(same, rotation, 0))
    peaks = xp.take_along_axis(new, xp.argmax(xp.abs(new), axis=-2)[..., None, :], axis=-2)
    new = new * xp.conj(peaks)
    new = new / xp.linalg.vector_norm(new, axis=-2, keepdims=True)
    new = xp.where(repeated[..., None, :], new, v)

    conditions = xp.maximum(_conditions(xp, inverse), _conditions(xp, *on.run(INV, new)))[..., 0]
    residuals = xp.sum(xp.abs(on.product(a, new) - new * values[..., None, :]), axis=-2)
    norm = xp.max(xp.sum(xp.abs(a), axis=-2), axis=-1, keepdims=True)
    accurate = (conditions <= eps ** (-1 / 3)) & (residuals <= norm * (16 * n * eps))
    spoiled = xp.any(same & ~accurate[..., None], axis=-2, keepdims=True)
    return values, xp.where(spoiled, v, new)


def _jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    xp, (values, v) = on.xp, at.results
    spectrum, inverse = _spectrum(on, values, v)
    inner = on.product(inverse, on.product(da, v))
    dv = _across(xp, v, on.product(v, spectrum.tangent_terms(inner).product()))
    dv = dv - 1j * v * xp.imag(xp.sum(dv * _at_peaks(on, v), axis=-2, keepdims=True))
    if values.shape[-1] < 2:
        return on.diagonal(inner), dv
    conditions, unresolved = _conditions(xp, on.detach(inverse)), spectrum.unresolved()
    parallel = conditions > xp.finfo(conditions.dtype).eps ** -0.75
    dvalues = xp.where(xp.any(unresolved & parallel, axis=-1), math.nan, on.diagonal(inner))
    return dvalues, xp.where(_would_cancel(spectrum, v, conditions, unresolved), math.nan, dv)


def _value_sizes(spectrum: Spectrum, conditions: Array) -> Array:
    """Return the size of each value, or of the diagonal entries that it comes from if greater."""
    on = spectrum.on
    return on.xp.maximum(on.xp.abs(on.detach(spectrum.values)), spectrum.scales / conditions)


def _would_cancel(spectrum: Spectrum, v: Array, conditions: Array, unresolved: Array) -> Array:
    """Mark, as a row, the vectors so near a Jordan block that V f(W) V^-1 keeps no derivative.

    Its tangent is a sum of parts as large as condition^2 / gap. Only values that are both close
    and of nearly parallel vectors count towards the condition: mixed units do no such harm.
    """
    on, xp = spectrum.on, spectrum.on.xp
    values, v, eps = on.detach(spectrum.values), on.detach(v), xp.finfo(v.dtype).eps
    n, conditions = values.shape[-1], conditions[..., 0]
    gaps = xp.abs(gaps_of(xp, values, n))
    # The vectors of a repeated value have been aligned with the tangent, if they are independent.
    aligned = unresolved & ~_is_ill(xp, conditions)[..., None, :] | (identity_like(xp, gaps) != 0)
    nearness = xp.where(aligned, 0, sums_of(xp, _value_sizes(spectrum, conditions), n) / gaps)
    sines = xp.sqrt(at_least(xp, 1 - xp.square(xp.abs(on.product(on.adjoint(v), v))), 0.0))
    factors = at_least(xp, xp.minimum(1 / sines, nearness), 1.0)
    growth = xp.minimum(xp.prod(factors, axis=-2), conditions)
    return ((xp.square(growth) - 1) * xp.max(nearness, axis=-2) * eps > _MOST_ERROR)[..., None, :]


def _vjp(on: Algebra, at: Point, gvalues: Array, gv: Array | None) -> Derivatives:
    xp, (values, v) = on.xp, at.results
    spectrum, inverse = _spectrum(on, values, v)
    if gv is None:
        ga = on.adjoint(spectrum.weighted_sum(v, xp.conj(gvalues), inverse))
    else:
        ga = _through_vectors(spectrum, v, inverse, gvalues, gv)
    gradient = ga if at.dtypes[0] == ga.dtype else xp.real(ga)
    if gvalues is None:
        return (gradient,)

    def unless_defective(select: Select) -> Array:
        """Multiply a defective matrix's gradient by NaN, which its derivatives inherit."""
        operands = *map(select, (inverse, ga, values, gvalues)), spectrum.scales_at(select)
        (factor,) = on.run(DEFECT_CHECK, *map(on.detach, operands))
        return select(gradient) * factor[..., None, None]

    if not on.is_concrete(inverse):
        return (unless_defective(every),)
    ill = _is_ill(xp, _conditions(xp, on.detach(inverse)))
    if spectrum.may_select(ga):
        return (spectrum.amended(ill, gradient, unless_defective),)
    return (unless_defective(every) if on.may_hold(ill) else gradient,)


def _through_vectors(
    spectrum: Spectrum, v: Array, inverse: Array, gvalues: Array | None, gv: Array
) -> Array:
    on, xp = spectrum.on, spectrum.on.xp
    gphases = xp.imag(xp.sum(xp.conj(gv) * v, axis=-2, keepdims=True))
    phased = gv + 1j * xp.conj(_at_peaks(on, v)) * gphases
    numerators = on.product(on.adjoint(v), _across(xp, v, phased))
    # For V f(W) V^-1, terms of about this size have cancelled before gV reaches us.
    if gvalues is None:
        cancelled = xp.zeros_like(spectrum.scales)[..., None, :]
    else:
        inverse_sizes = taxicab(xp, on.detach(inverse))
        cancelled = xp.abs(on.detach(gvalues)) * _value_sizes(
            spectrum, xp.sum(inverse_sizes, axis=-1)
        )
        cancelled = xp.where(xp.any(gv, axis=-2), cancelled, 0)[..., None, :]
    magnitudes = taxicab(xp, on.detach(v))
    sizes = on.product(magnitudes.mT, taxicab(xp, on.detach(gv))) + cancelled

    conjugate = Spectrum(on, xp.conj(spectrum.values), spectrum.scales_at, normal=False)
    projected = xp.broadcast_to(xp.astype(cancelled, v.dtype), numerators.shape)
    terms = conjugate.gradient_terms(numerators, projected, gvalues, lambda select: select(sizes))
    inner = terms.product() if gvalues is None else on.plus_diagonal(terms.product(), gvalues)
    ga = on.product(on.adjoint(inverse), on.product(inner, on.adjoint(v)))
    if gvalues is None:
        return ga
    # Near a Jordan block, V^-1 magnifies their rounding until it may be all of the gradient.
    rounding = sizes * xp.abs(on.detach(terms.weights)) * xp.finfo(sizes.dtype).eps
    # The loss may form V^-1 itself, whose error grows with these scale-free condition numbers.
    conditions = xp.sum(magnitudes.mT * inverse_sizes, axis=-1, keepdims=True)
    rounding = xp.where(_is_ill(xp, conditions), rounding * conditions, rounding)
    error = largest(xp, on.product(inverse_sizes.mT, rounding, magnitudes.mT))
    lost = error > largest(xp, xp.abs(on.detach(ga))) * _MOST_ERROR
    lost = lost & (largest(xp, inverse_sizes) > _WELL_CONDITIONED)
    return nan_where(on, lost, ga) if on.may_hold(lost) else ga


_OUTPUTS = Output("n", complex_of), Output("nn", complex_of)
EIG = Primitive(
    "eig",
    SQUARE,
    spectra.eig,
    skips_repeats=True,
    outputs=_OUTPUTS,
    derivative=with_choice_of_basis(Derivative(_jvp, _vjp, "eig"), SQUARE, _OUTPUTS, _align),
)
EIGVALS = values_only("eigvals", EIG, spectra.eigvals)


def _check_for_defect(
    backend: Backend, inverse: Array, gradient: Array, values: Array, gvalues: Array, scales: Array
) -> Outcome:
    """Near a Jordan block, the gradient is a sum of huge terms, one for each value."""
    xp, n = backend.xp, values.shape[-1]
    conditions, slopes = _conditions(xp, inverse), xp.abs(gvalues)[..., None]
    # The terms cancel for a symmetric function, and their rounding may be all that is left.
    rounding = conditions * slopes * (xp.finfo(scales.dtype).eps ** 0.75 / 4)
    lost = ~(rounding <= largest(xp, taxicab(xp, gradient)))
    # For another loss they stay, and their size depends on how rounding has split the block.
    unresolved = is_unresolved(xp, xp.abs(gaps_of(xp, values, n)), sums_of(xp, scales, n))
    split = unresolved & (slopes > 3 * slopes.mT)
    failed = xp.any((lost | split) & _is_ill(xp, conditions) & (slopes > 0), axis=(-2, -1))
    one = xp.ones((), dtype=scales.dtype, device=device_of(scales))
    return (xp.where(failed, math.nan, one),), xp.astype(failed, xp.int32)


# Returns a factor for each matrix's gradient: 1 or NaN.
DEFECT_CHECK = generated(
    "defect_check",
    Cores(("nn", "nn", "n", "n", "n")),
    _check_for_defect,
    Output("", real_of),
    bad_pivot="is defective to within rounding, so that its eigenvalues have no derivative. "
    "Use matrix_exp or matrix_power, or funmh(x, f) if it is Hermitian.",
    promoted_operands=4,
    derivative=constant(),
)
