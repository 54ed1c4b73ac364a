"""LU and Cholesky through CuPy's bindings, since `cupy.linalg` discards LAPACK's `info`."""

import math
from collections.abc import Callable

import cupy
import numpy as np
from cupy.cuda import device
from cupy_backends.cuda.libs import cublas, cusolver

from ..core.types import Array

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_LOOPED_FROM = 256  # cuSOLVER takes one matrix from this size, four from twice it, and so on.


def getrf(x: Array) -> tuple[Array, Array]:
    """Return the factors of square matrices, and the row exchanges."""
    lu, n = x.mT.copy(), x.shape[-1]
    exchanges = cupy.empty(x.shape[:-1], cupy.int32)
    info = cupy.empty(x.shape[:-2], cupy.int32)
    if _few_and_large(x):
        handle = device.get_cusolver_handle()
        size = _routine(cusolver, "getrf_bufferSize", x)(handle, n, n, lu.data.ptr, n)
        work = cupy.empty(size, x.dtype)
        for matrix, pivots, code in zip(
            _starts(lu, 2), _starts(exchanges, 1), _starts(info, 0), strict=True
        ):
            _routine(cusolver, "getrf", x)(handle, n, n, matrix, n, work.data.ptr, pivots, code)
    else:
        matrices = _starts_on_device(lu)
        _routine(cublas, "getrfBatched", x)(
            device.get_cublas_handle(),
            *(n, matrices.data.ptr, n, exchanges.data.ptr, info.data.ptr, info.size),
        )
    return lu.mT, exchanges


def getrs(lu: Array, exchanges: Array, b: Array, adjoint: bool) -> Array:
    lu, exchanges, x, (n, k) = lu.mT.copy(), exchanges.copy(), b.mT.copy(), b.shape[-2:]
    matrices, columns = _starts_on_device(lu), _starts_on_device(x)
    operation = cublas.CUBLAS_OP_C if x.dtype.kind == "c" else cublas.CUBLAS_OP_T
    argument_check = np.empty((), np.int32)
    _routine(cublas, "getrsBatched", x)(
        device.get_cublas_handle(),
        *(operation if adjoint else cublas.CUBLAS_OP_N, n, k, matrices.data.ptr, n),
        *(exchanges.data.ptr, columns.data.ptr, n, argument_check.ctypes.data, matrices.size),
    )
    return x.mT


def potrf(x: Array) -> tuple[Array, Array]:
    """Return the lower factor and `info`."""
    factor, n = x.mT.copy(), x.shape[-1]
    info = cupy.empty(x.shape[:-2], cupy.int32)
    shared = (device.get_cusolver_handle(), cublas.CUBLAS_FILL_MODE_LOWER, n)
    if _few_and_large(x):
        size = _routine(cusolver, "potrf_bufferSize", x)(*shared, factor.data.ptr, n)
        work = cupy.empty(size, x.dtype)
        for matrix, code in zip(_starts(factor, 2), _starts(info, 0), strict=True):
            _routine(cusolver, "potrf", x)(*shared, matrix, n, work.data.ptr, size, code)
    else:
        matrices = _starts_on_device(factor)
        _routine(cusolver, "potrfBatched", x)(
            *shared, matrices.data.ptr, n, info.data.ptr, info.size
        )
    return cupy.tril(factor.mT), info


def _routine(library: object, name: str, x: Array) -> Callable[..., int]:
    routine: Callable[..., int] = getattr(library, _PREFIXES[x.dtype.char] + name)
    return routine


def _few_and_large(x: Array) -> bool:
    return bool(x.shape[-1] ** 2 > math.prod(x.shape[:-2]) * _LOOPED_FROM**2)


def _starts(x: Array, core_rank: int) -> range:
    """Return the address of each of a dense array's items of this rank."""
    step = math.prod(x.shape[x.ndim - core_rank :]) * x.itemsize
    return range(x.data.ptr, x.data.ptr + x.nbytes, step)


def _starts_on_device(x: Array) -> Array:
    starts = _starts(x, 2)
    return cupy.arange(len(starts), dtype=cupy.uint64) * starts.step + starts.start
