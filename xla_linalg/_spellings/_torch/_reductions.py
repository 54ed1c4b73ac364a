"""torch's reductions, norms and sorts."""

from collections import namedtuple
from collections.abc import Sequence
from functools import partial
from typing import Any

from xla_linalg_backends.fusion.arrays import TraceError
from xla_linalg_backends.fusion.recording import Recording as On

from ... import linalg
from .. import _common
from .._common import Array, Table
from ._creation import as_dtype
from ._indexing import narrow

Chosen = namedtuple("Chosen", "values indices")


def _axes(axis: Any) -> Any:
    return None if isinstance(axis, Sequence) and not axis else axis


def _reduction(
    name: str, on: On, x: Array, axis: Any = None, keepdims: bool = False, *, dtype: Any = None
) -> Array:
    result = getattr(on.xp, name)(as_dtype(on, x, dtype), axis=_axes(axis), keepdims=keepdims)
    return as_dtype(on, result, dtype)


def _extreme(
    name: str, on: On, x: Array, axis: Any = None, keepdims: bool = False, *, other: Array = None
) -> Any:
    xp, axis = on.xp, axis if other is None else other
    if axis is None:
        return getattr(xp, name)(x)
    if not isinstance(axis, int):
        return on.operator(f"{name}imum", x, axis)
    return _chosen(on, x, getattr(xp, f"arg{name}")(x, axis=axis, keepdims=True), axis, keepdims)


def _chosen(on: On, x: Array, places: Array, axis: int, keepdims: bool) -> Chosen:
    pair = on.xp.take_along_axis(x, places, axis=axis), places
    return Chosen(*(y if keepdims else on.xp.squeeze(y, axis) for y in pair))


def _spread(
    name: str,
    on: On,
    x: Array,
    axis: Any = None,
    unbiased: bool = True,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Array:
    if isinstance(axis, bool):
        axis, unbiased = None, axis
    correction = int(unbiased) if correction is None else correction
    return getattr(on.xp, name)(x, axis=_axes(axis), correction=correction, keepdims=keepdims)


def _with_mean(
    name: str,
    on: On,
    x: Array,
    axis: Any = None,
    unbiased: bool = True,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Array, Array]:
    spread = _spread(name, on, x, axis, unbiased, keepdims, correction=correction)
    return spread, _reduction("mean", on, x, None if isinstance(axis, bool) else axis, keepdims)


def _argsort(
    on: On, x: Array, axis: int = -1, descending: bool = False, *, stable: bool = False
) -> Array:
    return on.xp.argsort(x, axis=axis, descending=descending)


def _sort(
    on: On, x: Array, axis: int = -1, descending: bool = False, *, stable: bool = False
) -> Chosen:
    return Chosen(
        on.xp.sort(x, axis=axis, descending=descending), _argsort(on, x, axis, descending)
    )


def _topk(
    on: On, x: Array, k: int, axis: int = -1, largest: bool = True, sorted: bool = True
) -> Chosen:
    return Chosen(*(narrow(on, y, axis, 0, k) for y in _sort(on, x, axis, largest)))


def _median(on: On, x: Array, axis: int, keepdims: bool = False) -> Chosen:
    """It is the lower of two, or the first NaN."""
    xp, over = on.xp, {"axis": axis, "keepdims": True}
    middle = narrow(on, xp.argsort(x, axis=axis), axis, (x.shape[axis] - 1) // 2, 1)
    places = xp.where(xp.any(xp.isnan(x), **over), xp.argmax(x, **over), middle)
    return _chosen(on, x, places, axis, keepdims)


def norm(
    on: On, x: Array, p: Any = "fro", axis: Any = None, keepdims: bool = False, dtype: Any = None
) -> Array:
    if p == "nuc":
        return linalg.norm(as_dtype(on, x, dtype), ord=p, axis=axis, keepdims=keepdims)
    order = 2 if p is None or p == "fro" else p
    return linalg.vector_norm(as_dtype(on, x, dtype), ord=order, axis=axis, keepdims=keepdims)


def _validates(on: On, x: Array) -> Any:
    raise TraceError(
        "a distribution checks its arguments' values, which are not known yet. Give it "
        "validate_args=False."
    )


FUNCTIONS: Table = {
    **{
        x: partial(_reduction, x) for x in ("all", "any", "argmax", "argmin", "mean", "prod", "sum")
    },
    **{x: partial(_extreme, x) for x in ("max", "min")},
    **{x: partial(_spread, x) for x in ("std", "var")},
    **dict.fromkeys(("logsumexp", "special.logsumexp"), _common.logsumexp),
    **{f"{x}_mean": partial(_with_mean, x) for x in ("std", "var")},
    "_is_all_true": _validates,
    "amax": partial(_reduction, "max"),
    "amin": partial(_reduction, "min"),
    "argsort": _argsort,
    "cdist": lambda on, a, b, p=2: norm(on, a[..., None, :] - b[..., None, :, :], p, -1),
    "count_nonzero": partial(_reduction, "count_nonzero"),
    "cumprod": lambda on, x, axis, *, dtype=None: on.xp.cumulative_prod(x, axis=axis, dtype=dtype),
    "cumsum": lambda on, x, axis, *, dtype=None: on.xp.cumulative_sum(x, axis=axis, dtype=dtype),
    "diff": lambda on, x, n=1, axis=-1: on.xp.diff(x, n=n, axis=axis),
    "dist": lambda on, x, other, p=2: norm(on, x - other, p),
    "median": _median,
    "norm": norm,
    "sort": _sort,
    "topk": _topk,
}
