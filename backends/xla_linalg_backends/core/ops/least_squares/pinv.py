"""The pseudo-inverse X, and its derivatives at a rank that stays as it is.

Golub and Pereyra's formula (1973) needs no singular vectors, so it holds where values repeat:
dX = -X dA X + X X^H dA^H (I - A X) + (I - X A) dA^H X^H X.
It takes the values that are cut off to be zero, which a tolerance of the user's need not make them.

The two projectors come from orthonormal bases. Formed from A and X they would err by eps times the
condition number, and the terms that they multiply are as large as its square.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...arrays import adjoint, scaled
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...operation import Composite, Output
from ...plan.call import SAME_BITS_UP_TO
from ...plan.runners import nan_where_failed
from ...shapes import MATRIX, Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from ..declaring import fused, kernel_for
from ..exponential import size_of
from ..lu.factors import LARGEST_FUSED
from ..matmul import exact_product
from ..spectral.svd import REDUCED_SVD, SVDVALS
from .cutoffs import Tolerance, for_half
from .equilibration import (
    Factors,
    block_shape,
    blocked_qr,
    kept_reciprocals,
    least_squares_factors,
    significant,
    truncated,
)
from .rank import (
    MATRIX_AND_TOLERANCE,
    MATRIX_RANK,
    codes_for_batch,
    in_range,
    rank_or_failure,
    tolerance,
    tolerance_array,
)
from .toolkit import Toolkit


def _pinv(backend: Backend, x: Array, rtol: Tolerance) -> Outcome:
    if backend.records:
        return _record(backend, x, rtol)
    xp = backend.xp
    rtol = tolerance(backend, x, rtol)
    x, scale = in_range(backend, x)
    (u, values, vh), codes = backend.run(REDUCED_SVD, x)
    reciprocals = kept_reciprocals(xp, values, significant(values, rtol))
    inverse = exact_product(backend, adjoint(xp, vh) * reciprocals[..., None, :], adjoint(xp, u))
    if scale is not None:
        inverse = scaled(xp, inverse, scale)
    return (inverse,), codes_for_batch(backend, codes, inverse.shape[:-2])


def _record(backend: Backend, a: Array, rtol: Tolerance) -> Outcome:
    operands, truncates = (a, tolerance_array(backend, a, rtol)), rtol is not None
    # A derivative would have to factor a matrix again, which is quick only for a small one.
    on, order = Algebra(backend), min(a.shape[-2:])
    is_large = order > SAME_BITS_UP_TO and (order > LARGEST_FUSED or on.may_choose_steps(a))
    if is_large and on.expects_a_derivative(a):
        outputs, codes = backend.run(PINV_WITH_FACTORS, *operands, options=(truncates, False))
        return outputs[:1], codes
    return backend.run(_RECORDED, *operands, options=(truncates,))


def _as_recorded(backend: Backend, a: Array, rtol: Array, truncates: bool) -> Outcome:
    return backend.run(PINV, a, rtol) if truncates else backend.run(PINV, a, options=(None,))


PINV = Composite(
    "pinv",
    MATRIX_AND_TOLERANCE,
    _pinv,
    promoted_operands=1,
    skips_repeats=True,
    for_half=for_half,
    outputs=(Output("nm"),),
    fused=kernel_for("pinv", MATRIX, Output("nm")),
)


def _factors(backend: Backend, a: Array, rtol: Array, default: bool) -> Outcome:
    xp, on = backend.xp, Toolkit(backend)
    if block_shape(tuple(a.shape)):  # One kernel may then do the rest.
        q, r = blocked_qr(on, a)
        (left, *others), codes = backend.run(_FACTORS, r, rtol, options=(default,))
        return (on.product(q, left), *others), codes
    factors, values = least_squares_factors(on, a, xp.real(rtol)[..., 0, 0], default)
    return _with_failures(backend, factors, values, on.codes)


def _with_failures(
    backend: Backend, factors: Factors, values: Array, codes: Array | None
) -> Outcome:
    left, right, row_basis, free, rank = factors
    codes = codes_for_batch(backend, codes, rank.shape)
    right, rank = nan_where_failed(backend, right, codes), rank_or_failure(backend, rank, codes)
    values = backend.xp.broadcast_to(values, (*rank.shape, values.shape[-1]))
    return (left, right, row_basis, free, rank, values), codes


def equilibrated_factors(backend: Backend, a: Array, rtol: Array, default: bool) -> Outcome:
    as_matrix = backend.xp.astype(rtol, a.dtype)[..., None, None]
    return backend.run(_FACTORS, a, as_matrix, options=(default,))


# The `Factors` and the singular values. A kernel takes each tolerance as a 1x1 matrix.
_OUTPUTS = *map(Output, ("mr", "nr", "nr")), Output("n", lambda _: "bool"), *MATRIX_RANK.outputs
_FACTORS = fused(
    "lstsq", Cores(("mn", "pq")), _factors, *_OUTPUTS, *SVDVALS.outputs, routine="lstsq_factors"
)


def _inverse_with_factors(
    backend: Backend, a: Array, rtol: Array, truncates: bool, equilibrates: bool
) -> Outcome:
    xp = backend.xp
    a, scale = in_range(backend, a)
    if equilibrates:
        outputs, codes = equilibrated_factors(backend, a, rtol, default=not truncates)
    else:
        (u, values, vh), codes = backend.run(REDUCED_SVD, a)
        factors = truncated(Toolkit(backend), u, values, vh, significant(values, rtol))
        outputs, codes = _with_failures(backend, factors, values, codes)
    left, right, *others, values = outputs
    inverse = exact_product(backend, right, adjoint(xp, left))
    if scale is not None:
        inverse, right = scaled(xp, inverse, scale), scaled(xp, right, scale)
        values = values / scale[..., 0]
    return (inverse, values, left, right, *others), codes


class _Complement(NamedTuple):
    """The projector P = I - A X. Its value comes from a constant basis of the range of A."""

    a: Array
    x: Array
    basis: Array
    nonzero: Array  # marks the rows and columns of P that are not exactly zero
    annihilates: Array | None  # marks the matrices for which P A = 0, unless all do

    def vanishes(self, on: Algebra) -> bool:
        """Say True only if it is known that P is zero, as at full rank, and has no derivative."""
        return not (on.is_watched(self.a) or on.is_watched(self.x) or on.may_hold(self.nonzero))

    def times(self, on: Algebra, y: Array) -> Array:
        if not (on.is_watched(self.a) or on.is_watched(self.x)):
            return self._constant_times(on, y)
        # A higher derivative needs that of P, which these terms of value zero supply.
        a, x, solved = on.detach(self.a), on.detach(self.x), on.product(self.x, y)
        moved = on.product(self.a, solved) - on.product(a, on.product(x, y))
        plain = self._constant_times(on, y) - moved
        # That squares the condition number. With P A = 0, the large terms cancel analytically.
        change = self.a - a
        inside = on.product(on.adjoint(x), on.product(on.adjoint(change), plain))
        stable = self._constant_times(on, y - on.product(change, solved)) - inside
        return stable if self.annihilates is None else on.xp.where(self.annihilates, stable, plain)

    def _constant_times(self, on: Algebra, y: Array) -> Array:
        y = on.xp.where(self.nonzero, y, 0)
        projected = y - on.product(self.basis, on.product(on.adjoint(self.basis), y))
        return on.xp.where(self.nonzero, projected, 0)


def complements(
    on: Algebra, a: Array, x: Array, factors: Factors, truncates: object
) -> Sequence[_Complement]:
    """Return I - A X and I - X A."""
    left, _, row_basis, free, rank = factors
    rank = rank[..., None, None]
    whole = rank == min(a.shape[-2:]) if truncates else None
    return (
        _Complement(a, x, left, rank < a.shape[-2], whole),
        _Complement(on.adjoint(a), on.adjoint(x), row_basis, free[..., None], whole),
    )


def _complements(on: Algebra, at: Point) -> Sequence[_Complement]:
    (a, rtol), (x, *others), truncates = at.operands.values(), at.results, at.options[0]
    if not others:
        _, *others = on.run(PINV_WITH_FACTORS, on.detach(a), rtol, options=(truncates, False))
    return complements(on, a, x, Factors(*others[1:]), truncates)


def _at_constant_rank(
    on: Algebra, x: Array, da: Array, of_range: _Complement, of_rows: _Complement
) -> Array:
    """Differentiate X along dA. Along gX^H, it gives gA^H."""
    if x.shape[-1] < x.shape[-2]:  # Only the smaller square is ever formed.
        return on.adjoint(_at_constant_rank(on, on.adjoint(x), on.adjoint(da), of_rows, of_range))
    moved = on.product(x, da)
    inner = -moved if of_rows.vanishes(on) else of_rows.times(on, on.adjoint(moved)) - moved
    if of_range.vanishes(on):
        return on.product(inner, x)
    outwards = on.adjoint(of_range.times(on, da))
    if 0 < x.shape[-2] < x.shape[-1] > LARGEST_FUSED:
        size = size_of(on.xp, x)  # X X^H itself might overflow.
        return on.product(inner, x) + on.product(
            on.product(x, on.adjoint(x) / size), outwards * size
        )
    return on.product(inner, x) + on.product(x, on.product(on.adjoint(x), outwards))


def for_values_cut_off(on: Algebra, a: Array, rtol: Array, change: Array) -> Array:
    """Return what nonzero values beyond the cut add to dX^H given dA, or to gA given gX^H."""
    xp, (u, s, vh) = on.xp, on.run(REDUCED_SVD, a)
    kept = significant(s, rtol)
    pairs = kept[..., None] & ~kept[..., None, :]
    large, small = xp.where(pairs, s[..., None], 1), xp.where(pairs, s[..., None, :], 0)
    even, odd = (small / gap / large for gap in (large - small, large + small))
    inner = on.product(on.adjoint(u), change, on.adjoint(vh)) / (2 * xp.maximum(large, large.mT))
    hermitian, skew = inner + on.adjoint(inner), inner - on.adjoint(inner)
    return on.product(u, hermitian * (even + even.mT) - skew * (odd + odd.mT), vh)


def _jvp(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
    dx = _at_constant_rank(on, at.results[0], da, *_complements(on, at))
    a, rtol = at.operands.values()
    return (dx + on.adjoint(for_values_cut_off(on, a, rtol, da)) if at.options[0] else dx,)


def _vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (a, rtol), (x, *factors), change = at.operands.values(), at.results, on.adjoint(gx)
    ga = on.adjoint(_at_constant_rank(on, x, change, *_complements(on, at)))
    if at.options[0]:
        ga = ga + for_values_cut_off(on, a, rtol, change)
    if on.has_branches and not factors and x.shape[-1] == x.shape[-2]:
        # A kernel then repeats the SVD only where it is needed.
        quick = on.adjoint(on.product(-on.product(x, change), x))
        ga = on.xp.where(~_is_inverse(on, a, x)[..., None, None], ga, quick)
    return (ga,)


def _is_inverse(on: Algebra, a: Array, x: Array) -> Array:
    """The trace of X A is the rank, to within n eps times the condition number."""
    xp, n, axes = on.xp, a.shape[-1], (-2, -1)
    first, second = (xp.sum(xp.real(y * xp.conj(y)), axis=axes) for y in (a, x))
    is_accurate = first * second < (16 * n * float(xp.finfo(first.dtype).eps)) ** -2
    return is_accurate & (xp.real(xp.sum(x * a.mT, axis=axes)) > n - 0.5)


def _jvp_with_values(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
    u, _, vh = on.run(REDUCED_SVD, at.operands[0])
    dvalues = on.xp.real(on.xp.sum(on.xp.conj(u) * on.product(da, on.adjoint(vh)), axis=-2))
    return *_jvp(on, at, da), on.xp.broadcast_to(dvalues, at.results[1].shape)


def _vjp_with_values(
    on: Algebra, at: Point, gx: Array | None, gvalues: Array | None
) -> Derivatives:
    if gvalues is None:
        return _vjp(on, at, gx)
    u, _, vh = on.run(REDUCED_SVD, at.operands[0])
    ga = on.product(u * gvalues[..., None, :], vh)
    return (ga if gx is None else ga + _vjp(on, at, gx)[0],)


# A recorded step has a fixed number of operands, so this one's tolerance is always an array.
_RECORDED = Composite(
    "pinv",
    MATRIX_AND_TOLERANCE,
    _as_recorded,
    promoted_operands=1,
    outputs=(Output("nm"),),
    derivative=Derivative(_jvp, _vjp, options={"truncates": bool}, saves_operands=(0, 1)),
)
# The pseudo-inverse, the singular values, and the `Factors` that serve its derivatives.
PINV_WITH_FACTORS = Composite(
    "pinv",
    MATRIX_AND_TOLERANCE,
    _inverse_with_factors,
    promoted_operands=1,
    outputs=(Output("nm"), *SVDVALS.outputs, *_OUTPUTS),
    derivative=Derivative(
        _jvp_with_values,
        _vjp_with_values,
        "pinv_with_factors",
        {"truncates": bool, "equilibrates": bool},
        saves_operands=(0, 1),
        residuals=len(_OUTPUTS),
    ),
)
