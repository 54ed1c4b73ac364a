"""Stand-ins for the modules and built-ins that a fused function reads."""

from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from xla_linalg_backends.fusion import graph
from xla_linalg_backends.fusion.arrays import Traced, leaves
from xla_linalg_backends.fusion.recording import Recording
from xla_linalg_backends.fusion.scalars import Scalar, applied

from ._calls import spelling_of, translated

_FACTORIES = graph.names("empty eye full identity ones zeros")
_CONVERTERS = graph.names("array as_tensor asanyarray asarray ascontiguousarray tensor")
_RANGES = graph.names("arange linspace")
COMPAT = "array_api_compat"


def module_of(name: str, member: Callable[[str], Any]) -> Any:
    module = ModuleType(name)
    vars(module)["__getattr__"] = member
    return module


def member_of(on: Recording, module: Any, prefix: str, name: str) -> Any:
    """Stand for a library's member, where it would not hand a stand-in back to us by itself."""
    member = getattr(module, name)
    if name == "linalg":
        return on.spelling.replacement(on, member) or member
    if name == f"is_{on.name}_array":
        return lambda x: isinstance(x, Traced) or member(x)
    if module.__name__ == "math" and callable(member):
        return partial(applied, member)
    if module.__name__ in (COMPAT, "math"):
        return member
    is_ours = name in _FACTORIES | _CONVERTERS | _RANGES or on.name == "cupy"
    if not is_ours or isinstance(member, type) or not callable(member):
        return member

    def call(*args: Any, **kwargs: Any) -> Any:
        kinds = (Traced,) if name in _RANGES else (Traced, Scalar)
        traced = any(type(x) in kinds for x in leaves((args, kwargs)))
        if traced or (name in _FACTORIES and _makes_array_here(on, kwargs)):
            function = spelling_of(on).FUNCTIONS.get(prefix + name)
            return translated(on, f"{on.name}.{prefix}{name}", function, args, kwargs)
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


def type_of(x: Any, *others: Any) -> Any:
    """Stand for `type`, and give the class of what a stand-in stands for."""
    if type(x) is Traced:
        return x.backend.class_of(x)
    return x.__class__ if type(x) is Scalar else type(x, *others)
