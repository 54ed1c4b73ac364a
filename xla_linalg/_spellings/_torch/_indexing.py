"""torch's functions that read or write parts of a tensor."""

import operator
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from xla_linalg_backends.core.shapes import normalized_axes
from xla_linalg_backends.fusion import indexing
from xla_linalg_backends.fusion.recording import Recording as On

from .. import _common
from .._common import Array, Table
from ._creation import as_dtype


def narrow(on: On, x: Array, axis: int, start: int, length: int) -> Array:
    start += x.shape[axis] * (start < 0)
    if not 0 <= start <= start + length <= x.shape[axis]:
        raise ValueError(f"axis {axis} of shape {x.shape} has no {length} entries from {start} on.")
    return _common.cut(on, x, [start, start + length], axis)[1]


def _split(on: On, x: Array, split_size_or_sections: Any, axis: int = 0) -> Sequence[Array]:
    if isinstance(size := split_size_or_sections, int):
        return tuple(_common.cut(on, x, range(size, x.shape[axis], size), axis))
    if sum(size) != x.shape[axis]:
        raise ValueError(f"split: {size} does not add up to axis {axis} of shape {x.shape}.")
    return tuple(_common.cut(on, x, [*accumulate(size)][:-1], axis))


def _gather(on: On, x: Array, axis: int, index: Array) -> Array:
    """Along the other axes, the indices may be shorter than the tensor, and do not broadcast."""
    key = [slice(None if i == axis % x.ndim else n) for i, n in enumerate(index.shape)]
    return on.xp.take_along_axis(on.array(x)[tuple(key)], index, axis=axis)


def _scatter(
    write: Any, on: On, x: Array, axis: int, index: Array, src: Any = None, *, value: Any = None
) -> Array:
    """The indices may be shorter than the tensor along the other axes, and than `src` along any."""
    y, index = on.finish(on.array(x)), on.array(index)
    if index.ndim != y.ndim or not -y.ndim <= axis < y.ndim:
        raise ValueError(f"cannot scatter {index.shape} along axis {axis} of shape {y.shape}.")
    src, axis = as_dtype(on, value if src is None else src, y.dtype), axis % y.ndim
    if src.ndim:
        if src.ndim != y.ndim or any(map(operator.lt, src.shape, index.shape)):
            raise ValueError(f"cannot scatter shape {src.shape} by indices of {index.shape}.")
        src = src[tuple(map(slice, index.shape))]
    key = tuple(slice(None if i == axis else n) for i, n in enumerate(index.shape))
    y[key] = on.wrap(write(y[key], index, src, axis))
    return y


def _by_index(write: Any, on: On, x: Array, axis: int, index: Array, source: Any) -> Array:
    """One list of indices serves all of the other axes."""
    x, (axis,) = on.array(x), normalized_axes([axis], x.shape)
    index = on.xp.reshape(index, [-1 if i == axis else 1 for i in range(x.ndim)])
    return on.wrap(write(x, index, as_dtype(on, source, x.dtype), axis))


def _index_add(
    on: On, x: Array, axis: int, index: Array, source: Array, *, alpha: Any = None
) -> Array:
    terms = source if alpha is None else on.array(source) * alpha
    return _by_index(indexing.added_along_axis, on, x, axis, index, terms)


FUNCTIONS: Table = {
    **dict.fromkeys(("index_copy", "index_fill"), partial(_by_index, indexing.put_along_axis)),
    "chunk": lambda on, x, chunks, axis=0: _split(on, x, -(-x.shape[axis] // chunks), axis),
    "gather": _gather,
    "index_add": _index_add,
    "index_select": lambda on, x, axis, index: on.xp.take(x, index, axis=axis),
    "narrow": narrow,
    "scatter": partial(_scatter, indexing.put_along_axis),
    "scatter_add": partial(_scatter, indexing.added_along_axis),
    "select": lambda on, x, axis, index: _common.part(on, x, axis, index),
    "split": _split,
    "take_along_dim": lambda on, x, indices, axis: on.xp.take_along_axis(x, indices, axis=axis),
    "unbind": lambda on, x, axis=0: on.xp.unstack(x, axis=axis),
}
