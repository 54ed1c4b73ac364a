"""LU factors and triangular solves by the OpenBLAS that NumPy's wheels carry but do not expose.

The routines take a stack of matrices, with one batch axis. Like NumPy's, they release the GIL.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.linalg import _umath_linalg

from ..core.types import Array

_LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}  # LAPACK's, by NumPy's
_Enum, _Index, _Pointer = ctypes.c_int, ctypes.c_int64, ctypes.c_void_p

# The enumerations of cblas.h.
_ROW_MAJOR, _COLUMN_MAJOR = 101, 102
_NO_TRANSPOSE, _TRANSPOSE = 111, 112
_UPPER, _LOWER = 121, 122
_NON_UNIT, _UNIT = 131, 132
_LEFT = 141

_ARGUMENTS: dict[str, list[type]] = {
    "LAPACKE_{}getrf_work": [_Enum, _Index, _Index, _Pointer, _Index, _Pointer],
    "LAPACKE_{}laswp_work": [_Enum, _Index, _Pointer, _Index, _Index, _Index, _Pointer, _Index],
    "cblas_{}trsv": [*[_Enum] * 4, _Index, _Pointer, _Index, _Pointer, _Index],
}


@cache
def is_available() -> bool:
    """Only the wheels' names say how wide an integer is, so no other build is called."""
    names = [name.format(x) for name in (*_ARGUMENTS, "cblas_{}trsm") for x in _LETTERS.values()]
    try:
        return all(hasattr(_library(), _symbol(name)) for name in names)
    except OSError:
        return False


def getrf(x: Array) -> tuple[Array, Array]:
    count, rows, columns = x.shape
    lu, pivots = x.mT.copy(), np.empty((count, min(rows, columns)), np.int64)
    routine = _routine("LAPACKE_{}getrf_work", x.dtype.char)
    for matrix, exchanges in zip(_addresses(lu), _addresses(pivots), strict=True):
        routine(_COLUMN_MAJOR, rows, columns, matrix, rows, exchanges)
    return lu.mT, pivots.astype(np.int32)


def origins(pivots: Array) -> Array:
    """Return the row of A that each row of P A is. The pivots must lie between 1 and n."""
    n, pivots = pivots.shape[-1], pivots.astype(np.int64, order="C")
    rows = np.empty(pivots.shape, np.float64)
    rows[:] = np.arange(n)
    routine = _routine("LAPACKE_{}laswp_work", rows.dtype.char)
    for column, exchanges in zip(_addresses(rows), _addresses(pivots), strict=True):
        routine(_COLUMN_MAJOR, 1, column, n, 1, n, exchanges, 1)
    return rows.astype(np.intp)


def trsm(a: Array, b: Array, upper: bool, unit: bool) -> Array:
    """Solve with a triangle of `a`, which is read in place if its rows or columns are dense."""
    x, (_, n, nrhs) = np.array(b, a.dtype, order="C"), b.shape
    transposed = a[0].flags.f_contiguous
    a = a.mT if transposed else a
    if not (a.flags.aligned and a[0].flags.c_contiguous):
        a = a.copy()
    form = (
        _LOWER if upper == transposed else _UPPER,
        _TRANSPOSE if transposed else _NO_TRANSPOSE,
        _UNIT if unit else _NON_UNIT,
    )
    pairs = zip(_addresses(a), _addresses(x), strict=True)
    if nrhs == 1:  # trsm would first pack the triangle.
        routine = _routine("cblas_{}trsv", a.dtype.char)
        for triangle, column in pairs:
            routine(_ROW_MAJOR, *form, n, triangle, n, column, 1)
    else:
        routine, one = _trsm(a.dtype.char)
        for triangle, columns in pairs:
            routine(_ROW_MAJOR, _LEFT, *form, n, nrhs, one, triangle, n, columns, nrhs)
    return x


def _addresses(x: Array) -> list[int]:
    first, stride = x.ctypes.data, x.strides[0]
    return [first + k * stride for k in range(len(x))]


@cache
def _routine(name: str, dtype: str) -> Callable[..., None]:
    return _declared(name, dtype, _ARGUMENTS[name])


@cache
def _trsm(dtype: str) -> tuple[Callable[..., None], object]:
    """Return it with a factor of one, which it takes by value if real and by address if complex."""
    real = ctypes.c_float if dtype in "fF" else ctypes.c_double
    one = real(1) if dtype in "fd" else (real * 2)(1, 0)
    arguments = [*[_Enum] * 5, _Index, _Index, type(one), _Pointer, _Index, _Pointer, _Index]
    return _declared("cblas_{}trsm", dtype, arguments), one


def _declared(name: str, dtype: str, arguments: list[type]) -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *arguments)((_symbol(name.format(_LETTERS[dtype])), _library()))


def _symbol(name: str) -> str:
    return f"scipy_{name}64_"


@cache
def _library() -> ctypes.CDLL:
    # It is loaded already, and a look-up in it also searches the libraries that it links to.
    return ctypes.CDLL(_umath_linalg.__file__)
