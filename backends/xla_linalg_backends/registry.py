"""Finds the backend of an argument, importing its adapter when it is first needed."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from operator import attrgetter
from typing import TYPE_CHECKING

from array_api_compat import is_dask_array

from .core import forks  # noqa: F401  An adapter may first be imported after a fork.
from .core.backend import Backend

if TYPE_CHECKING:
    from .dask.delegate import DaskDelegate

# The array classes of each library. Its adapter is the sibling package of the same name.
_ARRAY_CLASSES = {
    "numpy": ("ndarray", "generic"),
    "torch": ("Tensor",),
    "cupy": ("ndarray",),
    "jax": ("Array", "core.Tracer"),
}
DASK_BLOCKS = ("numpy", "cupy")

by_type: dict[type, Backend] = {}


def torch_is_compiling() -> bool:
    """Say whether torch.compile is reading the caller's code, in place of running it."""
    return "torch.compiler" in sys.modules and sys.modules["torch.compiler"].is_dynamo_compiling()


def find(kind: type) -> Backend | None:
    if kind not in by_type:
        for library, names in _ARRAY_CLASSES.items():
            if library in sys.modules and issubclass(kind, _classes(library, names)):
                by_type[kind] = import_module(f"{__package__}.{library}").BACKEND
    return by_type.get(kind)


def _classes(library: str, names: Sequence[str]) -> tuple[type, ...]:
    """A library that is still being imported may have none yet."""
    try:
        return tuple(attrgetter(name)(sys.modules[library]) for name in names)
    except AttributeError:
        return ()


def known_backend(arrays: Sequence[object]) -> Backend | None:
    """The quick way, for arrays of one backend whose types have been seen before."""
    backend = by_type.get(type(arrays[0]))
    for x in arrays:
        if by_type.get(type(x)) is not backend:
            return None
    return backend


def common_library(function: str, arrays: Sequence[object]) -> Backend | DaskDelegate:
    libraries = dict.fromkeys(_library(function, x, arrays) for x in arrays)
    names = [library.name for library in libraries]
    if "dask" in names:  # Arrays of the kinds that its blocks may be can stand beside its own.
        libraries = {x: None for x in libraries if x.name not in DASK_BLOCKS}
    elif "jax" in names:  # As in JAX's own functions.
        libraries = {x: None for x in libraries if x.name != "numpy"}
    if len(libraries) > 1:
        raise TypeError(f"{function}: needs arrays of one library, but got {' and '.join(names)}.")
    return next(iter(libraries))


def _library(function: str, x: object, arrays: Sequence[object]) -> Backend | DaskDelegate:
    library: Backend | DaskDelegate | None = find(type(x))
    if library is None and is_dask_array(x):
        library = import_module(f"{__package__}.dask").DELEGATE
    if library is None and hasattr(x, "__array_namespace__"):
        own = [y for y in arrays if _namespace_of(y) is x.__array_namespace__()]
        library = import_module(f"{__package__}.array_api").backend_for(own)
    if library is None:
        name = class_name(x)
        advice = "Make this sparse array dense." if "sparse" in name else "Convert it with asarray."
        raise TypeError(
            f"{function}: needs an array of NumPy, torch, CuPy, JAX, Dask or another Array API "
            f"library, but got {name}. {advice}"
        )
    return library


def _namespace_of(x: object) -> object:
    return x.__array_namespace__() if hasattr(x, "__array_namespace__") else None


def class_name(x: object) -> str:
    return f"{type(x).__module__}.{type(x).__qualname__}".removeprefix("builtins.")
