"""LU with partial pivoting, and the inverses, solutions and determinants that come from it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..arrays import identity_like, without_repeats
from ..backend import Backend
from ..dtypes import index_of, real_of
from ..fallback import direct
from ..operation import Decomposition, Output, Primitive, only_as_kernel
from ..plan.runners import nan_where_failed
from ..shapes import MATRIX, SQUARE, Cores
from ..types import Array, Outcome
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
    decomposition=_solve_for_identity,
)


def _factor_and_invert(backend: Backend, x: Array) -> Outcome:
    return backend.run(LU_INVERSE, *_factor_once(backend, x))


def _factor_and_invert_with_slogdet(backend: Backend, x: Array) -> Outcome:
    lu, exchanges = _factor_once(backend, x)
    (inverse,), codes = backend.run(LU_INVERSE, lu, exchanges)
    determinant, _ = backend.run(LU_SLOGDET, lu, exchanges)
    return (inverse, *(nan_where_failed(backend, y, codes) for y in determinant)), codes


def _factor_and_det(backend: Backend, x: Array) -> Outcome:
    return backend.run(LU_DET, *_factor_once(backend, x))


def _factor_and_slogdet(backend: Backend, x: Array) -> Outcome:
    return backend.run(LU_SLOGDET, *_factor_once(backend, x))


def _of_one_matrix(name: str, decomposition: Decomposition, *outputs: Output) -> Primitive:
    portable = partial(direct.by_driver, name)
    return Primitive(
        name,
        SQUARE,
        portable,
        bad_pivot=SINGULAR,
        routine=name,
        outputs=outputs,
        decomposition=decomposition,
    )


INV = _of_one_matrix("inv", _factor_and_invert, Output("nn"))
INV_SLOGDET = _of_one_matrix(
    "inv_slogdet",
    _factor_and_invert_with_slogdet,
    Output("nn"),
    *_SLOGDET_OUTPUTS,
)
DET = _of_one_matrix("det", _factor_and_det, *_DET_OUTPUTS)
SLOGDET = _of_one_matrix("slogdet", _factor_and_slogdet, *_SLOGDET_OUTPUTS)


SOLVE = Primitive(
    "solve",
    Cores(("nn", "nk"), optional="k"),
    direct.solve,
    bad_pivot=SINGULAR,
    routine="solve",
    outputs=(Output("nk"),),
    decomposition=_factor_and_solve,
)

INV_EX = replace(INV, name="inv_ex")
SOLVE_EX = replace(SOLVE, name="solve_ex")
