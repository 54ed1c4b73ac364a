"""Transposes, diagonals and traces."""

from typing import Any

from ..backend import Backend
from ..dtypes import SINGLE_OF_HALF, Domain
from ..operation import Composite
from ..shapes import MATRIX
from ..types import Array, Outcome


def _transpose(backend: Backend, x: Array) -> Outcome:
    return (x.mT,), None


def _diagonal(backend: Backend, x: Array, offset: int) -> Outcome:
    rows, columns = x.shape[-2:]
    return (backend.xp.linalg.diagonal(x, offset=max(-rows, min(offset, columns))),), None


def _trace(backend: Backend, x: Array, offset: int, dtype: Any) -> Outcome:
    (diagonal,), _ = _diagonal(backend, x, offset)
    name = backend.dtype_name(x.dtype)
    diagonal = backend.convert(diagonal, SINGLE_OF_HALF.get(name, name))
    total = backend.sum(diagonal, (-1,), dtype)[..., 0]
    if dtype is None and name in SINGLE_OF_HALF:
        total = backend.convert(total, name)
    return (total,), None


TRANSPOSE = Composite(
    "matrix_transpose", MATRIX, _transpose, Domain.ANY, can_fail=False, returns_view=True
)
DIAGONAL = Composite("diagonal", MATRIX, _diagonal, Domain.ANY, can_fail=False, returns_view=True)
TRACE = Composite("trace", MATRIX, _trace, Domain.ANY, can_fail=False)
