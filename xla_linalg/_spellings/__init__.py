"""Lets code that is spelled in torch, NumPy or CuPy run on the stand-ins of `fuse`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

from xla_linalg_backends.fusion import graph
from xla_linalg_backends.fusion.arrays import Traced, UnknownAttribute, leaves, unknown
from xla_linalg_backends.fusion.recording import Recording
from xla_linalg_backends.fusion.scalars import Scalar

from .._namespace import OURS
from . import _numpy, _torch

_FACTORIES = graph.names("empty eye full identity ones zeros")
_CONVERTERS = graph.names("array as_tensor asanyarray asarray ascontiguousarray tensor")
_TYPES = graph.names("Tensor ndarray")


class Spellings:
    def namespace(self, on: Recording) -> Any:
        """What the standard lacks is left to the library, which may hand it back to us."""
        xp = _module(on.target.xp.__name__, partial(_member, on, on.target.xp, ""))
        vars(xp).update({name: x for name, x in vars(on.xp).items() if name[0] != "_"}, **OURS)
        for name, function in vars(xp).items():
            if isinstance(function, partial) and name[0] != "_":
                vars(xp)[name] = partial(_standard_or_own, on, name, function)
        return xp

    def module(self, on: Recording, module: Any) -> Any:
        if isinstance(module, type):
            return _array_class(module) if module.__module__ == on.name else None
        if module.__name__ == on.target.xp.__name__:
            return on.namespace
        package, _, part = module.__name__.partition(".")
        if package == on.name and part in ("", "linalg"):
            return _module(module.__name__, partial(_member, on, module, part and f"{part}."))
        return None

    def attribute(self, on: Recording, x: Traced, name: str) -> Any:
        spelling = _spelling(on)
        if name in spelling.PROPERTIES:
            return spelling.PROPERTIES[name](on, x)
        if function := spelling.METHODS.get(name):
            return lambda *args, **kwargs: _call(on, f".{name}", function, (x, *args), kwargs)
        raise unknown(f"an array's .{name}", UnknownAttribute)

    def call(
        self, on: Recording, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        is_torch = (
            "torch"
            in f"{getattr(function, '__module__', '')} {getattr(function, '__objclass__', '')}"
        )
        spelling = _torch if is_torch else _numpy
        name, found = spelling.find(function)
        return _call(on, name, found, args, kwargs)


def _spelling(on: Recording) -> Any:
    return _torch if on.name == "torch" else _numpy


def _call(on: Recording, name: str, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    if function is None:
        raise unknown(name)
    kwargs = _spelling(on).keywords(kwargs)
    out = kwargs.pop("out", None)
    if not _takes(function, (on, *args), kwargs):
        raise unknown(f"{name} with these arguments")
    result = function(on, *args, **kwargs)
    if out is None:
        return result
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    return on.update(on.array(out), result)


def _takes(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _standard_or_own(on: Recording, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A real namespace also takes its library's arguments, as in `xp.sum(x, -1)`."""
    if _takes(function, args, kwargs):
        return function(*args, **kwargs)
    return _call(on, f"xp.{name}", _spelling(on).FUNCTIONS.get(name), args, kwargs)


def _module(name: str, member: Callable[[str], Any]) -> Any:
    module = ModuleType(name)
    vars(module)["__getattr__"] = member
    return module


def _member(on: Recording, module: Any, prefix: str, name: str) -> Any:
    """Stand for a library's member, where it would not hand a stand-in back to us by itself."""
    member = getattr(module, name)
    if name == "linalg":
        return on.spelling.module(on, member) or member
    if name in _TYPES:
        return _array_class(member)
    if name == "is_tensor":
        return lambda x: isinstance(x, Traced) or member(x)
    is_ours = name in _FACTORIES or name in _CONVERTERS or on.name == "cupy"
    if not is_ours or isinstance(member, type) or not callable(member):
        return member

    def call(*args: Any, **kwargs: Any) -> Any:
        traced = any(type(x) in (Traced, Scalar) for x in leaves((args, kwargs)))
        if traced or (name in _FACTORIES and _makes_array_here(on, kwargs)):
            function = _spelling(on).FUNCTIONS.get(prefix + name)
            return _call(on, f"{on.name}.{prefix}{name}", function, args, kwargs)
        return member(*args, **kwargs)

    return call


def _makes_array_here(on: Recording, kwargs: Mapping[str, Any]) -> bool:
    if on.name != "torch":
        return True
    return on.is_device(kwargs.get("device") or on.target.xp.get_default_device())


def _array_class(real: Any) -> Any:
    """Stand for a library's class of arrays, so that `isinstance` takes a stand-in for one."""
    behaviour = {
        "__instancecheck__": lambda _, x: isinstance(x, Traced | real),
        "__getattr__": lambda _, name: getattr(real, name),
        "__call__": lambda _, *args, **kwargs: real(*args, **kwargs),
    }
    return type("ArrayClass", (type,), behaviour)(real.__name__, (), {})
