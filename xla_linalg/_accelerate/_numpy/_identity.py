"""Keeps `ufunc is numpy.matmul` true, while that name stands for a replacement.

NumPy hands the real ufunc to an array's `__array_ufunc__`, also for `@`. Dask's, and many others,
recognise it by identity. So does pickle.
"""

import copyreg
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy._core.multiarray import matmul

from .._sharing import Shared

_NAMES = vars(np)


class _Numpy(ModuleType):
    @property
    def matmul(self) -> Any:
        if sys._getframe(1).f_code.co_name == "__array_ufunc__":
            return matmul
        return _NAMES["matmul"]

    @matmul.setter
    def matmul(self, function: Any) -> None:
        _NAMES["matmul"] = function

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle knows how to send only a module of the plain class."""
        return import_module, (self.__name__,)


@Shared
@contextmanager
def keeping_identity_of_matmul() -> Iterator[None]:
    reduce_ufunc, kind = copyreg.dispatch_table[np.ufunc], type(np)

    def reduce(ufunc: np.ufunc) -> Any:
        return (getattr, (np, "matmul")) if ufunc is matmul else reduce_ufunc(ufunc)

    np.__class__ = _Numpy
    copyreg.pickle(np.ufunc, reduce)
    try:
        yield
    finally:
        copyreg.pickle(np.ufunc, reduce_ufunc)
        np.__class__ = kind
