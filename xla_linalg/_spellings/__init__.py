"""Lets code that is spelled in torch, NumPy or CuPy run on the stand-ins of `fuse`."""

import dis
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from xla_linalg_backends.core.errstate import errstate, state
from xla_linalg_backends.fusion import graph
from xla_linalg_backends.fusion.arrays import Traced, leaves, unknown
from xla_linalg_backends.fusion.libraries import is_users
from xla_linalg_backends.fusion.recording import Recording
from xla_linalg_backends.fusion.scalars import Scalar, applied

from .._namespace import OURS
from . import _common, _numpy, _torch

_FACTORIES = graph.names("empty eye full identity ones zeros")
_CONVERTERS = graph.names("array as_tensor asanyarray asarray ascontiguousarray tensor")
_RANGES = graph.names("arange linspace")
_COMPAT = "array_api_compat"


class Spellings:
    def namespace(self, on: Recording) -> Any:
        """What the standard lacks is left to the library, which may hand it back to us."""
        xp = _module(on.target.xp.__name__, partial(_member, on, on.target.xp, ""))
        vars(xp).update({name: x for name, x in vars(on.xp).items() if name[0] != "_"}, **OURS)
        for name, function in vars(xp).items():
            if isinstance(function, partial) and name[0] != "_":
                vars(xp)[name] = partial(_standard_or_own, on, name, function)
        return xp

    def replacement(self, on: Recording, member: Any) -> Any:
        name = str(getattr(member, "__name__", ""))
        if member is type:
            return _type_of
        prefixes = {on.name: "", f"{on.name}.linalg": "linalg.", _COMPAT: "", "math": ""}
        if isinstance(member, ModuleType):
            if name == on.target.xp.__name__:
                return on.namespace
            if name in prefixes:
                return _module(name, partial(_member, on, member, prefixes[name]))
        for home, prefix in prefixes.items():  # It may have been imported from one of them.
            if (module := sys.modules.get(home)) and vars(module).get(name) is member:
                own = _member(on, module, prefix, name)
                return None if own is member else own
        return None

    def attribute(self, on: Recording, x: Traced, name: str) -> Any:
        spelling = _spelling(on)
        if name in spelling.PROPERTIES:
            return spelling.PROPERTIES[name](on, x)
        function = spelling.method(name)
        real = function or getattr(on.class_of(x), name, None)
        if real is None or not (function or on.name in ("numpy", "torch", "cupy")):
            raise AttributeError(f"{on.class_of(x).__name__!r} object has no attribute {name!r}")
        if not callable(real):
            raise unknown(f"an array's .{name}")
        return lambda *args, **kwargs: _call(
            on, f"an array's .{name}", function, (x, *args), kwargs
        )

    def call(
        self, on: Recording, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        owners = (str(getattr(function, name, "")) for name in ("__module__", "__objclass__"))
        name, found = (_torch if "torch" in " ".join(owners) else _numpy).find(function)
        return _call(on, name, found, args, kwargs)


def _spelling(on: Recording) -> Any:
    return _torch if on.name == "torch" else _numpy


def _call(on: Recording, name: str, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    if function is None:
        raise unknown(name)
    kwargs = _spelling(on).keywords(kwargs)
    out = args[0] if kwargs.pop("inplace", False) else kwargs.pop("out", None)
    # NumPy leaves `out` as it is wherever this is false.
    is_binary_or_unary = getattr(function, "func", None) in (_common.binary, _common.unary)
    marks = kwargs.pop("where", None) if is_binary_or_unary and out is not None else None
    if not _takes(function, (on, *args), kwargs):
        raise unknown(f"{name} with these arguments")
    # torch's own functions raise on a GPU too, and a handler may count on that.
    waits = on.name == "torch" and state.get().mode == "auto" and _has_handler(sys._getframe())
    with errstate("raise") if waits else nullcontext():
        result = function(on, *args, **kwargs)
    if out is None:
        return result
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    return on.update(on.array(out), result if marks is None else on.xp.where(marks, result, out))


def _has_handler(frame: FrameType | None) -> bool:
    """Say whether any of the user's functions that are being traced has an except clause."""
    while frame and frame.f_globals.get("__name__") != "xla_linalg_backends.fusion.trace":
        if is_users(frame) and dis.opmap["PUSH_EXC_INFO"] in frame.f_code.co_code[::2]:
            steps = [step.opname for step in dis.get_instructions(frame.f_code)]
            if steps.count("PUSH_EXC_INFO") > steps.count("WITH_EXCEPT_START"):
                return True
        frame = frame.f_back
    return False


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
        return on.spelling.replacement(on, member) or member
    if name == f"is_{on.name}_array":
        return lambda x: isinstance(x, Traced) or member(x)
    if module.__name__ == "math" and callable(member):
        return partial(applied, member)
    if module.__name__ in (_COMPAT, "math"):
        return member
    is_ours = name in _FACTORIES | _CONVERTERS | _RANGES or on.name == "cupy"
    if not is_ours or isinstance(member, type) or not callable(member):
        return member

    def call(*args: Any, **kwargs: Any) -> Any:
        kinds = (Traced,) if name in _RANGES else (Traced, Scalar)
        traced = any(type(x) in kinds for x in leaves((args, kwargs)))
        if traced or (name in _FACTORIES and _makes_array_here(on, kwargs)):
            function = _spelling(on).FUNCTIONS.get(prefix + name)
            return _call(on, f"{on.name}.{prefix}{name}", function, args, kwargs)
        made = member(*args, **kwargs)
        is_literal = args and not any(hasattr(x, "shape") for x in leaves(args[0]))
        if (
            on.traces_literals
            and is_literal
            and on.is_array(made)
            and _makes_array_here(on, kwargs)
        ):
            return on.finish(on.array(made))
        return made

    return call


def _makes_array_here(on: Recording, kwargs: Mapping[str, Any]) -> bool:
    if on.name != "torch":
        return True
    return on.is_device(kwargs.get("device") or on.target.xp.get_default_device())


def _type_of(x: Any, *others: Any) -> Any:
    """Stand for `type`, and give the class of what a stand-in stands for."""
    if type(x) is Traced:
        return x.backend.class_of(x)
    return x.__class__ if type(x) is Scalar else type(x, *others)
