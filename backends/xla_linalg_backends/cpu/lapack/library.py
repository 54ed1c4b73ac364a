"""Finds the routines of a LAPACK that NumPy or torch has loaded."""

import ctypes
from functools import cache
from typing import NamedTuple

from numpy.linalg import _umath_linalg

from ...core.dtypes import complex_of, real_of

_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
# `Library` of native/lapack/job.hpp. Only the first of these are always there.
ROUTINES = ("gemm", "trsm", "getrf", "potrf", "geqrf", "orgqr", "ormqr", "syevd", "gesdd", "geev")
ALL_ROUTINES = (
    *ROUTINES,
    *(
        "trsv",
        "sytrd",
        "sterf",
        "stein",
        "geqp3",
        "sytrf",
        "sytrs",
        "gees",
        "complex_gemm",
        "potri",
    ),
)
_COMPLEX_PREFIXES = {"or": "un", "sy": "he"}


class Lapack(NamedTuple):
    module: str  # The path of an extension module. A look-up searches all that it links to.
    # How a routine is named. Only a name that says so is known to take integers of 64 bits.
    symbol: str
    widens: bool  # The library factors single precision in double.
    has_openmp: bool


# the OpenBLAS of NumPy's wheels
NUMPYS = Lapack(_umath_linalg.__file__, "scipy_{}_64_", widens=True, has_openmp=False)


def symbols(lapack: Lapack, dtype: str) -> list[str]:
    renamed = _COMPLEX_PREFIXES if dtype.startswith("complex") else {}
    dtypes = {"sterf": real_of(dtype), "complex_gemm": complex_of(dtype)}
    letters = (_LETTERS[dtypes.get(name, dtype)] for name in ALL_ROUTINES)
    plain = (name.removeprefix("complex_") for name in ALL_ROUTINES)
    stems = (renamed.get(name[:2], name[:2]) + name[2:] for name in plain)
    names = map("".join, zip(letters, stems, strict=True))
    return [*map(lapack.symbol.format, names)]


@cache
def addresses(lapack: Lapack, dtype: str) -> tuple[int, ...] | None:
    """Return those of `ALL_ROUTINES`, or None if this build of the library lacks one of `ROUTINES`.

    torch links only the parts of MKL that it uses, so NumPy lends the others. For `trsv`, MKL's own
    `trsm` is the quicker.
    """
    own, lent = ([_address(x.module, name) for name in symbols(x, dtype)] for x in (lapack, NUMPYS))
    if not all(own[: len(ROUTINES)]):
        return None
    lent[ALL_ROUTINES.index("trsv")] = 0
    return tuple(x or y for x, y in zip(own, lent, strict=True))


def has(lapack: Lapack, dtype: str, *routines: str) -> bool:
    found = addresses(lapack, dtype)
    return found is not None and all(found[ALL_ROUTINES.index(name)] for name in routines)


@cache
def pool(lapack: Lapack) -> tuple[int, ...]:
    """Return the addresses for `Pool` of native/lapack/job.hpp, or none."""
    names = ("GOMP_parallel", "MKL_Set_Num_Threads_Local") if lapack.has_openmp else ()
    found = tuple(_address(lapack.module, name) for name in names)
    return found if all(found) else ()


def _address(module: str, symbol: str) -> int:
    return ctypes.cast(getattr(_loaded(module), symbol, 0), ctypes.c_void_p).value or 0


_loaded = cache(ctypes.CDLL)
