"""LU with partial pivoting, and the inverses, solutions and determinants that come from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..arrays import identity_like, without_repeats
from ..backend import Backend
from ..dtypes import index_of, real_of
from ..fallback import direct
from ..operation import Composed, Output, Part, Primitive, only_as_kernel
from ..plan.runners import nan_where_failed
from ..shapes import MATRIX, SQUARE, Cores
from ..types import Array, Options, Outcome, Shape
from .triangular import LU_SOLVE, SINGULAR

_DET_OUTPUTS = (Output("", when_empty="ones"),)
_SLOGDET_OUTPUTS = (*_DET_OUTPUTS, Output("", real_of))


LU_FACTOR = Primitive(
    "lu_factor",
    MATRIX,
    direct.lu_factor,
    routine="lu_factor",
    outputs=(Output("mn"), Output("r", index_of)),
)


LU_DET, LU_SLOGDET = (
    Primitive(
        name,
        Cores(("nn", "n")),
        portable,
        promoted_operands=1,
        unpromoted="pivots",
        routine=name,
        outputs=outputs,
    )
    for name, portable, outputs in (
        ("lu_det", direct.lu_det, _DET_OUTPUTS),
        ("lu_slogdet", direct.lu_slogdet, _SLOGDET_OUTPUTS),
    )
)


def _factor_once(backend: Backend, x: Array) -> Sequence[Array]:
    """Factor each distinct matrix. A failed one turns to NaN, which its users find again."""
    distinct = without_repeats(backend, x, core_rank=2)
    (lu, exchanges), _ = backend.run(LU_FACTOR, distinct)
    if distinct is x:
        return lu, exchanges
    return backend.xp.broadcast_to(lu, x.shape), backend.xp.broadcast_to(exchanges, x.shape[:-1])


def _factor_and_solve(backend: Backend, a: Array, b: Array) -> Outcome:
    lu, exchanges = _factor_once(backend, a)
    return backend.run(LU_SOLVE, lu, b, exchanges, options=(False,))


def _solve_for_identity(backend: Backend, lu: Array, exchanges: Array) -> Outcome:
    return backend.run(LU_SOLVE, lu, identity_like(backend.xp, lu), exchanges, options=(False,))


# Its kernel needs no identity in memory, and skips its zeros.
LU_INVERSE = Primitive(
    "lu_inverse",
    Cores(("nn", "n")),
    only_as_kernel,
    promoted_operands=1,
    unpromoted="pivots",
    routine="lu_inverse",
    outputs=(Output("nn"),),
    composed=Composed(
        _solve_for_identity, lambda shapes, _: [Part(LU_SOLVE, [shapes[0], *shapes], (False,))]
    ),
)


def _factor_and_invert(backend: Backend, x: Array) -> Outcome:
    return backend.run(LU_INVERSE, *_factor_once(backend, x))


def _factor_and_invert_with_slogdet(backend: Backend, x: Array) -> Outcome:
    lu, exchanges = _factor_once(backend, x)
    (inverse,), codes = backend.run(LU_INVERSE, lu, exchanges)
    determinant, _ = backend.run(LU_SLOGDET, lu, exchanges)
    return (inverse, *(nan_where_failed(backend, y, codes) for y in determinant)), codes


def _after_lu(portable: Callable[..., Outcome], *users: Primitive) -> Composed:
    def parts(shapes: Sequence[Shape], options: Options) -> list[Part]:
        a, b = shapes[0], shapes[-1]
        return [Part(LU_FACTOR, [a])] + [
            Part(user, [a, b, a[:-1]], (False,)) if user is LU_SOLVE else Part(user, [a, a[:-1]])
            for user in users
        ]

    return Composed(portable, parts)


def _factor_and_det(backend: Backend, x: Array) -> Outcome:
    return backend.run(LU_DET, *_factor_once(backend, x))


def _factor_and_slogdet(backend: Backend, x: Array) -> Outcome:
    return backend.run(LU_SLOGDET, *_factor_once(backend, x))


def _of_one_matrix(name: str, composed: Composed, *outputs: Output) -> Primitive:
    portable = partial(direct.by_driver, name)
    return Primitive(
        name, SQUARE, portable, bad_pivot=SINGULAR, routine=name, outputs=outputs, composed=composed
    )


INV = _of_one_matrix("inv", _after_lu(_factor_and_invert, LU_INVERSE), Output("nn"))
INV_SLOGDET = _of_one_matrix(
    "inv_slogdet",
    _after_lu(_factor_and_invert_with_slogdet, LU_INVERSE, LU_SLOGDET),
    Output("nn"),
    *_SLOGDET_OUTPUTS,
)
DET = _of_one_matrix("det", _after_lu(_factor_and_det, LU_DET), *_DET_OUTPUTS)
SLOGDET = _of_one_matrix("slogdet", _after_lu(_factor_and_slogdet, LU_SLOGDET), *_SLOGDET_OUTPUTS)


SOLVE = Primitive(
    "solve",
    Cores(("nn", "nk"), optional="k"),
    direct.solve,
    bad_pivot=SINGULAR,
    routine="solve",
    outputs=(Output("nk"),),
    composed=_after_lu(_factor_and_solve, LU_SOLVE),
)

INV_EX = replace(INV, name="inv_ex")
SOLVE_EX = replace(SOLVE, name="solve_ex")
