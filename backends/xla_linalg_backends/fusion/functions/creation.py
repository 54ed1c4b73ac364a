"""Makes arrays, and says what their dtypes are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.types import Array
from .. import elementwise, graph
from ..arrays import Traced, leaves
from .axes import integers
from .manipulation import broadcast_arrays, reshape, stack

if TYPE_CHECKING:
    from ..backend import TracingBackend as On


def asarray(
    on: On, obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Array:
    on.require_device(device)
    if isinstance(obj, list | tuple) and any(hasattr(x, "backend") for x in leaves(obj)):
        entries = [on.array(x) for x in leaves(obj)]
        dtype = dtype or on.dtype(elementwise.common_dtype(on, entries))
        return stack(on, [asarray(on, x, dtype=dtype) for x in obj])
    x = on.array(obj, None if dtype is None else on.dtype_name(dtype))
    return on.finish(x) if copy else x


def astype(on: On, x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    return asarray(on, x, dtype=dtype, device=device, copy=copy)


def full(on: On, shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    value = asarray(on, fill_value, dtype=dtype, device=device)
    return on.wrap(graph.broadcast(value.node, integers(shape)))


def zeros(on: On, shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    return full(on, shape, 0.0, dtype=dtype, device=device)


def ones(on: On, shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    return full(on, shape, 1.0, dtype=dtype, device=device)


def full_like(
    on: On, x: Array, /, fill_value: Any, *, dtype: Any = None, device: Any = None
) -> Array:
    return full(on, x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=device)


zeros_like, ones_like = partial(full_like, fill_value=0), partial(full_like, fill_value=1)
empty, empty_like = zeros, zeros_like


def arange(
    on: On, start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Array:
    if stop is None:
        start, stop = 0, start
    x: Array = on.wrap(graph.arange(max(0, math.ceil((stop - start) / step))))
    if not isinstance(start + stop + step, int | np.integer):
        x, dtype = on.convert(x, "float64"), dtype or on.dtype(on.default_float())
    x = x if step == 1 else x * step
    return asarray(on, x if start == 0 else x + start, dtype=dtype, device=device)


def linspace(
    on: On, start: Any, stop: Any, /, num: int, *, endpoint: bool = True, **placement: Any
) -> Array:
    return asarray(on, np.linspace(start + 0.0, stop, num, endpoint).tolist(), **placement)


def _offsets(on: On, rows: int, columns: int) -> tuple[Array, Array]:
    return on.wrap(graph.reshape(graph.arange(rows), (rows, 1))), on.wrap(graph.arange(columns))


def eye(
    on: On,
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Any = None,
    device: Any = None,
) -> Array:
    row, column = _offsets(on, n_rows, n_rows if n_cols is None else n_cols)
    dtype = on.dtype(on.default_float()) if dtype is None else dtype
    return astype(on, (row + k if k else row) == column, dtype, device=device)


def _triangle(kept: str, on: On, x: Array, /, *, k: int = 0) -> Array:
    row, column = _offsets(on, *x.shape[-2:])
    return on.xp.where(on.operator(kept, column, row + k if k else row), x, False)


tril, triu = partial(_triangle, "less_equal"), partial(_triangle, "greater_equal")


def meshgrid(on: On, *arrays: Array, indexing: str = "xy") -> Sequence[Array]:
    places = [*range(len(arrays))]
    if indexing == "xy":
        places[:2] = places[1::-1]
    lines = [
        reshape(on, x, [-1 if axis == place else 1 for axis in range(len(arrays))])
        for x, place in zip(arrays, places, strict=True)
    ]
    return broadcast_arrays(on, *lines)


def result_type(on: On, *given: Any) -> Any:
    operands = [
        x if isinstance(x, Traced | complex | float | int) else zeros(on, 1, dtype=_dtype_of(x))
        for x in given
    ]
    return on.dtype(elementwise.common_dtype(on, operands))


def _dtype_of(x: Any) -> Any:
    return x if isinstance(x, type) else getattr(x, "dtype", x)


def finfo(on: On, dtype: Any, /) -> Any:
    return on.target.xp.finfo(_dtype_of(dtype))


def iinfo(on: On, dtype: Any, /) -> Any:
    return on.target.xp.iinfo(_dtype_of(dtype))


def can_cast(on: On, source: Any, to: Any, /) -> Any:
    return on.target.xp.can_cast(_dtype_of(source), to)
