"""array-api-compat's namespace for CuPy, with a correction."""

from types import ModuleType

import array_api_compat.cupy
import cupy

from ..core.types import Array

_WIDEST = 2048  # Beyond this exponent every dtype overflows or underflows.


def _exp2(x: Array) -> Array:
    """CuPy's own takes CUDA's `pow`, which is not exact for whole numbers."""
    whole = cupy.floor(x.clip(-_WIDEST, _WIDEST))
    return cupy.ldexp(cupy.exp2(x - whole), whole.astype("int32"))


XP = ModuleType(array_api_compat.cupy.__name__)
vars(XP).update(vars(array_api_compat.cupy), exp2=_exp2)
