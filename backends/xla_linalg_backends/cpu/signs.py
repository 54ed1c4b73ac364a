"""Plans a call of native/signs.cpp, which turns the vectors of a decomposition in place."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ..core.dtypes import ITEM_BYTES
from ..core.types import Layout
from . import extension
from .job import indices


class Vectors(NamedTuple):
    """The rows or the columns of an array."""

    layout: Layout
    are_rows: bool = False
    conjugated: bool = False  # Their conjugates are the ones that the rule is for.


class _Vectors(ctypes.Structure):
    _fields_ = indices("count length matrix_stride vector_stride entry_stride conjugated")


class _Job(ctypes.Structure):
    _fields_ = (
        *indices("matrices by_real_part"),
        ("first", _Vectors),
        ("second", _Vectors),
        ("weights", ctypes.POINTER(ctypes.c_double)),
    )


def plan(
    sets: Sequence[Vectors], weights: Sequence[float], by_real_part: bool
) -> Callable[[int, int], object] | None:
    """Return a function of the two sets' pointers, or None if the routine cannot reach them."""
    layout, described = sets[0].layout, [*map(_described, sets)]
    if not extension.has_signs() or layout.dtype not in ITEM_BYTES or None in described:
        return None
    job = _Job(math.prod(layout.shape[:-2]), by_real_part, *described)
    job.weights = (ctypes.c_double * len(weights))(*weights)
    return partial(extension.signs_entry(layout.dtype), ctypes.pointer(job))


def _described(vectors: Vectors) -> _Vectors | None:
    layout = vectors.layout
    batch = [x for x in zip(layout.shape[:-2], layout.strides[:-2], strict=True) if x[0] > 1]
    is_one_axis = all(outer == size * inner for (_, outer), (size, inner) in pairwise(batch))
    if not (is_one_axis and layout.addressable):
        return None
    along, across = (-1, -2) if vectors.are_rows else (-2, -1)
    return _Vectors(
        layout.shape[across],
        layout.shape[along],
        batch[-1][1] if batch else 0,
        layout.strides[across],
        layout.strides[along],
        layout.conjugated != vectors.conjugated,
    )
