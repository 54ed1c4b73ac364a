"""What all of this adapter's backends know about JAX's arrays."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import numpy as np

from ..core import reentrancy
from ..core.backend import Backend
from ..core.fallback.sums import LONGEST_RUNNING_SUM
from ..core.types import Array, Axes, Layout
from .namespace import Namespace
from .routines import JaxFactors, JaxRoutines


def is_traced(*arrays: Array) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in arrays)


@contextmanager
def default_promotion() -> Iterator[None]:
    """The user may have made JAX stricter than our code is written for."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


class JaxArrays(Backend):
    name = "jax"
    is_lazy = True
    differentiates_triangles = True
    has_loops = True
    device = "jax"

    def __init__(self, keeps_64_bits: bool = False) -> None:
        self.xp = Namespace(keeps_64_bits)
        super().__init__()
        self.factors, self.routines = JaxFactors(self), JaxRoutines(self)

    def signature(self, arrays: Sequence[Array]) -> Hashable:
        return jax.enable_x64.value, *[(x.shape, x.dtype) for x in arrays]

    def describe(self, x: Array) -> Layout:
        return Layout(tuple(x.shape), self.strides(x), self.dtype_name(x.dtype), self.device)

    def dtype(self, name: str) -> Any:
        return self.xp.dtype(name)

    def dtype_name(self, dtype: Any) -> str:
        """The dtype of random keys is none of NumPy's."""
        is_extended = jax.dtypes.issubdtype(dtype, jax.dtypes.extended)
        return str(dtype if is_extended else np.dtype(dtype).name)

    def default_float(self) -> str:
        return "float64" if jax.enable_x64.value else "float32"

    def adds_in_pairs(self, x: Array, axes: Axes) -> bool:
        return True

    def longest_vecdot(self, a: Array, b: Array) -> float:
        """XLA makes a matrix product of one that is broadcast, and keeps a running sum."""
        return math.inf if a.shape == b.shape else LONGEST_RUNNING_SUM

    def detach(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x)

    def scope(self, device: str) -> AbstractContextManager[object]:
        return reentrancy.guarding(default_promotion())

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def repeated(self, step: Any, arrays: Sequence[Array], goes_on: Any) -> Sequence[Array]:
        _, *last = jax.lax.while_loop(
            lambda state: goes_on(*state),
            lambda state: [state[0] + 1, *step(*state)],
            [np.int32(0), *arrays],
        )
        return tuple(last)
