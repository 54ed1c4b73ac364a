"""A library that is known only through the standard."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from array_api_compat import device

from ..core.arrays import is_complex
from ..core.dtypes import SUPPORTED
from ..core.types import Array


class Library:
    """One call's view of a namespace. Nothing here reads a value, so all of it can be traced."""

    def __init__(self, xp: Any, function: str) -> None:
        self.xp, self._function = xp, function

    def linalg(self, name: str) -> Callable[..., Any]:
        """Return a function of its `linalg`, which the standard leaves optional."""
        found: Callable[..., Any] | None = getattr(getattr(self.xp, "linalg", None), name, None)
        if found is None:
            raise self.unavailable(f"it has no linalg.{name}")
        return found

    def unavailable(self, cause: str) -> NotImplementedError:
        return NotImplementedError(
            f"{self._function}: is not available for arrays of {self.xp.__name__}, since {cause}. "
            "Convert them to NumPy, torch or CuPy."
        )

    def dtype_name(self, dtype: Any) -> str:
        names = (name for name in SUPPORTED if hasattr(self.xp, name))
        return next((name for name in names if getattr(self.xp, name) == dtype), str(dtype))

    def default_float(self, x: Array) -> str:
        defaults = self.xp.__array_namespace_info__().default_dtypes(device=device(x))
        return self.dtype_name(defaults["real floating"])

    def converted(self, x: Array, dtype: str) -> Array:
        return (
            x if self.dtype_name(x.dtype) == dtype else self.xp.astype(x, getattr(self.xp, dtype))
        )

    def identity_like(self, x: Array) -> Array:
        return self.xp.eye(*x.shape[-2:], dtype=x.dtype, device=device(x))

    def screened(
        self, routine: Callable[[Array], Sequence[Array]], x: Array, batch_rank: int
    ) -> list[Array]:
        """Keep matrices with NaN or inf from a routine, which may hang or lose them."""
        xp = self.xp
        passed = xp.all(xp.isfinite(x), axis=(-2, -1))
        outputs = routine(xp.where(passed[..., None, None], x, self.identity_like(x)))
        return [
            xp.where(passed[(..., *[None] * (y.ndim - batch_rank))], y, self._failed(y))
            for y in outputs
        ]

    def _failed(self, y: Array) -> complex:
        if is_complex(self.xp, y):
            return complex(math.nan, math.nan)
        return -1 if self.xp.isdtype(y.dtype, "integral") else math.nan
