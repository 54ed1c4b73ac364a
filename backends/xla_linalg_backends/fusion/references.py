"""Follows the references from some objects, and makes each step a line of the guard.

An attribute is followed only once some code names it. That finds more than was read, never less.
"""

from __future__ import annotations

import contextlib
import copyreg
import enum
import inspect
import logging
import numbers
import pathlib
import re
import sys
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from operator import attrgetter, methodcaller
from types import (
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from .. import registry
from ..core.backend import Backend
from .arrays import Traced
from .graph import names
from .guard import Guard
from .libraries import is_library
from .scalars import Scalar

_MOST_LINES = 5000
_MOST_BYTES = 2**16  # of an array on the host whose values are compared in each call

_CHANGING = names("cupy.random datetime importlib numpy.random os random secrets time uuid")
_CACHE = type(cache(abs))
_C_CLASS = 3 << 7  # the flags of a class that Python cannot instantiate or cannot change
_REGISTERS = ("_parameters", "_buffers", "_modules")  # where a torch module keeps attributes
_VALUES = (
    *(numbers.Number, str, bytes, range, slice, frozenset, enum.Enum, type(None), type(...)),
    *(np.generic, np.dtype, pathlib.PurePath, re.Pattern, logging.Logger),
    contextlib.ContextDecorator,
)
_VALUE_CLASSES = names(
    "object torch.dtype torch.device torch.layout torch.memory_format torch.finfo numpy.finfo "
    "cupy.cuda.device.Device types.UnionType xla_linalg_backends.fusion.recording.Recording"
)


@dataclass(eq=False)
class Found:
    """An object, and what has been found in it."""

    value: Any
    variable: str  # the guard's name for it
    is_argument: bool = False  # It is passed, perhaps within tuples, lists and dicts.
    items: dict[Any, Found] = field(default_factory=dict)
    attributes: dict[str, Found] = field(default_factory=dict)


class References:
    def __init__(self, target: Backend | None, device: str) -> None:
        self.guard, self.target, self.device = Guard(), target, device
        self.arrays: list[Found] = []  # of the target, on its device
        self.floats: list[Found] = []
        self.members: list[Found] = []  # the modules and functions of libraries
        self.names: set[str] = set()
        self.has_outside_arrays = False  # Some are found other than as arguments.
        self.has_stand_ins = False
        self.obstacle = ""  # why no guard can be sure, if so
        self._found: dict[int, Found] = {}
        self._open: set[Found] = set()  # dicts whose items are all followed
        self._by_name: list[Callable[[Iterable[str]], None]] = []
        self._started: set[CodeType] = set()
        self._waiting: dict[CodeType, list[Found]] = {}
        self._known_globals: set[int] = set()
        self._follow(partial(self._look_for_draws, "rvs"))  # SciPy's distributions

    def close(self) -> None:
        """Let go of the user's objects, which its cycles would keep until the next collection."""
        for found in self._found.values():
            found.value = None

    def _add_names(self, given: set[str]) -> None:
        new = sorted(given - self.names)
        self.names.update(new)
        for follow in self._by_name[:]:
            follow(new)

    def _follow(self, follow: Callable[[Iterable[str]], None]) -> None:
        self._by_name.append(follow)
        follow(sorted(self.names))

    def _refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    def _root(self, value: object) -> Found:
        if id(value) not in self._found:
            self._found[id(value)] = Found(value, self.guard.constant(value))
        return self._found[id(value)]

    def _item(self, owner: Found, key: Any, is_argument: bool = False) -> None:
        if key not in owner.items:
            index = repr(key) if type(key) in (int, str) else self.guard.constant(key)
            expression = f"{owner.variable}[{index}]"
            owner.items[key] = self._visit(owner.value[key], expression, is_argument)
        else:
            self._revisit(owner.items[key], is_argument)

    def _attribute(self, owner: Found, name: str) -> None:
        if name not in owner.attributes:
            value = getattr(owner.value, name)
            owner.attributes[name] = self._visit(value, f"{owner.variable}.{name}")

    def _revisit(self, found: Found, is_argument: bool) -> None:
        if found.is_argument and not is_argument:
            self.has_outside_arrays = True
        if isinstance(found.value, dict):
            self._open_dict(found)

    def _visit(self, value: Any, expression: str, is_argument: bool = False) -> Found:
        guard, kind = self.guard, type(value)
        if len(guard.lines) > _MOST_LINES:
            self._refuse("it can reach too many objects to check in each call")
            return Found(value, expression)
        if found := self._found.get(id(value)):
            guard.require(f"{expression} is {found.variable}")
            self._revisit(found, is_argument)
            return found
        found = Found(value, guard.define(expression), is_argument)
        if kind in (float, np.float32, np.float64):
            guard.require(f"type({found.variable}) is {guard.constant(kind)}")
            guard.require_value(found.variable, value, about=found.variable)
            self.floats.append(found)
        elif kind in (Traced, Scalar):
            guard.require(f"{found.variable} is {guard.constant(value)}")
            self.has_stand_ins = True
        elif _is_value(value):
            guard.require_value(found.variable, value)
        elif kind is set:
            guard.require(f"{found.variable} == {guard.constant(set(value))}")
        else:
            self._found[id(value)] = found
            self._look_into(found)
        return found

    def _look_into(self, found: Found) -> None:
        guard, value, name = self.guard, found.value, found.variable
        if isinstance(value, type | ModuleType):
            guard.require(f"{name} is {guard.constant(value)}")
            (self._class if isinstance(value, type) else self._module)(found)
            return
        if name not in ("args", "kwargs"):
            guard.require(f"type({name}) is {guard.constant(type(value))}")
        if backend := registry.find(type(value)):
            self._array(found, backend)
        elif isinstance(value, FunctionType):
            self._function(found)
        elif parts := _PARTS.get(type(value)):
            for part in parts:
                with contextlib.suppress(ValueError):  # A cell may be empty.
                    self._attribute(found, part)
        elif isinstance(value, attrgetter | methodcaller):
            guard.require(f"{name} is {guard.constant(value)}")
            self._add_names({*re.findall(r"\w+", repr(value))})
        elif type(value) is _CACHE and not is_library(value.__module__):
            self._refuse(f"it calls {value.__name__}, whose cached result may change unseen")
        elif type(value) in (weakref.ref, *weakref.ProxyTypes):
            self._refuse("it follows a weak reference")
        elif isinstance(value, tuple | list | dict | property) or _is_written_in_python(
            type(value)
        ):
            self._instance(found)
        elif callable(value) and not _is_changing(getattr(value, "__module__", None)):
            if isinstance(getattr(value, "__self__", None), ModuleType | None):
                guard.require(f"{name} is {guard.constant(value)}")
                self.members.append(found)
            else:
                guard.require_value(f"{name}.__name__", value.__name__)
                self._attribute(found, "__self__")
        else:
            self._refuse(f"it reads a {registry.class_name(value)}, which may change unseen")

    def _array(self, found: Found, backend: Backend) -> None:
        guard, x, name = self.guard, found.value, found.variable
        device = backend.describe(x).device
        if self.target is None:
            self.target, self.device = backend, device
        is_input = backend is self.target and device == self.device
        about = name if is_input else ""
        guard.require(f"{name}.shape == {guard.constant(x.shape)}", about)
        for fact in ("dtype", *_FACTS.get(backend.name, ())):
            guard.require(f"{name}.{fact} == {guard.constant(attrgetter(fact)(x))}", about)
        if is_input:
            self.arrays.append(found)
            self.has_outside_arrays |= not found.is_argument
        elif device == "cpu" and x.nbytes <= _MOST_BYTES and not getattr(x, "requires_grad", False):
            values = backend.to_numpy(x).tobytes()
            read = guard.constant(backend.to_numpy)
            guard.require(f"{read}({name}).tobytes() == {guard.constant(values)}")
        else:
            self._refuse(
                f"it reads a {backend.name} array on {device}, beside {self.target.name}'s on "
                f"{self.device}"
            )

    def _function(self, found: Found) -> None:
        function, guard = found.value, self.guard
        guard.require(f"{found.variable}.__code__ is {guard.constant(function.__code__)}")
        # A decorator round a fused function gets a copy of its attributes.
        if hasattr(function, "_fusion") and function._fusion.function is function.__wrapped__:
            self._attribute(found, "__wrapped__")
            return
        if _is_changing(function.__module__):
            self._refuse(f"it calls {function.__module__}.{function.__name__}")
        if is_library(function.__globals__.get("__name__")):
            self.members.append(found)
        else:
            self._known_globals.add(id(function.__globals__))
            found.attributes["__globals__"] = self._root(function.__globals__)
            if function.__dict__:
                self._scope(found)
        if function.__code__ in self._started:
            self._enter(found)
        else:
            self._waiting.setdefault(function.__code__, []).append(found)

    def _enter(self, found: Found) -> None:
        function = found.value
        if is_library(function.__globals__.get("__name__")) and not function.__closure__:
            return
        for name in ("__closure__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._attribute(found, name)

    def _module(self, found: Found) -> None:
        name = found.value.__name__

        if _is_changing(name):
            self._refuse(f"it uses the module {name}, whose answers change")
        elif is_library(name):
            self.members.append(found)
            if name.rpartition(".")[2] in ("numpy", "cupy"):
                self._follow(partial(self._look_for_draws, "random"))
        else:
            self._known_globals.add(id(vars(found.value)))
            found.attributes["__dict__"] = self._root(vars(found.value))
            self._follow(partial(self._named_items, found.attributes["__dict__"]))

    def _look_for_draws(self, name: str, given: Iterable[str]) -> None:
        if name in given:
            self._refuse("it may draw random numbers")

    def _class(self, found: Found) -> None:
        if found.value is type:
            self.members.append(found)
        if found.value.__module__.startswith(("numpy.random", "cupy.random", "random", "datetime")):
            self._refuse(f"it uses {found.value.__name__}, whose answers change")
        bases = [base for base in found.value.__mro__ if not is_library(base.__module__)]
        for base in bases:
            copyreg._slotnames(base)  # type: ignore[attr-defined]  # Or a copy would add a name.
            self.guard.require(f"len({self.guard.constant(vars(base))}) == {len(vars(base))}")
            self._known_globals.add(id(getattr(sys.modules.get(base.__module__), "__dict__", None)))

        def follow(given: Iterable[str]) -> None:
            for name in given:
                static = next((vars(base)[name] for base in bases if name in vars(base)), follow)
                if static is not follow and not _is_bookkeeping(name, static):
                    self._attribute(found, name)

        # Python calls these without naming them.
        follow([x for base in bases for x in vars(base) if x in ("__call__", "__init__")])
        self._follow(follow)

    def _instance(self, found: Found) -> None:
        value, kind = found.value, type(found.value)
        if isinstance(value, dict):
            self._open_dict(found)
        elif isinstance(value, tuple | list):
            self.guard.require(f"len({found.variable}) == {len(value)}")
            for index in range(len(value)):
                self._item(found, index, found.is_argument)
        if not is_library(kind.__module__):
            found.attributes["__class__"] = self._visit(kind, self.guard.constant(kind))
        for name, member in inspect.getmembers_static(kind):
            is_slot = isinstance(member, MemberDescriptorType) and not isinstance(value, tuple)
            if is_slot and not name.startswith("__") and hasattr(value, name):
                self._attribute(found, name)
        if hasattr(kind, "__weakref__") or isinstance(value, SimpleNamespace):
            self._scope(found)

    def _scope(self, owner: Found) -> None:
        """Follow an object's own attributes by name."""
        if (attributes := getattr(owner.value, "__dict__", None)) is None:
            return
        scope = owner.attributes["__dict__"] = self._by_names(
            attributes, f"{owner.variable}.__dict__"
        )
        if hasattr(type(owner.value), "__getattr__"):
            for name in filter(attributes.__contains__, _REGISTERS):
                if not isinstance(attributes[name], dict):
                    return self._refuse("it uses a TorchScript module")
                scope.items[name] = self._by_names(attributes[name], f"{scope.variable}[{name!r}]")
        self._follow(partial(self._named_items, scope))
        kind = type(owner.value)
        if is_library(kind.__module__) and kind not in (SimpleNamespace, FunctionType):
            self._open_attributes(owner)  # Its methods may read any.
        self._follow(lambda given: self._open_attributes(owner) if "__dict__" in given else None)

    def _by_names(self, scope: dict[str, Any], expression: str) -> Found:
        if found := self._found.get(id(scope)):
            self.guard.require(f"{expression} is {found.variable}")
            return found
        found = self._found[id(scope)] = Found(scope, self.guard.define(expression))
        # A name that is absent may be looked for.
        self.guard.require(f"{found.variable}.keys() == {self.guard.constant({*scope})}")
        if not expression.endswith("__dict__"):
            self._follow(partial(self._named_items, found))
        return found

    def _named_items(self, scope: Found, given: Iterable[str]) -> None:
        for name in given:
            if name in scope.value:
                self._item(scope, name)

    def _open_attributes(self, owner: Found) -> None:
        if scope := owner.attributes.get("__dict__"):
            self._open_dict(scope)

    def _open_dict(self, found: Found) -> None:
        if found in self._open:
            return
        self._open.add(found)
        keys, name = [*found.value], found.variable
        self.guard.require(f"[*{name}] == {self.guard.constant(keys)}" if keys else f"not {name}")
        for position, key in enumerate(keys):
            if not _is_value(key):
                self._visit(key, f"[*{name}][{position}]")
            self._item(found, key, found.is_argument)


_FACTS = {"torch": ("device", "requires_grad"), "cupy": ("data.device_id",)}
_PARTS = {
    MethodType: ("__func__", "__self__"),
    CellType: ("cell_contents",),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
}


def _is_value(x: object) -> bool:
    """Say whether it cannot change, as far as a function of arrays can tell."""
    if type(x) is tuple:
        return not x
    name = registry.class_name(x)
    return isinstance(x, _VALUES) or name in _VALUE_CLASSES or name.startswith("typing.")


def _is_changing(module: object) -> bool:
    return module in _CHANGING or str(module).startswith(("cupy.random.", "numpy.random."))


def _is_written_in_python(kind: Any) -> bool:
    """Say whether all the state of its instances lies in their attributes."""
    new, known = kind.__new__, (object, SimpleNamespace)
    if any(base.__flags__ & _C_CLASS for base in kind.__mro__ if base not in known):
        return False
    return new in (object.__new__, SimpleNamespace.__new__) or isinstance(new, FunctionType)


def _is_bookkeeping(name: str, static: object) -> bool:
    """Say whether a class has it only to describe itself, or to reach into its instances."""
    if isinstance(static, FunctionType | property | staticmethod | classmethod):
        return False
    return name.startswith("__") or (
        is_library(type(static).__module__) and hasattr(static, "__get__")
    )
