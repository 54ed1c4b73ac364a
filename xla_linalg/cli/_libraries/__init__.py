"""The array libraries that the commands run on, behind one interface."""

from collections.abc import Iterable, Iterator, Sequence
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
    """Yield the eager libraries that xla_linalg runs through, importing each only when reached."""
    kinds = map(KINDS.__getitem__, _ON_DEVICE[device])
    return _present(device, [kind.name for kind in kinds if kind.is_backend and kind.is_eager])


def peers(device: str, only: Sequence[str] = ()) -> Iterator[Library]:
    return _present(device, [name for name in _ON_DEVICE[device] if name in only or not only])


def _present(device: str, names: Iterable[str]) -> Iterator[Library]:
    installed = (KINDS[name](device) for name in names if find_spec(name))
    return (library for library in installed if library.has_device())
