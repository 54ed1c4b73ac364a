"""The two halves of funmh, which calls the user's function between them."""

import math
from collections.abc import Callable
from typing import Any

from ...arrays import identity_like
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...dtypes import real_of
from ...operation import Composite, Output
from ...shapes import SQUARE, Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from ..spectral.eigh import EIGH
from .named import recomposed

_NOT_FINITE = "has an eigenvalue at which f is NaN or inf."


def _product(backend: Backend, vectors: Array, values: Array) -> Outcome:
    xp = backend.xp
    values = backend.convert(values, real_of(backend.dtype_name(vectors.dtype)))
    finite = xp.isfinite(values)

    def codes() -> Array:
        corner = slice(min(1, vectors.shape[-1]))  # It is NaN if eigh has failed.
        factored = xp.all(xp.isfinite(vectors[..., corner, corner]), axis=(-2, -1))
        return xp.astype(factored & ~xp.all(finite, axis=-1), xp.int32)

    return (recomposed(backend, vectors, xp.where(finite, values, math.nan)),), codes


def table_of_slopes(
    xp: Any, w: Array, values: Array, middles: Array, ends: Array, peak: Array
) -> Array:
    """Return (f(w[j]) - f(w[i])) / (w[j] - w[i]) or its limit.

    Where the quotient cancels, the mean of f' between the two, by Simpson's rule, is better.
    `middles` is f' halfway between each pair, `ends` is f'(w), and `peak` is the greatest |w|.
    """
    eps = xp.finfo(w.dtype).eps
    bend = _sums(ends * 0.5) - middles
    simpson = middles + bend / 3
    gaps, rises = _differences(w), _differences(values)
    # The rule may step over a kink, so it must agree with the quotient as far as that has digits.
    agrees = xp.abs(simpson * gaps - rises) <= _sums((xp.abs(values) + xp.abs(w * ends)) * eps)
    # f may have lost more than that, by cancellation of its own.
    close = xp.abs(gaps) < peak[..., None, None] * math.sqrt(eps)
    straight = close & (xp.abs(bend) < xp.abs(simpson) * math.sqrt(eps))
    by_rule = (gaps == 0) | agrees | straight
    return xp.where(by_rule, simpson, rises / xp.where(by_rule, 1, gaps))


def _sums(x: Array) -> Array:
    return x[..., None, :] + x[..., None]


def _differences(x: Array) -> Array:
    return x[..., None, :] - x[..., None]


def _off_diagonal(on: Algebra, at: Point) -> Array:
    slopes = at.operands[3]
    return on.xp.where(identity_like(on.xp, slopes) != 0, 0, slopes) if at.options[0] else slopes


def _jvp(on: Algebra, at: Point, dv: Array, dx: Array, dvalues: Array, *_: Array) -> Derivatives:
    """The tangent of V, which a repeated value may lack, has no part in it."""
    v = at.operands[0]
    inner = on.to_basis(v, on.hermitian_part(dx)) * _off_diagonal(on, at)
    return (on.from_basis(v, on.plus_diagonal(inner, dvalues)),)


def _vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    v, slopes = at.operands.values()
    inner = on.to_basis(v, on.hermitian_part(g))
    if at.options[0] and not on.expects_a_derivative(v, g):  # This spares the way back through f.
        return None, on.from_basis(v, inner * slopes)
    gx = on.from_basis(v, inner * _off_diagonal(on, at)) if at.wanted[1] else None
    return None, gx, on.xp.real(on.diagonal(inner))


def _vjp_with_parameters(on: Algebra, at: Point, g: Array) -> Derivatives:
    v, slopes = at.operands.values()
    if on.expects_a_derivative(v, g):
        return _vjp(on, at, g)
    inner = on.to_basis(v, on.hermitian_part(g))
    return None, on.from_basis(v, inner * slopes), None, None, on.xp.real(on.diagonal(inner))


FUNMH_FACTORS = Composite("funmh", SQUARE, lambda backend, x: backend.run(EIGH, x))
FUNMH_PRODUCT = Composite(
    "funmh", Cores(("nn", "n")), _product, bad_pivot=_NOT_FINITE, promoted_operands=1
)
# Both, without f, for `explain` to trace. Since f comes between them, no one kernel runs both.
FUNMH_STEPS = Composite(
    "funmh",
    SQUARE,
    lambda backend, x: backend.run(FUNMH_PRODUCT, *backend.run(EIGH, x)[0][::-1]),
    generated="never",
)


def _with_slopes(name: str, vjp: Callable[..., Derivatives], *more_cores: str) -> Composite:
    return Composite(
        "funmh",
        Cores(("nn", "nn", "n", "nn", *more_cores)),
        lambda backend, vectors, x, values, *_: _product(backend, vectors, values),
        bad_pivot=_NOT_FINITE,
        outputs=(Output("nn"),),
        derivative=Derivative(
            _jvp,
            vjp,
            name,
            {"has_diagonal": bool},
            saves_operands=(0, 3),
            saves_results=0,
            hermitian=(1,),
        ),
    )


# It also takes the matrix and the divided differences of f, which only its derivatives read. Their
# diagonal is zero, or with `has_diagonal` f'(w). Then the values must depend on nothing but w.
FUNMH_PRODUCT_WITH_SLOPES = _with_slopes("funmh_product", _vjp)
# With that diagonal, for an f that has parameters. Last come the values again, of a constant w.
# A first gradient reaches the parameters through those, and so need not go back through eigh.
FUNMH_PRODUCT_WITH_PARAMETERS = _with_slopes("funmh_learned", _vjp_with_parameters, "n")
