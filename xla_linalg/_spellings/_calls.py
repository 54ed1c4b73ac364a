"""Makes a call, spelled as its library does, by way of our translation of it."""

import dis
import inspect
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from types import FrameType
from typing import Any

from xla_linalg_backends.core.errstate import errstate, state
from xla_linalg_backends.fusion.arrays import unknown
from xla_linalg_backends.fusion.libraries import is_users
from xla_linalg_backends.fusion.recording import Recording

from . import _common, _numpy, _torch


def spelling_of(on: Recording) -> Any:
    return _torch if on.name == "torch" else _numpy


def translated(
    on: Recording, name: str, function: Any, args: Any, kwargs: Mapping[str, Any]
) -> Any:
    if function is None:
        raise unknown(name)
    kwargs = spelling_of(on).keywords(kwargs)
    out = args[0] if kwargs.pop("inplace", False) else kwargs.pop("out", None)
    # NumPy leaves `out` as it is wherever this is false.
    is_binary_or_unary = getattr(function, "func", None) in (_common.binary, _common.unary)
    marks = kwargs.pop("where", None) if is_binary_or_unary and out is not None else None
    if not _takes(function, (on, *args), kwargs):
        raise unknown(f"{name} with these arguments")
    # torch's own functions raise on a GPU too, and a handler may count on that.
    waits = on.name == "torch" and state.get().mode == "auto" and _has_handler(sys._getframe())
    was_translating, on.is_translating = on.is_translating, True
    try:
        with errstate("raise") if waits else nullcontext():
            result = function(on, *args, **kwargs)
    finally:
        on.is_translating = was_translating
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


def standard_or_own(on: Recording, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A real namespace also takes its library's arguments, as in `xp.sum(x, -1)`."""
    if _takes(function, args, kwargs):
        return function(*args, **kwargs)
    return translated(on, f"xp.{name}", spelling_of(on).FUNCTIONS.get(name), args, kwargs)
