"""Where a program keeps an array of one problem. All offsets and strides count bytes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.dtypes import real_of
from ...core.types import Axes, Layout, Shape, dense_strides
from .job import BYTES

DTYPES = frozenset((*BYTES, "bool"))
MOST_ARRAYS = 16
IN_SCRATCH, IN_ROW, AT_ADDRESS = range(MOST_ARRAYS, MOST_ARRAYS + 3)  # `Base` of program.hpp


@dataclass(eq=False)
class Buffer:
    size: int
    base: int = IN_SCRATCH  # or the place of one of the call's arrays, or another `Base`
    start: int = 0


class View(NamedTuple):
    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    dtype: str
    conjugated: bool = False

    @property
    def item_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def spans(self) -> list[tuple[int, int]]:
        """The extent and stride of each axis that has several entries."""
        return [span for span in zip(self.shape, self.strides, strict=True) if span[0] != 1]

    @property
    def is_dense(self) -> bool:
        return self.spans == dense(self.shape, self.dtype).spans

    def layout(self) -> Layout:
        strides = tuple(stride // self.item_bytes for stride in self.strides)
        return Layout(self.shape, strides, self.dtype, "cpu", conjugated=self.conjugated)

    def broadcast(self, shape: Shape) -> "View":
        own = [stride * (n != 1) for n, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(own)), *own))

    def permuted(self, axes: Axes) -> "View":
        shape, strides = (tuple(x[axis] for axis in axes) for x in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def sliced(self, axis: int, kept: range) -> "View":
        shape, strides = [*self.shape], [*self.strides]
        offset = self.offset + kept.start * strides[axis]
        shape[axis], strides[axis] = len(kept), strides[axis] * kept.step
        return self._replace(offset=offset, shape=tuple(shape), strides=tuple(strides))

    def reshaped(self, shape: Shape) -> "View | None":
        """Return None if it may need a copy."""
        if self.is_dense:
            return self._replace(shape=shape, strides=dense(shape, self.dtype).strides)
        if [n for n in shape if n != 1] != [n for n, _ in self.spans]:
            return None
        strides = (stride for _, stride in self.spans)
        return self._replace(shape=shape, strides=tuple(n != 1 and next(strides) for n in shape))

    def part(self, imaginary: bool) -> "View":
        """Return the real or the imaginary parts that memory holds."""
        offset = self.offset + imaginary * self.item_bytes // 2
        return self._replace(offset=offset, dtype=real_of(self.dtype), conjugated=False)


def dense(shape: Shape, dtype: str) -> View:
    """Return a view of a new buffer."""
    size = np.dtype(dtype).itemsize
    strides = tuple(stride * size for stride in dense_strides(shape))
    return View(Buffer(math.prod(shape) * size), 0, shape, strides, dtype)


def of_input(place: int, x: Layout) -> View:
    strides = tuple(stride * np.dtype(x.dtype).itemsize for stride in x.strides)
    return View(Buffer(0, place), 0, x.shape, strides, x.dtype, x.conjugated)
