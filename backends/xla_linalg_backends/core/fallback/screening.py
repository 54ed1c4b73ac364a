"""Keeps NaN and inf away from the library's routines, which may hang, crash or drop them."""

from collections.abc import Callable
from typing import Literal

from ..arrays import identity_like
from ..backend import Backend
from ..errors import not_finite
from ..types import Array, Outcome

Routine = Callable[[Array], Outcome]
Read = Literal["all", "lower", "upper", "below", "above"]  # the last two omit the diagonal

_TRIANGLES = {
    "lower": ("tril", 0),
    "upper": ("triu", 0),
    "below": ("tril", -1),
    "above": ("triu", 1),
}


def screened(backend: Backend, routine: Routine, x: Array, read: Read = "all") -> Outcome:
    """Run a routine with the identity in place of each matrix whose read part is not finite."""
    xp = backend.xp
    if backend.can_read(x) and backend.is_finite(x):
        return routine(x)
    finite = xp.isfinite(x)
    if read != "all":
        triangle, offset = _TRIANGLES[read]
        passed = ~xp.any(getattr(xp, triangle)(~finite, k=offset), axis=(-2, -1))
        kept = finite & passed[..., None, None]
    else:
        passed = xp.all(finite, axis=(-2, -1))
        kept = passed[..., None, None]
    outputs, codes = routine(xp.where(kept, x, identity_like(xp, x)))
    screen_codes = xp.astype(~passed, xp.int32) * not_finite(x.shape[-1])
    return outputs, screen_codes if codes is None else screen_codes + codes
