"""Finds the native loop of an elementwise function: NumPy's own, or one of native/lapack/loops.hpp.

NumPy has vectorised each for this processor, and the numeric ones need no interpreter.
"""

import ctypes
from functools import cache
from typing import NamedTuple

import numpy as np

from .. import extension
from .speculation import Unsupported

_CONVERTED = ("int32", "int64", "float32", "float64", "bool")  # The last is never the result.
_MOVES = ("copy", "where", "take", "transpose")
_MOVED_BYTES = (1, 4, 8, 16)


class Loop(NamedTuple):
    address: int
    data: int = 0


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's C API."""

    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
    )


@cache
def of_numpy(name: str, dtype: str, result: str) -> Loop:
    ufunc = getattr(np, "rint" if name == "round" else name, None)
    raises = name == "pow" and "int" in dtype  # for a negative exponent
    if isinstance(ufunc, np.ufunc) and not raises:
        types = f"{np.dtype(dtype).char * ufunc.nin}->{np.dtype(result).char}"
        if types in ufunc.types:
            fields, place = _Ufunc.from_address(id(ufunc)), ufunc.types.index(types)
            if fields.functions and fields.functions[place]:
                return Loop(fields.functions[place], fields.data[place] if fields.data else 0)
    raise Unsupported(f"NumPy has no loop for {name} of {dtype}")


@cache
def conversion(source: str, result: str) -> Loop:
    if source not in _CONVERTED or result not in _CONVERTED[:-1]:
        raise Unsupported(f"no loop converts {source} to {result}")
    return Loop(extension.lapack_loop("conversion", *map(_CONVERTED.index, (source, result))))


@cache
def move(name: str, item_bytes: int) -> Loop:
    if item_bytes not in _MOVED_BYTES:
        raise Unsupported(f"no loop moves entries of {item_bytes} bytes")
    return Loop(extension.lapack_loop("move", _MOVES.index(name), _MOVED_BYTES.index(item_bytes)))
