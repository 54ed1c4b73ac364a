"""The library's own `linalg`, whose functions do not say which matrix or pivot failed."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from ..core.arrays import device_of, mirrored
from ..core.fallback.factors import Factors
from ..core.fallback.routines import Routines
from ..core.operation import Primitive
from ..core.ops.lu.inverse import INV
from ..core.ops.lu.solve import SOLVE
from ..core.types import Array, Outcome

if TYPE_CHECKING:
    from .backend import ArrayApiBackend


def _unless_failed(backend: ArrayApiBackend, name: str, *arrays: Array) -> Outcome | None:
    """Call the library. None says that our slower factorisation must look for bad pivots."""
    xp, routine = backend.xp, getattr(backend.xp.linalg, name)
    if backend.is_lazy:
        return None
    with suppress(Exception):  # The standard does not say whether it raises, or what.
        if xp.all(xp.isfinite(result := routine(*arrays))):
            return (result,), None
    return None


class ArrayApiFactors(Factors):
    _backend: ArrayApiBackend

    def cholesky(self, x: Array) -> Outcome:
        whole = mirrored(self._xp, x)  # The standard does not say which triangle is read.
        return _unless_failed(self._backend, "cholesky", whole) or super().cholesky(x)


class ArrayApiDrivers:
    def __init__(self, backend: ArrayApiBackend) -> None:
        self._backend = backend

    def inv(self, x: Array) -> Outcome:
        return self._solved(INV, x)

    def solve(self, a: Array, b: Array) -> Outcome:
        return self._solved(SOLVE, a, b)

    def det(self, x: Array) -> Outcome:
        return (self._backend.xp.linalg.det(x),), None

    def slogdet(self, x: Array) -> Outcome:
        return tuple(self._backend.xp.linalg.slogdet(x)), None

    def inv_slogdet(self, x: Array) -> Outcome:
        inverse, codes = self.inv(x)
        return (*inverse, *self.slogdet(x)[0]), codes

    def _solved(self, primitive: Primitive, *arrays: Array) -> Outcome:
        assert primitive.decomposition
        outcome = _unless_failed(self._backend, primitive.routine, *arrays)
        return outcome or primitive.decomposition(self._backend, *arrays)


class ArrayApiRoutines(Routines):
    def linalg(self, name: str, x: Array, **options: object) -> list[Array]:
        hermitian = name in ("eigh", "eigvalsh")
        return super().linalg(name, mirrored(self._library, x) if hermitian else x, **options)

    def has_double(self, x: Array) -> bool:
        return "float64" in self._library.__array_namespace_info__().dtypes(device=device_of(x))
