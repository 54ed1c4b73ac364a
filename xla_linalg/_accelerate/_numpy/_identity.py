"""Keeps NumPy's own functions recognisable, while their public names stand for replacements.

NumPy hands the real ufunc to an array's `__array_ufunc__`, also for `@`. Dask's, and many others,
then test `ufunc is numpy.matmul`.
"""

import copyreg
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np
from numpy._core.multiarray import matmul
from numpy.linalg._linalg import pinv

from .._imports import after_import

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


@contextmanager
def keeping_identities() -> Iterator[None]:
    kind, np.__class__ = type(np), _Numpy
    try:
        with (
            _pickled_as(matmul, "numpy:matmul"),
            _pickled_as(pinv, "numpy.linalg:pinv"),
            after_import("torch._dynamo", _show_to_dynamo),
        ):
            yield
    finally:
        np.__class__ = kind


def _show_to_dynamo(dynamo: ModuleType) -> None:
    """torch.compile lists NumPy's functions once, and might find only the replacements."""
    for original in (matmul, pinv):
        dynamo.trace_rules._numpy_function_ids.add(id(original))


@contextmanager
def _pickled_as(original: Any, name: str) -> Iterator[None]:
    """Pickle refuses a function if it finds another object under its name."""
    kind: Any = type(original)
    before = copyreg.dispatch_table.get(kind)

    def reduce(function: Any) -> Any:
        if function is original:
            return resolve_name, (name,)
        return (before or kind.__reduce__)(function)

    copyreg.pickle(kind, reduce)
    try:
        yield
    finally:
        del copyreg.dispatch_table[kind]
        if before:
            copyreg.pickle(kind, before)
