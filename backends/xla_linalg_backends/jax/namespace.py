"""The Array API that our portable code gets: `jax.numpy`, but for what that would get wrong."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.types import Array

_PLACING = ("arange", "asarray", "eye", "full", "ones", "zeros")


def _unplaced(function: Callable[..., Array]) -> Callable[..., Array]:
    """An operand's `device` may be a sharding, which suits no array of another shape."""
    return lambda *args, device=None, **kwargs: function(*args, **kwargs)


class Namespace:
    """Unless it `keeps_64_bits`, its dtypes follow JAX's switch for them."""

    __name__ = "jax.numpy"

    def __init__(self, keeps_64_bits: bool) -> None:
        self._keeps_64_bits = keeps_64_bits
        vars(self).update({name: _unplaced(getattr(jnp, name)) for name in _PLACING})

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)

    def dtype(self, dtype: Any) -> Any:
        return jnp.dtype(dtype) if self._keeps_64_bits else jax.dtypes.canonicalize_dtype(dtype)

    @property
    def int64(self) -> Any:
        return self.dtype(np.int64)

    def result_type(self, *kinds: Any) -> Any:
        dtypes = (
            x.dtype if hasattr(x, "ndim") and not isinstance(x, np.dtype) else x for x in kinds
        )
        return self.dtype(reduce(jnp.promote_types, dtypes))

    @staticmethod
    def view_as_complex(parts: Array) -> Array:
        return lax.complex(parts[..., 0], parts[..., 1])

    @staticmethod
    def exp2(x: Array) -> Array:
        """Unlike JAX's, it is exact for whole numbers."""
        limits, bits = jnp.finfo(x.dtype), jnp.dtype(f"int{8 * x.dtype.itemsize}")
        bias = limits.maxexp - 1
        whole = jnp.clip(jnp.floor(x), 1 - bias, bias)
        power = lax.bitcast_convert_type((whole.astype(bits) + bias) << limits.nmant, x.dtype)
        return power * jnp.exp2(x - whole)
