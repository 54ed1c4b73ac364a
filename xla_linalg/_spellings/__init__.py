"""Lets code that is spelled in torch, NumPy or CuPy run on the stand-ins of `fuse`."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

from xla_linalg_backends.fusion.arrays import Traced, unknown
from xla_linalg_backends.fusion.recording import Recording

from .._namespace import OURS
from . import _numpy, _torch
from ._calls import spelling_of, standard_or_own, translated
from ._modules import COMPAT, member_of, module_of, type_of


class Spellings:
    def namespace(self, on: Recording) -> Any:
        """What the standard lacks is left to the library, which may hand it back to us."""
        xp = module_of(on.target.xp.__name__, partial(member_of, on, on.target.xp, ""))
        vars(xp).update({name: x for name, x in vars(on.xp).items() if name[0] != "_"}, **OURS)
        for name, function in vars(xp).items():
            if isinstance(function, partial) and name[0] != "_":
                vars(xp)[name] = partial(standard_or_own, on, name, function)
        return xp

    def replacement(self, on: Recording, member: Any) -> Any:
        name = str(getattr(member, "__name__", ""))
        if member is type:
            return type_of
        prefixes = {on.name: "", f"{on.name}.linalg": "linalg.", COMPAT: "", "math": ""}
        if isinstance(member, ModuleType):
            if name == on.target.xp.__name__:
                return on.namespace
            if name in prefixes:
                return module_of(name, partial(member_of, on, member, prefixes[name]))
        for home, prefix in prefixes.items():  # It may have been imported from one of them.
            if (module := sys.modules.get(home)) and vars(module).get(name) is member:
                own = member_of(on, module, prefix, name)
                return None if own is member else own
        return None

    def attribute(self, on: Recording, x: Traced, name: str) -> Any:
        spelling = spelling_of(on)
        if name in spelling.PROPERTIES:
            return spelling.PROPERTIES[name](on, x)
        function = spelling.method(name)
        real = function or getattr(on.class_of(x), name, None)
        if real is None or not (function or on.name in ("numpy", "torch", "cupy")):
            raise AttributeError(f"{on.class_of(x).__name__!r} object has no attribute {name!r}")
        if not callable(real):
            raise unknown(f"an array's .{name}")
        return lambda *args, **kwargs: translated(
            on, f"an array's .{name}", function, (x, *args), kwargs
        )

    def call(
        self, on: Recording, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        owners = (str(getattr(function, name, "")) for name in ("__module__", "__objclass__"))
        name, found = (_torch if "torch" in " ".join(owners) else _numpy).find(function)
        return translated(on, name, found, args, kwargs)
