"""Functions of a Hermitian matrix: V f(W) V^H, from its eigenvalues W and eigenvectors V.

The options are the kind of `scalar_function`, its power, the floor of the eigenvalues, and the eps
of an input in half precision.
"""

import math
from typing import Any

from ..arrays import adjoint
from ..backend import Backend
from ..dtypes import real_of
from ..operation import Composite
from ..shapes import SQUARE, Cores
from ..types import Array, Outcome
from .matmul import exact_product
from .scalar_functions import raised, scalar_function
from .spectral import EIGH


def _recomposed(backend: Backend, vectors: Array, values: Array) -> Array:
    """The result is exactly Hermitian. One NaN among the values spreads to all of it."""
    half = exact_product(
        backend, vectors * (values * 0.5)[..., None, :], adjoint(backend.xp, vectors)
    )
    return half + adjoint(backend.xp, half)


def _with_factors(
    backend: Backend, x: Array, kind: str, p: float, floor: float | None, input_eps: float
) -> Outcome:
    xp, function = backend.xp, scalar_function(kind, p, input_eps)
    (values, vectors), codes = backend.run(EIGH, x)
    admitted = function.admitted(xp, raised(xp, values, floor))
    result = _recomposed(backend, vectors, function.value(xp, admitted))

    def all_codes() -> Array:
        outside = xp.astype(xp.any(xp.isnan(admitted), axis=-1), xp.int32)
        own = outside * function.failure_code(x.shape[-1])
        return own if codes is None else xp.where(codes != 0, codes, own)

    return (result, vectors, values), all_codes


def _alone(backend: Backend, x: Array, *options: Any) -> Outcome:
    outputs, codes = _with_factors(backend, x, *options)
    return outputs[:1], codes


HERMITIAN_FUNCTIONS = SQRTMH, LOGMH, EXPMH, POWMH = tuple(
    Composite(name, SQUARE, _alone) for name in ("sqrtmh", "logmh", "expmh", "powmh")
)
# It also returns the eigenvectors and eigenvalues, which the derivatives use again.
WITH_FACTORS = Composite("hermitian_function", SQUARE, _with_factors)


def _product(backend: Backend, vectors: Array, values: Array) -> Outcome:
    xp = backend.xp
    values = backend.convert(values, real_of(backend.dtype_name(vectors.dtype)))
    finite = xp.isfinite(values)

    def codes() -> Array:
        one = slice(min(1, vectors.shape[-1]))
        sound = xp.all(
            xp.isfinite(vectors[..., one, one]), axis=(-2, -1)
        )  # or else eigh has failed
        return xp.astype(sound & ~xp.all(finite, axis=-1), xp.int32)

    return (_recomposed(backend, vectors, xp.where(finite, values, math.nan)),), codes


# funmh calls the user's function between these two.
_NOT_FINITE = "has an eigenvalue at which f is NaN or inf."
FUNMH_FACTORS = Composite("funmh", SQUARE, lambda backend, x: backend.run(EIGH, x))
FUNMH_PRODUCT = Composite(
    "funmh",
    Cores(("nn", "n")),
    _product,
    bad_pivot=_NOT_FINITE,
    promoted_operands=1,
)
# It also takes the matrix and the divided differences of f, which only its derivatives read.
FUNMH_PRODUCT_WITH_SLOPES = Composite(
    "funmh",
    Cores(("nn", "nn", "n", "nn")),
    lambda backend, vectors, x, values, slopes: _product(backend, vectors, values),
    bad_pivot=_NOT_FINITE,
)
