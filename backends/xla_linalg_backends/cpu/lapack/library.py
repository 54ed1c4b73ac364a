"""Finds the routines of a LAPACK that NumPy or torch has loaded."""

import ctypes
from functools import cache
from typing import NamedTuple

_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
# `Library` of native/lapack/job.hpp. Only the last two may be missing.
ROUTINES = ("gemm", "trsm", "getrf", "potrf", "geqrf", "orgqr", "ormqr", "syevd", "gesdd", "geev")
ALL_ROUTINES = (*ROUTINES, "trsv", "syevr")
_COMPLEX_NAMES = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "syevr": "heevr"}


class Lapack(NamedTuple):
    module: str  # The path of an extension module. A look-up searches all that it links to.
    # How a routine is named. Only a name that says so is known to take integers of 64 bits.
    symbol: str
    widens: bool  # The library factors single precision in double.
    has_openmp: bool


def symbols(lapack: Lapack, dtype: str) -> list[str]:
    renamed = _COMPLEX_NAMES if dtype.startswith("complex") else {}
    names = (_LETTERS[dtype] + renamed.get(name, name) for name in ALL_ROUTINES)
    return [*map(lapack.symbol.format, names)]


@cache
def addresses(lapack: Lapack, dtype: str) -> tuple[int, ...] | None:
    """Return those of `ALL_ROUTINES`, or None if this build of the library lacks some."""
    found = tuple(_address(lapack.module, name) for name in symbols(lapack, dtype))
    return found if all(found[: len(ROUTINES)]) else None


@cache
def pool(lapack: Lapack) -> tuple[int, ...]:
    """Return the addresses for `Pool` of native/lapack/job.hpp, or none."""
    names = ("GOMP_parallel", "MKL_Set_Num_Threads_Local") if lapack.has_openmp else ()
    found = tuple(_address(lapack.module, name) for name in names)
    return found if all(found) else ()


def _address(module: str, symbol: str) -> int:
    return ctypes.cast(getattr(_loaded(module), symbol, 0), ctypes.c_void_p).value or 0


_loaded = cache(ctypes.CDLL)
