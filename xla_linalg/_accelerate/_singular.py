"""Spots a matrix that the library might refuse, or treat otherwise than we do.

Whether a singular matrix meets an exactly zero pivot is a matter of rounding, and the library
rounds differently. So one that is singular to working precision counts too. Each test reads one
value back, and finds a failed matrix as well, whose NaN compares as False.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import index
from typing import Any

from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.ops.lu.pivot_ratio import PIVOT_RATIO, ratio_from_factors
from xla_linalg_backends.core.types import Array

from ._factored import FROM_FACTORS

# In epsilons. A singular matrix that gets past the pivots is within about one of being singular.
_MARGIN = 10


def needs_pivots(name: str, operands: Sequence[Any], options: Mapping[str, Any]) -> bool:
    if name == "matrix_power":
        return index(operands[-1]) < 0
    # The least row or column of a singular matrix's inverse need not be large.
    return name in FROM_FACTORS or (name == "cond" and options["p"] in (-1, -math.inf))


def has_lost_pivot(backend: Backend, a: Array, lu: Array | None = None) -> bool:
    """Judge by the pivots, since a solution is of ordinary size for any `b` in the range of a."""
    if lu is None:
        (ratios,), _ = backend.run(PIVOT_RATIO, a)
    else:
        ratios = ratio_from_factors(backend, a, lu)
    return not float(ratios.max()) * _nearness(backend, a.dtype) < 1


def _inverse(backend: Backend, a: Array, result: Any, options: Mapping[str, Any]) -> bool:
    condition = backend.frobenius(a) * backend.frobenius(_first(backend, result))
    return bool(backend.xp.all(condition <= 1 / _nearness(backend, a.dtype)))


def _cholesky(backend: Backend, a: Array, result: Any, options: Mapping[str, Any]) -> bool:
    xp = backend.xp
    pivots, before = (xp.real(xp.linalg.diagonal(x)) for x in (_first(backend, result), a))
    return bool(xp.all(pivots * pivots > _nearness(backend, a.dtype) * a.shape[-1] * before))


def _lu_factor(backend: Backend, a: Array, result: Any, options: Mapping[str, Any]) -> bool:
    return not has_lost_pivot(backend, a, _first(backend, result))


def _cond(backend: Backend, a: Array, result: Any, options: Mapping[str, Any]) -> bool:
    y, nearness = backend.detach(result), _nearness(backend, a.dtype)
    return bool(backend.xp.all((y > nearness) & (y < 1 / nearness)))  # Order -2 is the reciprocal.


def _lstsq(backend: Backend, a: Array, result: Any, options: Mapping[str, Any]) -> bool:
    """Below full rank, each of LAPACK's drivers has its own idea of the rank."""
    values = backend.detach(result.singular_values)
    regular = result.rank == values.shape[-1]
    if options["rcond"] is not None:  # By default the rank allows for the columns' units.
        regular &= values[..., -1] > _nearness(backend, a.dtype) * values[..., 0]
    return bool(backend.xp.all(regular))


# By function: says from the matrices and the result that none of them is singular.
TESTS_OF_RESULT: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("inv", "inv_ex"), _inverse),
    **dict.fromkeys(("cholesky", "cholesky_ex"), _cholesky),
    "lu_factor": _lu_factor,
    "cond": _cond,
    "lstsq": _lstsq,
}


def _first(backend: Backend, result: Any) -> Array:
    return backend.detach(result[0] if isinstance(result, tuple) else result)


@cache
def _nearness(backend: Backend, dtype: object) -> float:
    return _MARGIN * float(backend.xp.finfo(dtype).eps)
