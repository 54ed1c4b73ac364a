"""Puts our functions in the place of a library's, and takes them out again."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import PYFUNCTYPE, py_object, pythonapi
from functools import partial
from pkgutil import resolve_name
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from xla_linalg_backends.registry import torch_is_compiling

_DISPATCHER = type(np.sum)
_OURS = ("xla_linalg", "xla_linalg_backends")
_IS_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_method = PYFUNCTYPE(py_object, py_object)(("PyInstanceMethod_New", pythonapi))
_type_modified = PYFUNCTYPE(None, py_object)(("PyType_Modified", pythonapi))


class Replacement:
    """Calls our function, and passes for the original wherever that is inspected.

    Libraries keep tables by function, such as those behind `__torch_function__`, and they may be
    filled before we come or after.
    """

    # NumPy's functions take no weak reference, and Numba looks up by one those that do.
    __slots__ = ("__dict__",)
    __wrapped__: Any
    _place: tuple[Any, str]
    _is_method: bool
    call: Callable[..., Any]
    func: Any = None  # torch.compile reads this in place of `call`, so it must be in Python.

    def stand_in(self, owner: Any, name: str, call: Callable[..., Any], in_python: Any) -> None:
        original = original_at(owner, name)
        self.call, self.func = call, in_python or call
        self.__wrapped__, self.__doc__, self._place = original, original.__doc__, (owner, name)
        # cloudpickle sends a Python function by value, unless it finds it in this module.
        is_python = type(original) is FunctionType and isinstance(owner, ModuleType)
        self.__module__ = owner.__name__ if is_python else getattr(original, "__module__", "")
        self._is_method = hasattr(type(original), "__get__")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self.func if torch_is_compiling() else self.call)(*args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, protocol: object) -> Any:
        owner, name = self._place
        if isinstance(owner, ModuleType):
            return resolve_name, (f"{owner.__name__}:{name}",)
        return getattr, (owner, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and self._is_method
        return MethodType(self, instance) if binds else self


class _Compiled(Replacement, partial[Any]):
    """It adds no call of Python."""

    __call__ = partial.__call__


class Replacements:
    """Those of one library."""

    def __init__(self) -> None:
        self.are_in_place = False
        self._places: list[tuple[Any, str, Any, Any]] = []
        self._by_original: dict[int, Any] = {}
        self._skipped = {*_OURS}
        self._searched: set[str] = set()
        self._imported: list[tuple[dict[str, Any], str, Any]] = []

    def add(
        self,
        owner: Any,
        name: str,
        call: Callable[..., Any],
        in_python: Any = None,
        is_private: bool = False,
    ) -> Any:
        original = original_at(owner, name)
        if id(original) not in self._by_original:
            made = Replacement() if type(original) is _DISPATCHER else _Compiled(call)
            made.stand_in(owner, name, call, in_python)
            self._by_original[id(original)] = made
        if isinstance(owner, ModuleType):
            self._skipped.add(owner.__name__.partition(".")[0])
        replacement = self._by_original[id(original)]
        # Nothing inspects an operator or a private name, and a builtin is quicker to call.
        is_bare = is_private or name.startswith("__")
        self._places.append(
            (owner, name, replacement, replacement.call if is_bare else replacement)
        )
        return replacement

    @contextmanager
    def in_place(self, also_imported: bool) -> Iterator[None]:
        if also_imported:
            self._find_imported_names()
        # Where a program has put a function of its own, that one stays.
        places = [x for x in self._places if original_at(*x[:2]) is x[2].__wrapped__]
        before = [(owner, name, vars(owner).get(name)) for owner, name, *_ in places]
        for owner, name, _, function in places:
            # `_method` binds without a call of Python.
            _set(owner, name, _method(function) if isinstance(owner, type) else function)
        for names, name, replacement in self._imported:
            if name in names and names[name] is replacement.__wrapped__:
                names[name] = replacement
        self.are_in_place = True
        try:
            yield
        finally:
            self.are_in_place = False
            for names, name, replacement in self._imported:
                if name in names and names[name] is replacement:
                    names[name] = replacement.__wrapped__
            for owner, name, value in before:
                if value is None:  # It was inherited.
                    delattr(owner, name)
                else:
                    _set(owner, name, value)

    def _find_imported_names(self) -> None:
        """Find what `from library import function` has bound. A script can bind more later."""
        modules = sys.modules.copy()
        fresh = modules.keys() - self._searched
        self._searched |= fresh - {"__main__"}
        known = {(id(names), name, id(x.__wrapped__)) for names, name, x in self._imported}
        for title in fresh:
            module = modules[title]
            if type(module) is not ModuleType or title.partition(".")[0] in self._skipped:
                continue
            names = vars(module)
            for name, value in names.copy().items():
                if id(value) in self._by_original and (id(names), name, id(value)) not in known:
                    self._imported.append((names, name, self._by_original[id(value)]))


def _set(owner: Any, name: str, value: object) -> None:
    if isinstance(owner, type) and owner.__flags__ & _IS_IMMUTABLE:
        # A compiled class refuses `setattr`, but keeps its methods in a dictionary like any other.
        gc.get_referents(vars(owner))[0][name] = value
        _type_modified(owner)
    else:
        setattr(owner, name, value)


def original_at(owner: Any, name: str) -> Any:
    """A module that copies another's names may have copied a replacement."""
    function = getattr(owner, name)
    return function.__wrapped__ if issubclass(type(function), Replacement) else function
