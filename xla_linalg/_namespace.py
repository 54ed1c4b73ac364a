"""The Array API namespaces that carry our `linalg`."""

import sys
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import array_api_compat
import numpy as np

from xla_linalg_backends import registry
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.operation import AT_TOP_LEVEL
from xla_linalg_backends.fusion.arrays import recording_of

from . import linalg

OURS = {"linalg": linalg} | {name: getattr(linalg, name) for name in (*AT_TOP_LEVEL, "einsum")}


def namespace(*arrays: object, api_version: str | None = None) -> Any:
    """Return the Array API namespace of the arrays, with our `linalg` in it.

    Parameters
    ----------
    *arrays
        Arrays of one library: NumPy, torch, CuPy, JAX, Dask, or any other that follows the
        standard. Python scalars and None are skipped.
    api_version : str, optional
        The version of the standard that the caller needs. The namespace implements 2025.12, or
        for a library that array-api-compat does not wrap, the version that the library does.

    Examples
    --------
    >>> x = np.array([[2.0, 0.0], [0.0, 4.0]])
    >>> xp = xla_linalg.namespace(x)
    >>> xp.linalg.inv(x)
    array([[0.5 , 0.  ],
           [0.  , 0.25]])
    """
    if registry.torch_is_compiling():
        return _namespace_in_graph(arrays, api_version)
    backend = registry.known_backend(arrays) if arrays else None
    if backend is None:
        if recording := recording_of(arrays):
            return recording.namespace
        found = [x for x in arrays if not _is_skipped(x)]
        if not found:
            raise TypeError("namespace: needs at least one array, but got only scalars or None.")
        library = registry.common_library("namespace", found)
        if others := [x for x in found if registry.find(type(x)) is None]:
            return _over(array_api_compat.array_namespace(*others, api_version=api_version))
        assert isinstance(library, Backend)
        backend = library
    if api_version is not None:  # It warns of an old version, and refuses an unknown one.
        own = [x for x in arrays if registry.find(type(x)) is backend]
        wrapped = backend.name != "jax"
        array_api_compat.array_namespace(*own, api_version=api_version, use_compat=wrapped)
    return _module(backend.name)


def _namespace_in_graph(arrays: tuple[object, ...], api_version: str | None) -> Any:
    from xla_linalg_backends.torch import compiling

    found = [x for x in arrays if not _is_skipped(x)]
    if not (found and compiling.are_tensors(found)):
        return compiling.outside_the_graph(namespace, *arrays, api_version=api_version)
    if api_version is not None:
        compiling.require_version(api_version)
    import xla_linalg.torch as tensors

    return tensors


def _is_skipped(x: object) -> bool:
    # np.float64 and np.complex128 derive from Python's scalars, but are NumPy's arrays.
    return x is None or (isinstance(x, int | float | complex) and not isinstance(x, np.generic))


@cache
def _module(library: str) -> ModuleType:
    return import_module(f"xla_linalg.{library}")


class _Namespace(ModuleType):
    """A namespace that has the `__name__` of the one that it extends.

    That name is how array-api-compat's `is_torch_namespace` and its kin tell libraries apart.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask pickles a module as its name, which would bring back the library's own `linalg`.
        return _extending, (self.__name__,)


def _extending(name: str) -> ModuleType:
    package, _, library = name.partition(".")
    if package == "array_api_compat" and library in ("numpy", "torch", "cupy"):
        return _module(library)
    if name == "jax.numpy":
        return _module("jax")
    return _over(import_module(name))


@cache
def _over(xp: Any) -> ModuleType:
    """Extend a namespace. Its names are looked up late, since some depend on its settings."""
    module = _Namespace(xp.__name__)
    vars(module).update(
        OURS, __getattr__=partial(getattr, xp), __dir__=lambda: sorted({*dir(xp), *OURS})
    )
    return module


def populate(name: str, extended: str) -> None:
    """Make the module `xla_linalg.<library>` the namespace that extends another."""
    module, xp = sys.modules[name], import_module(extended)
    public = (x for x in vars(xp) if not x.startswith("_") or x.startswith("__array_"))
    contents = {member: getattr(xp, member) for member in getattr(xp, "__all__", public)} | OURS
    vars(module).update(contents, __all__=sorted(contents), __name__=xp.__name__)
    module.__class__ = _Namespace
