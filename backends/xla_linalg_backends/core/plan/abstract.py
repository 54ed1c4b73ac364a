"""Arrays that have a shape and a dtype but no values, and the Array API on them.

This module is their namespace. Its dtypes are the names of `core.dtypes`. The functions trust their
arguments, since the same code runs on real arrays too.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ..dtypes import INTEGERS, SINGLE_OF_HALF, SUPPORTED, real_of
from ..types import Axes, Shape

nan, inf, pi = math.nan, math.inf, math.pi
broadcast_shapes = np.broadcast_shapes


@dataclass(frozen=True, eq=False)
class AbstractArray:
    shape: Shape
    dtype: str
    device = None
    __array_ufunc__ = None  # A NumPy scalar then leaves an operator to us.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def mT(self) -> "AbstractArray":
        return AbstractArray((*self.shape[:-2], *self.shape[:-3:-1]), self.dtype)

    def __getitem__(self, key: Any) -> "AbstractArray":
        return _view(np.ndarray.__getitem__, self, key)

    def __bool__(self) -> NoReturn:
        raise TypeError("an abstract array has no values to branch on.")


def result_type(*operands: Any) -> str:
    """Promote arrays, dtypes and Python numbers."""
    given = [getattr(x, "dtype", x) for x in operands]
    names = {x for x in given if isinstance(x, str)}
    if len(names) == 1 and names <= SINGLE_OF_HALF.keys():  # NumPy lacks some of these.
        return names.pop()
    return np.result_type(*given).name


def isdtype(dtype: str, kind: Any) -> bool:
    return np.isdtype(np.dtype(SINGLE_OF_HALF.get(dtype, dtype)), kind)


finfo = np.finfo


def _elementwise(dtype: Callable[[str], str], *operands: Any, **bounds: Any) -> AbstractArray:
    operands = tuple(x for x in (*operands, *bounds.values()) if x is not None)
    shape = broadcast_shapes(*(getattr(x, "shape", ()) for x in operands))
    return AbstractArray(shape, dtype(result_type(*operands)))


def _view(
    function: Callable[..., Any], x: AbstractArray, *args: Any, **kwargs: Any
) -> AbstractArray:
    """Ask NumPy for the shape, with an array of stride 0 that takes no memory."""
    return AbstractArray(function(np.broadcast_to(0, x.shape), *args, **kwargs).shape, x.dtype)


def _reduction(
    result: Callable[[str], str],
    x: AbstractArray,
    axis: int | Axes | None = None,
    dtype: str | None = None,
    keepdims: bool = False,
) -> AbstractArray:
    axes = range(x.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    sizes = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    return AbstractArray(tuple(sizes), dtype or result(x.dtype))


def _like(x: AbstractArray, *args: Any, dtype: str | None = None, **kwargs: Any) -> AbstractArray:
    return AbstractArray(x.shape, dtype or x.dtype)


def _boolean(dtype: str) -> str:
    return "bool"


def _accumulator(dtype: str) -> str:
    if dtype in INTEGERS or dtype == "bool":
        return "uint64" if dtype.startswith("u") else "int64"
    return dtype


def full(shape: Shape, value: Any = 0.0, *, dtype: str = "", device: None = None) -> AbstractArray:
    return AbstractArray(tuple(shape), dtype or result_type(value))


def asarray(x: Any, *, dtype: str = "", **placement: Any) -> AbstractArray:
    return full(x.shape if isinstance(x, AbstractArray) else np.shape(x), x, dtype=dtype)


def eye(rows: int, columns: int | None = None, *, k: int = 0, **kwargs: Any) -> AbstractArray:
    return full((rows, rows if columns is None else columns), **kwargs)


def arange(*bounds: int, **kwargs: Any) -> AbstractArray:
    return full((len(range(*bounds)),), 0, **kwargs)


def astype(x: AbstractArray, dtype: str, copy: bool = True) -> AbstractArray:
    return _like(x, dtype=dtype)


def broadcast_arrays(*arrays: AbstractArray) -> list[AbstractArray]:
    return [AbstractArray(broadcast_shapes(*(y.shape for y in arrays)), x.dtype) for x in arrays]


def concat(arrays: Sequence[AbstractArray], axis: int = 0) -> AbstractArray:
    shape = list(arrays[0].shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    return AbstractArray(tuple(shape), result_type(*arrays))


def stack(arrays: Sequence[AbstractArray], axis: int = 0) -> AbstractArray:
    return concat([_view(np.expand_dims, x, axis) for x in arrays], axis)


def cumulative_sum(x: AbstractArray, axis: int, include_initial: bool = False) -> AbstractArray:
    return concat([_reduction(str, x, axis, keepdims=True), x], axis) if include_initial else x


cumulative_prod = cumulative_sum


def unstack(x: AbstractArray) -> list[AbstractArray]:
    return [x[0, ...]] * x.shape[0]


def take_along_axis(x: AbstractArray, indices: AbstractArray, axis: int = -1) -> AbstractArray:
    return _elementwise(lambda _: x.dtype, _reduction(str, x, axis, keepdims=True), indices)


def vecdot(a: AbstractArray, b: AbstractArray, axis: int = -1) -> AbstractArray:
    return _reduction(str, _elementwise(str, a, b), axis)


_RULES: dict[str, Any] = {
    name: rule
    for names, rule in {
        "add ceil clip conj copysign cos divide exp expm1 floor hypot log log1p log2 maximum "
        "minimum multiply negative pow reciprocal round sign sin sqrt square subtract "
        "where": partial(_elementwise, str),
        "abs imag real": partial(_elementwise, real_of),
        "isfinite isinf isnan logical_and logical_not logical_or": partial(_elementwise, _boolean),
        "max mean min": partial(_reduction, str),
        "prod sum": partial(_reduction, _accumulator),
        "all any": partial(_reduction, _boolean),
        "argmax argmin count_nonzero": partial(_reduction, lambda _: "int64"),
        "argsort": partial(_like, dtype="int64"),
        "flip full_like ones_like roll sort tril triu zeros_like": _like,
        "empty ones zeros": full,
    }.items()
    for name in names.split()
}
for _name in (
    "broadcast_to",
    "expand_dims",
    "moveaxis",
    "permute_dims",
    "reshape",
    "squeeze",
):
    _RULES[_name] = partial(_view, getattr(np, _name))
linalg = SimpleNamespace(
    diagonal=partial(_view, np.linalg.diagonal), vector_norm=partial(_reduction, real_of)
)


def __getattr__(name: str) -> Any:
    if name not in _RULES and name not in SUPPORTED:
        raise AttributeError(f"abstract arrays have no function {name}.")
    return _RULES.get(name, name)


def _operator(x: AbstractArray, dtype: Callable[[str], str], *others: Any) -> AbstractArray:
    return _elementwise(dtype, x, *others)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    for _side in ("", "r"):
        setattr(AbstractArray, f"__{_side}{_name}__", partialmethod(_operator, str))
for _name, _dtype in {
    **dict.fromkeys(("neg", "pos", "invert"), str),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), _boolean),
    "abs": real_of,
}.items():
    setattr(AbstractArray, f"__{_name}__", partialmethod(_operator, _dtype))
