"""The CUDA driver through ctypes, for what must also work where cuda-bindings is not installed."""

import ctypes
import sys
from functools import cache

from .status import DriverError

NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(NAME)


def call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        message = f"xla_linalg: the CUDA driver reported error {status} in {function}."
        raise DriverError(message, status)


def version() -> tuple[int, int] | None:
    """Return the newest CUDA that the driver supports, or None if there is no driver."""
    number = ctypes.c_int()
    try:
        call("cuDriverGetVersion", ctypes.byref(number))
    except (OSError, RuntimeError):  # The latter from the toolkit's stub of the library.
        return None
    return number.value // 1000, number.value % 1000 // 10
