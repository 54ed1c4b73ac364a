"""The array libraries that the commands run on, behind one interface."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec

from ._cupy import CuPy
from ._jax import Jax
from ._numpy import Library, SciPy
from ._torch import Torch

__all__ = ["KINDS", "Library", "backends", "best_device", "peers"]

KINDS = {kind.name: kind for kind in (Library, SciPy, Torch, CuPy, Jax)}
_ON_DEVICE = {"cpu": ("numpy", "scipy", "torch", "jax"), "cuda": ("torch", "cupy", "jax")}


def best_device() -> str:
    return "cuda" if any(backends("cuda")) else "cpu"


def backends(device: str) -> Iterator[Library]:
    """Yield the libraries that xla_linalg can run through, importing each only when reached."""
    return _present(device, [name for name in _ON_DEVICE[device] if KINDS[name].is_backend])


def peers(device: str) -> Iterator[Library]:
    return _present(device, _ON_DEVICE[device])


def _present(device: str, names: Iterable[str]) -> Iterator[Library]:
    installed = (KINDS[name](device) for name in names if find_spec(name))
    return (library for library in installed if library.has_device())
