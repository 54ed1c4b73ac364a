"""The Array API namespaces that carry our `linalg`."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import array_api_compat
import numpy as np

from xla_linalg_backends import registry

from . import linalg


def namespace(*arrays: object, api_version: str | None = None) -> Any:
    """Return the Array API namespace of the arrays, with our `linalg` in it.

    Parameters
    ----------
    *arrays
        Arrays of one library: NumPy, torch or CuPy. Python scalars and None are skipped.
    api_version : str, optional
        The version of the standard that the caller needs. The namespace implements 2025.12.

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
    backend = registry.by_type.get(type(arrays[0])) if len(arrays) == 1 else None
    if backend is None:
        found = [x for x in arrays if not _is_skipped(x)]
        if not found:
            raise TypeError("namespace: needs at least one array, but got only scalars or None.")
        backend = registry.common_backend("namespace", found)
    if api_version is not None:  # It warns of an old version, and refuses an unknown one.
        array_api_compat.array_namespace(*arrays, api_version=api_version, use_compat=True)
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


def members(library: str) -> dict[str, Any]:
    """Return the contents of a library's namespace."""
    compat = import_module(f"array_api_compat.{library}")
    contents = {name: getattr(compat, name) for name in compat.__all__}
    for name in ("matmul", "matrix_transpose", "tensordot", "vecdot"):
        contents[name] = getattr(linalg, name)
    return {**contents, "linalg": linalg, "__all__": sorted(contents)}
