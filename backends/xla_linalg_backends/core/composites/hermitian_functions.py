"""Functions of a Hermitian matrix: V f(W) V^H, from its eigenvalues W and eigenvectors V.

The options are the kind of `scalar_function`, its power, and the floor of the eigenvalues.
"""

from collections.abc import Sequence

from ..arrays import adjoint
from ..backend import Backend
from ..matmul import EXACT_MATMUL, exact_product
from ..operation import Composite, Part
from ..scalar_functions import raised, scalar_function
from ..shapes import SQUARE
from ..spectral import EIGH
from ..types import Array, Options, Outcome, Shape


def _with_factors(backend: Backend, x: Array, kind: str, p: float, floor: float | None) -> Outcome:
    xp, function = backend.xp, scalar_function(kind, p)
    (values, vectors), codes = backend.run(EIGH, x)
    admitted = function.admitted(xp, raised(xp, values, floor))
    # One NaN among these spreads to the whole matrix.
    weighted = vectors * (function.value(xp, admitted) * 0.5)[..., None, :]
    half = exact_product(backend, weighted, adjoint(xp, vectors))

    def all_codes() -> Array:
        outside = xp.astype(xp.any(xp.isnan(admitted), axis=-1), xp.int32)
        own = outside * function.failure_code(x.shape[-1])
        return own if codes is None else xp.where(codes != 0, codes, own)

    return (half + adjoint(xp, half), vectors, values), all_codes


def _alone(backend: Backend, x: Array, kind: str, p: float, floor: float | None) -> Outcome:
    outputs, codes = _with_factors(backend, x, kind, p, floor)
    return outputs[:1], codes


def _parts(shapes: Sequence[Shape], options: Options) -> list[Part]:
    return [Part(EIGH, shapes), Part(EXACT_MATMUL, [*shapes, *shapes])]


HERMITIAN_FUNCTIONS = SQRTMH, LOGMH, EXPMH, POWMH = tuple(
    Composite(name, SQUARE, _alone, parts=_parts) for name in ("sqrtmh", "logmh", "expmh", "powmh")
)
# It also returns the eigenvectors and eigenvalues, which the derivatives use again.
WITH_FACTORS = Composite("hermitian_function", SQUARE, _with_factors)
