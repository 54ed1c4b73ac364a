"""Routines that no array library offers, but that the LAPACK in NumPy's wheels has."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from ..types import Array

_LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}
_BLOCK = 64  # of gees's workspace, for each row


@cache
def routine(name: str, letter: str = "d") -> Any:
    """It may be hidden. Only a name that says so is known to take integers of 64 bits."""
    return getattr(ctypes.CDLL(_umath_linalg.__file__), f"scipy_{letter}{name}_64_", None)


def _call(name: str, like: Array, *arguments: bytes | int | Array) -> None:
    """Fortran takes each argument by address, then `info`, and last the length of each letter."""
    info = ctypes.c_int64()
    addresses = (
        ctypes.byref(ctypes.c_int64(x)) if isinstance(x, int) else getattr(x, "ctypes", x)
        for x in arguments
    )
    lengths = (ctypes.c_size_t(1) for x in arguments if isinstance(x, bytes))
    routine(name, _LETTERS[like.dtype.char])(*addresses, ctypes.byref(info), *lengths)
    if info.value:
        raise np.linalg.LinAlgError


def gees(a: Array) -> tuple[Array, Array, Array]:
    """Return T, Z and the eigenvalues. A real T has a 2x2 block for each conjugate pair."""
    t, n, is_real = np.array(a, order="F"), len(a), a.dtype.kind == "f"
    z, values, work = np.empty_like(t), np.empty((2, n), t.dtype), np.empty(_BLOCK * n, t.dtype)
    # A real matrix's values come in two parts, and a complex one needs more workspace instead.
    second, third = ([values[1]], []) if is_real else ([], [values[1]])
    _call("gees", t, b"V", b"N", 0, n, t, n, 0, values, *second, z, n, work, len(work), *third, 0)
    return t, z, values[0] + 1j * values[1] if is_real else values[0]
