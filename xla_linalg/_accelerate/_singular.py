"""Spots a matrix that the library might refuse, or treat otherwise than we do.

Whether a singular matrix meets an exactly zero pivot is a matter of rounding, and the library
rounds differently. So one that is singular to working precision counts too. Each test reads one
value back, and finds a failed matrix as well, whose NaN compares as False.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from operator import index
from typing import Any

from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.ops.lu.pivot_ratio import PIVOT_RATIO, ratio_from_factors
from xla_linalg_backends.core.types import Array

# In epsilons. A singular matrix that gets past the pivots is within about one of being singular.
_MARGIN = 10

SHOW_IN_RESULT = {"inv", "inv_ex", "cholesky", "cholesky_ex", "lu_factor", "cond", "lstsq"}
_SHOW_IN_PIVOTS = {"solve", "solve_ex", "det", "slogdet"}


def needs_pivots(name: str, operands: Sequence[Any], options: Mapping[str, Any]) -> bool:
    if name == "matrix_power":
        return index(operands[-1]) < 0
    # The least row or column of a singular matrix's inverse need not be large.
    return name in _SHOW_IN_PIVOTS or (name == "cond" and options["p"] in (-1, -math.inf))


def has_lost_pivot(backend: Backend, a: Array, lu: Array | None = None) -> bool:
    """Judge by the pivots, since a solution is of ordinary size for any `b` in the range of a."""
    if lu is None:
        (ratios,), _ = backend.run(PIVOT_RATIO, a)
    else:
        ratios = ratio_from_factors(backend, a, lu)
    return not float(ratios.max()) * _nearness(backend, a.dtype) < 1


def is_singular(
    backend: Backend, name: str, a: Array, options: Mapping[str, Any], result: Any
) -> bool:
    """Judge by the result of a function in `SHOW_IN_RESULT`."""
    xp, a, nearness = backend.xp, backend.detach(a), _nearness(backend, a.dtype)
    y = backend.detach(result[0] if isinstance(result, tuple) else result)
    match name.removesuffix("_ex"):
        case "inv":
            regular = backend.frobenius(a) * backend.frobenius(y) <= 1 / nearness
        case "cholesky":
            pivots, before = (xp.real(xp.linalg.diagonal(x)) for x in (y, a))
            regular = pivots * pivots > nearness * a.shape[-1] * before
        case "lu_factor":
            return has_lost_pivot(backend, a, y)
        case "cond":  # Order -2 gives the reciprocal.
            regular = (y > nearness) & (y < 1 / nearness)
        case _:  # lstsq, for which each driver has its own idea of the rank
            values = backend.detach(result.singular_values)
            regular = result.rank == values.shape[-1]
            if options["rcond"] is not None:  # By default the rank allows for the columns' units.
                regular &= values[..., -1] > nearness * values[..., 0]
    return not xp.all(regular)


@cache
def _nearness(backend: Backend, dtype: object) -> float:
    return _MARGIN * float(backend.xp.finfo(dtype).eps)
