"""The adapter for any other library that follows the Array API standard."""

from collections.abc import Sequence
from functools import cache

from array_api_compat import array_namespace, is_lazy_array

from ..core.arrays import device_of
from ..core.types import Array
from .backend import ArrayApiBackend

_backend = cache(ArrayApiBackend)


def backend_for(arrays: Sequence[Array]) -> ArrayApiBackend:
    """The default dtypes can change with the device."""
    xp, is_lazy = array_namespace(*arrays), any(map(is_lazy_array, arrays))
    defaults = xp.__array_namespace_info__().default_dtypes(device=device_of(arrays[0]))
    return _backend(xp, is_lazy, defaults["real floating"], defaults["indexing"])
