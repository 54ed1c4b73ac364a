"""The factors of P A = L U, and the solve with them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...arrays import device_of, without_repeats
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...dtypes import index_of
from ...fallback import direct
from ...operation import Composite, Decomposition, Operation, Output, Primitive
from ...plan.recording import Recorder
from ...plan.runners import nan_where_failed
from ...shapes import MATRIX, SQUARE, Cores
from ...types import Array, Outcome
from ..algebra import Algebra, first_columns, first_rows
from ..declaring import fused
from ..triangular import SINGULAR, declare_substitution

# Up to this size one kernel factors and solves any batch, sooner than it could store the factors.
LARGEST_FUSED = 32


def _origins(on: Algebra, pivots: Array, m: int, inverse: bool = False) -> Array:
    """Return the row of A that each row of P A is, by composing the exchanges in pairs.

    In the reverse order they give the `inverse` of that permutation.
    """
    xp = on.xp
    rows = xp.arange(m, device=device_of(pivots))
    own, other = rows[: pivots.shape[-1], None], pivots[..., None] - 1
    if inverse:
        own, other = pivots.shape[-1] - 1 - own, xp.flip(other, axis=-2)
    maps = xp.where(rows == own, other, xp.where(rows == other, own, rows))
    while (count := maps.shape[-2]) > 1:
        pairs = xp.take_along_axis(maps[..., : count - 1 : 2, :], maps[..., 1::2, :], axis=-1)
        maps = xp.concat([pairs, maps[..., count - count % 2 :, :]], axis=-2)
    return maps[..., 0, :, None]


def _blocks(x: Array) -> tuple[Array, Array, Array]:
    """Return the leading square, and what is right of it and below it. One of those is empty."""
    r = min(x.shape[-2:])
    top = first_rows(x, r)
    return first_columns(top, r), top[..., r:], first_columns(x, r)[..., r:, :]


def _joined(on: Algebra, square: Array, right: Array, below: Array) -> Array:
    if right.shape[-1]:
        return on.xp.concat([square, right], axis=-1)
    return on.xp.concat([square, below], axis=-2)


def _factor_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    lu, pivots = at.results
    if 0 in lu.shape[-2:]:
        return (da + 0,)
    origins = _origins(on, pivots, lu.shape[-2])
    return (_tangent(on, lu, on.xp.take_along_axis(da, origins, axis=-2)),)


def _tangent(on: Algebra, lu: Array, da: Array) -> Array:
    """Given P dA. L^-1 P dA U^-1 is the sum of two triangles, L^-1 dL and dU U^-1."""
    square, u12, l21 = _blocks(lu)
    da11, da12, da21 = _blocks(da)
    inner = on.divide_right(on.divide(square, da11, upper=False, unit=True), square, upper=True)
    of_l, of_u = on.triangle(inner, upper=False, strict=True), on.triangle(inner, upper=True)
    d11 = on.product(on.unit_lower(square), of_l) + on.product(of_u, on.xp.triu(square))
    if lu.shape == square.shape:
        return d11
    d12 = on.divide(square, da12, upper=False, unit=True) - on.product(of_l, u12)
    d21 = on.divide_right(da21, square, upper=True) - on.product(l21, of_u)
    return _joined(on, d11, d12, d21)


def _factor_vjp(on: Algebra, at: Point, glu: Array, gpivots: None) -> Derivatives:
    lu, pivots = at.results
    if 0 in lu.shape[-2:]:
        return (glu,)
    ga = _gradient(on, lu, glu)
    places = _origins(on, pivots, lu.shape[-2], inverse=True)
    return (on.xp.take_along_axis(ga, places, axis=-2),)


def _gradient(on: Algebra, lu: Array, glu: Array) -> Array:
    """Return that of P A."""
    xp, (square, u12, l21), (g11, g12, g21) = on.xp, _blocks(lu), _blocks(glu)
    of_l = on.product(on.adjoint(on.unit_lower(square)), xp.tril(g11, k=-1))
    of_u = on.product(xp.triu(g11), on.adjoint(xp.triu(square)))
    if lu.shape != square.shape:
        of_l = of_l - on.product(g12, on.adjoint(u12))
        of_u = of_u - on.product(on.adjoint(l21), g21)
    inner = on.divide_right(xp.tril(of_l, k=-1) + xp.triu(of_u), square, upper=True, adjoint=True)
    ga = on.divide(square, inner, upper=False, unit=True, adjoint=True)
    if lu.shape != square.shape:
        ga12 = on.divide(square, g12, upper=False, unit=True, adjoint=True)
        ga = _joined(on, ga, ga12, on.divide_right(g21, square, upper=True, adjoint=True))
    return ga


LU_FACTOR = Primitive(
    "lu_factor",
    MATRIX,
    direct.lu_factor,
    outputs=(Output("mn"), Output("r", index_of)),
    derivative=Derivative(_factor_jvp, _factor_vjp),
)


def _unpacked(backend: Backend, x: Array) -> Outcome:
    xp, (m, n), on = backend.xp, x.shape[-2:], Algebra(backend)
    if backend.records and min(m, n):
        (lower, upper, permutation), codes = backend.run(_RECORDED_LU, x)
        return (permutation, lower, upper), codes
    (lu, pivots), codes = backend.run(LU_FACTOR, x)
    rows = xp.arange(m, device=device_of(x))
    origins = (
        _origins(on, pivots, m).mT if min(m, n) else xp.broadcast_to(rows, (*x.shape[:-2], 1, m))
    )
    permutation = xp.astype(rows[:, None] == origins, x.dtype)
    factors = (
        permutation,
        on.unit_lower(first_columns(lu, min(m, n))),
        xp.triu(first_rows(lu, min(m, n))),
    )
    return [nan_where_failed(backend, y, codes) for y in factors], codes


LU = fused("lu", MATRIX, _unpacked, Output("mm"), Output("mr"), Output("rn"))


def _with_permutation_last(backend: Backend, x: Array) -> Outcome:
    (permutation, *triangles), codes = backend.run(LU, x)
    return (*triangles, permutation), codes


def _packed(on: Algebra, lower: Array, upper: Array) -> Array:
    r = lower.shape[-1]
    square = on.xp.tril(first_rows(lower, r), k=-1) + on.xp.triu(first_columns(upper, r))
    if lower.shape == upper.shape:
        return square
    return _joined(on, square, upper[..., r:], lower[..., r:, :])


def _unpacked_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    lower, upper, permutation = at.results
    r, dlu = (
        lower.shape[-1],
        _tangent(on, _packed(on, lower, upper), on.product(permutation.mT, da)),
    )
    return on.xp.tril(first_columns(dlu, r), k=-1), on.xp.triu(first_rows(dlu, r))


def _unpacked_vjp(
    on: Algebra, at: Point, glower: Array | None, gupper: Array | None
) -> Derivatives:
    *triangles, permutation = at.results
    pairs = zip((glower, gupper), triangles, strict=True)
    glu = _packed(on, *(on.xp.zeros_like(y) if g is None else g for g, y in pairs))
    return (on.product(permutation, _gradient(on, _packed(on, *triangles), glu)),)


_RECORDED_LU = Composite(
    "lu",
    MATRIX,
    _with_permutation_last,
    outputs=(*LU.outputs[1:], LU.outputs[0]),
    generated="never",  # The call that it makes has its own routes.
    derivative=Derivative(_unpacked_jvp, _unpacked_vjp, residuals=1),
)


def _solve_jvp(on: Algebra, at: Point, dlu: Array, db: Array, dpivots: Array) -> Derivatives:
    """Like the vjp, it is arranged so that only LU_SOLVE has to apply P."""
    (lu, b, pivots), (x,) = at.operands.values(), at.results
    u, du = on.triangle(lu, upper=True), on.triangle(dlu, upper=True)
    dl = on.triangle(dlu, upper=False, strict=True)
    if at.options[0]:
        y, z = _halfway_through_adjoint(on, lu, b)
        through_l = on.product(on.adjoint(u), on.product(on.adjoint(dl), z))
        change = on.product(on.adjoint(du), y) + through_l
        return on.run(LU_SOLVE, lu, db - change, pivots, options=at.options)
    through_l = on.divide(lu, on.product(dl, on.product(u, x)), upper=False, unit=True)
    (direct,) = on.run(LU_SOLVE, lu, db, pivots, options=at.options)
    return (direct - on.divide(lu, on.product(du, x) + through_l, upper=True),)


def _solve_vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (lu, b, pivots), (x,), (conjugated,) = at.operands.values(), at.results, at.options
    (gb,) = on.run(LU_SOLVE, lu, gx, pivots, options=(not conjugated,))
    if not at.wanted[0]:
        return None, gb
    # One of the two systems has A^H, and this right-hand side. The other has A, and this solution.
    rhs, solution = (b, gb) if conjugated else (gx, x)
    y, z = _halfway_through_adjoint(on, lu, rhs)
    gu = on.summed_product(y, on.adjoint(solution), lu.shape)
    gl = on.summed_product(z, on.adjoint(on.product(on.xp.triu(lu), solution)), lu.shape)
    return -(on.triangle(gu, upper=True) + on.triangle(gl, upper=False, strict=True)), gb


def _halfway_through_adjoint(on: Algebra, lu: Array, b: Array) -> tuple[Array, Array]:
    """Return U^-H B and L^-H U^-H B."""
    y = on.divide(lu, b, upper=True, adjoint=True)
    return y, on.divide(lu, y, upper=False, unit=True, adjoint=True)


LU_SOLVE = declare_substitution(
    "lu_solve",
    direct.lu_solve,
    Derivative(_solve_jvp, _solve_vjp, options={"adjoint": bool}, saves_operands=(0, 1, 2)),
    lu="nn",
    b="nk",
    pivots="n",
)


def declare_on_factors(
    name: str, portable: Callable[..., Outcome], *outputs: Output, **fields: Any
) -> Primitive:
    """Declare a function of `lu` and `pivots` alone."""
    return Primitive(
        name,
        Cores(("nn", "n")),
        portable,
        promoted_operands=1,
        unpromoted="pivots",
        outputs=outputs,
        **fields,
    )


def declare_on_matrix(
    name: str, decomposition: Callable[..., Outcome], derivative: Derivative, *outputs: Output
) -> Primitive:
    """Declare a function that factors a square matrix, and goes on from the factors."""
    return Primitive(
        name,
        SQUARE,
        partial(direct.by_driver, name),
        bad_pivot=SINGULAR,
        outputs=outputs,
        decomposition=decomposition,
        derivative=derivative,
    )


def factor_once(backend: Backend, x: Array) -> Sequence[Array]:
    """Factor each distinct matrix. A failed one turns to NaN, which the next step reports."""
    distinct = without_repeats(backend, x, core_rank=2)
    (lu, exchanges), _ = backend.run(LU_FACTOR, distinct)
    if distinct is x:
        return lu, exchanges
    return backend.xp.broadcast_to(lu, x.shape), backend.xp.broadcast_to(exchanges, x.shape[:-1])


def keeping_factors(with_factors: Operation, *options: bool) -> Callable[..., Outcome | None]:
    """Return a `Derivative.record` that spares the derivatives of a large matrix a second LU.

    `with_factors` takes the operands and then the factors, which only serve the computation.
    """

    def record(
        recorder: Recorder, operation: Operation, a: Array, *others: Array
    ) -> Outcome | None:
        worthwhile = (
            a.shape[-1] > LARGEST_FUSED
            and recorder.expects_a_derivative((a, *others))
            and 0 not in recorder.strides(a)  # The factors would be stored for each repeat.
        )
        if not worthwhile:
            return None
        factors = Algebra(recorder.plain).run(LU_FACTOR, recorder.detach(a))
        return recorder.apply(with_factors, (a, *others, *factors), options)

    return record


def declare_determinant(
    name: str, of_factors: Primitive, rule: Derivative
) -> tuple[Primitive, Composite]:
    """Declare det or slogdet twice: for a matrix alone, and for one that comes with its LU."""
    with_factors = Composite(
        name,
        Cores(("nn", "nn", "n")),
        lambda backend, a, *factors: backend.run(of_factors, *factors),
        unpromoted="pivots",
        outputs=of_factors.outputs,
        derivative=replace(rule, name=f"{name}_with_factors", saves_operands=(0, 1, 2)),
    )
    rule = replace(rule, saves_operands=(0,), record=keeping_factors(with_factors))
    return declare_on_matrix(name, after_lu(of_factors), rule, *of_factors.outputs), with_factors


def after_lu(of_factors: Primitive) -> Decomposition:
    return lambda backend, x: backend.run(of_factors, *factor_once(backend, x))
