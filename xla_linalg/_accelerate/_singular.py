"""Spots, from our result, a matrix that the library might refuse.

Whether a singular matrix meets an exactly zero pivot is a matter of rounding, and the library
rounds differently. So one that is singular to working precision counts too.
"""

from collections.abc import Sequence
from typing import Any

from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.types import Array

# In epsilons. A singular matrix that gets past the pivots is within about one of being singular.
_MARGIN = 10


def is_singular(backend: Backend, name: str, operands: Sequence[Array], result: Any) -> bool:
    xp, a = backend.xp, backend.detach(operands[0])
    y = backend.detach(result[0] if isinstance(result, tuple) else result)
    nearness = _MARGIN * xp.finfo(a.dtype).eps
    match name.removesuffix("_ex"):
        case "inv":
            regular = nearness * backend.frobenius(a) * backend.frobenius(y) <= 1
        case "solve":
            b = backend.detach(operands[1])
            y, b = (y[..., None], b[..., None]) if b.ndim == 1 else (y, b)
            regular = nearness * backend.frobenius(a) * backend.frobenius(y) <= backend.frobenius(b)
        case "cholesky":
            pivots, before = (xp.real(xp.linalg.diagonal(x)) for x in (y, a))
            regular = pivots * pivots > nearness * a.shape[-1] * before
        case "lu_factor":
            regular = xp.abs(xp.linalg.diagonal(y)) > nearness * backend.frobenius(a)[..., None]
        case "det" | "slogdet":
            regular = y != 0
        case "cond":
            regular = xp.isfinite(y)
        case _:
            return False
    return not xp.all(regular)  # The NaN of a failed matrix compares as False.
