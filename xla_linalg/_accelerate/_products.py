"""`matmul` and `einsum`, which NumPy and CuPy spell alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xla_linalg_backends.core.types import Array

from .. import linalg
from ._serving import Ours, require


def matmul(ours: Ours, x1: Array, x2: Array) -> Array:
    return ours(linalg.matmul, *promoted((x1, x2)))


def einsum(ours: Ours, subscripts: Any, operands: Sequence[Array]) -> Array:
    require(isinstance(subscripts, str), "subscripts in lists")
    require(len(operands) > 1, "one operand")  # Its result may be a view, which callers write to.
    return ours(linalg.einsum, subscripts, *promoted(operands))


def promoted(arrays: Sequence[Array]) -> Sequence[Array]:
    """Give floating arrays their common dtype. Each routine has its own rule for integers."""
    dtypes = {x.dtype for x in arrays}
    if len(dtypes) == 1 and arrays[0].dtype.isnative:
        return arrays
    require(all(dtype.kind in "fc" for dtype in dtypes), "mixed dtypes")
    common = np.result_type(*dtypes).type
    return [x.astype(common, copy=False) for x in arrays]
