"""Fast, trustworthy batched linear algebra for NumPy, torch, CuPy and JAX."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from xla_linalg_backends.core.errors import LinAlgError
from xla_linalg_backends.core.errstate import errstate

from . import linalg
from ._accelerate import accelerate
from ._explain import explain
from ._foreach import foreach
from ._fuse import fuse
from ._namespace import namespace

__version__ = "0.2.0"

__all__ = [
    "LinAlgError",
    "accelerate",
    "errstate",
    "explain",
    "foreach",
    "fuse",
    "linalg",
    "namespace",
]


def __getattr__(name: str) -> _ModuleType:
    if name in ("numpy", "torch", "cupy", "jax"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
