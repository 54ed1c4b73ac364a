"""NumPy's functions and methods, which are CuPy's too."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from xla_linalg_backends.fusion import elementwise, graph, indexing
from xla_linalg_backends.fusion.arrays import unknown
from xla_linalg_backends.fusion.recording import Recording as On

from .. import linalg
from . import _common
from ._common import Array, Table, ours, sizes, standard

_REDUCTIONS = {
    "add": "sum",
    "logaddexp": "logaddexp.reduce",
    "logical_and": "all",
    "logical_or": "any",
    "maximum": "max",
    "minimum": "min",
    "multiply": "prod",
}


def find(function: Any) -> tuple[str, Any]:
    """Return its name, and what stands for it."""
    name, owner = function.__name__, getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and name == "outer" and owner.__name__ in FUNCTIONS:
        return f"numpy.{owner.__name__}.outer", partial(_ufunc_outer, FUNCTIONS[owner.__name__])
    if owner is np.add and name == "at":
        return "numpy.add.at", _add_at
    if isinstance(owner, np.ufunc):
        found = FUNCTIONS.get(_REDUCTIONS.get(owner.__name__, "")) if name == "reduce" else None
        return f"numpy.{owner.__name__}.{name}", found and partial(_ufunc_reduce, found)
    module = getattr(function, "__module__", None) or (
        "numpy" if hasattr(np, name) else "the ufunc"
    )
    return f"{module}.{name}", FUNCTIONS.get(f"{module}.{name}".removeprefix("numpy."))


def method(name: str) -> Any:
    return _METHODS.get(name)


def keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in given.items() if name != "order" or x != "C"}


def _ufunc_reduce(function: Any, on: On, x: Array, axis: Any = 0, keepdims: bool = False) -> Array:
    return function(on, x, axis, keepdims=keepdims)


def _add_at(on: On, x: Array, indices: Array, terms: Any) -> None:
    if isinstance(indices, tuple | slice):
        raise unknown("numpy.add.at with any index but one array")
    x, indices = on.array(x), on.array(indices)
    count, rest = math.prod(indices.shape), x.shape[1:]
    terms = on.xp.reshape(on.xp.broadcast_to(terms, (*indices.shape, *rest)), (count, *rest))
    indices = on.xp.reshape(indices, (count, *[1] * len(rest)))
    x.overwrite(indexing.added_along_axis(x, indices, terms, 0))


def _ufunc_outer(function: Any, on: On, a: Array, b: Array) -> Array:
    a, b = on.array(a), on.array(b)
    return function(on, a[(..., *[None] * b.ndim)], b)


def _reduction(name: str, on: On, x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return getattr(on.xp, name)(x, axis=axis, keepdims=keepdims)


def _total(
    name: str, on: On, x: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Array:
    if name == "mean":
        return on.xp.mean(_array(on, x, dtype, copy=None), axis=axis, keepdims=keepdims)
    return getattr(on.xp, name)(on.array(x), axis=axis, dtype=dtype, keepdims=keepdims)


def _spread(
    name: str, on: On, x: Array, axis: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Array:
    return getattr(on.xp, name)(x, axis=axis, correction=ddof, keepdims=keepdims)


def _flat_unless(on: On, x: Array, axis: int | None) -> Array:
    return on.xp.reshape(x, -1) if axis is None else x


def _running(name: str, on: On, x: Array, axis: int | None = None, dtype: Any = None) -> Array:
    return getattr(on.xp, name)(_flat_unless(on, x, axis), axis=axis, dtype=dtype)


def _sorted(
    name: str, on: On, x: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None
) -> Array:
    return getattr(on.xp, name)(_flat_unless(on, x, axis), axis=axis)


def _array(on: On, x: Any, dtype: Any = None, *, copy: bool | None = True) -> Array:
    return on.xp.asarray(x, dtype=dtype, copy=copy)


def _dot(on: On, a: Array, b: Array) -> Array:
    a, b = on.array(a), on.array(b)
    if 0 in (a.ndim, b.ndim):
        return a * b
    return a @ b if b.ndim < 3 else linalg.tensordot(a, b, axes=([-1], [-2]))


def _squeeze(on: On, x: Array, axis: Any = None) -> Array:
    return on.xp.squeeze(x, [i for i, n in enumerate(x.shape) if n == 1] if axis is None else axis)


def _transpose(on: On, x: Array, axes: Any = None) -> Array:
    return _common.reversed_axes(on, x) if axes is None else on.xp.permute_dims(x, tuple(axes))


def _split(on: On, x: Array, sections: Any, axis: int = 0) -> list[Array]:
    if isinstance(sections, int):
        if x.shape[axis] % sections:
            raise ValueError(
                f"split: axis {axis} of shape {x.shape} has no {sections} equal parts."
            )
        sections = [*accumulate([x.shape[axis] // sections] * (sections - 1))]
    return _common.cut(on, x, sections, axis)


def _block(on: On, blocks: Any) -> Array:
    def depth(tree: Any) -> int:
        return 1 + depth(tree[0]) if isinstance(tree, list) else 0

    def joined(tree: Any) -> Array:
        if not isinstance(tree, list):
            return on.array(tree)
        parts = [*map(joined, tree)]
        rank = max(depth(blocks), *(x.ndim for x in parts))
        return on.xp.concat([_common.at_least(on, x, rank) for x in parts], axis=-depth(tree))

    return joined(blocks)


def _clip(on: On, x: Array, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Array:
    return elementwise.clip(on, x, **{"min": a_min, "max": a_max} | bounds)


def _pad(
    on: On, x: Array, pad_width: Any, mode: str = "constant", *, constant_values: float = 0
) -> Array:
    widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _common.extended(on, x, widths, mode)
    if mode != "constant" or np.shape(constant_values):
        raise unknown("numpy.pad with a computed value, or with several constants,")
    return _common.padded(on, x, widths, constant_values)


def _delete(on: On, x: Array, obj: Any, axis: int | None = None) -> Array:
    x = _flat_unless(on, x, axis)
    kept = np.delete(np.arange(x.shape[axis or 0]), obj)
    return on.xp.take(x, kept, axis=axis or 0)


def _median(on: On, x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    """A NaN is sorted last, and makes the median NaN."""
    xp, axes = on.xp, tuple(range(x.ndim)) if axis is None else sizes([axis])
    count, moved = len(axes), xp.moveaxis(x, axes, tuple(range(-len(axes), 0)))
    n = math.prod(moved.shape[-count:])
    ordered = xp.sort(xp.reshape(moved, (*moved.shape[:-count], n)))
    middle = xp.mean(ordered[..., (n - 1) // 2 : n // 2 + 1], axis=-1)
    y = xp.where(xp.isnan(ordered[..., -1]), math.nan, middle)
    return xp.expand_dims(y, axes) if keepdims else y


def _gradient(on: On, x: Array, spacing: Any = 1.0, /, *, axis: int) -> Array:
    if np.ndim(spacing):
        raise unknown("numpy.gradient on an uneven grid")
    x = on.xp.moveaxis(x, axis, -1)
    inner = (x[..., 2:] - x[..., :-2]) / 2
    steps = on.xp.concat([x[..., 1:2] - x[..., :1], inner, x[..., -1:] - x[..., -2:-1]], axis=-1)
    return on.xp.moveaxis(steps / spacing, -1, axis)


def _average(
    on: On, x: Array, axis: int | None = None, weights: Array = None, *, keepdims: bool = False
) -> Array:
    if weights is None:
        return on.xp.mean(x, axis=axis, keepdims=keepdims)
    x, weights = on.array(x), on.array(weights)
    if weights.shape != x.shape:
        if axis is None or weights.shape != (x.shape[axis],):
            raise ValueError(f"average: weights of shape {weights.shape} do not fit {x.shape}.")
        weights = on.xp.moveaxis(_common.at_least(on, weights, x.ndim), -1, axis)
    total = partial(on.xp.sum, axis=axis, keepdims=keepdims)
    return total(x * weights) / total(weights)


def _qr(on: On, x: Array, mode: Any = "reduced") -> Any:
    return linalg.qr(x).R if mode == "r" else linalg.qr(x, mode=mode)


def _svd(on: On, x: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return linalg.svd(x, full_matrices=bool(full_matrices)) if compute_uv else linalg.svdvals(x)


def _pinv(
    on: On, x: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15
) -> Array:
    return linalg.pinv(x, rtol=rtol if rcond is None else rcond, hermitian=hermitian)


def _matrix_rank(
    on: On, A: Array, tol: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Array:
    return linalg.matrix_rank(A, rtol=rtol if tol is None else 0, atol=tol, hermitian=hermitian)


def _depends_on_values(name: str, on: On, x: Array) -> Array:
    raise unknown(f"numpy.linalg.{name}, whose dtype depends on values,")


FUNCTIONS: Table = {
    **_common.SHARED,
    **_common.elementwise_table(
        conjugate="conj",
        fabs="abs",
        invert="bitwise_invert",
        left_shift="bitwise_left_shift",
        mod="remainder",
        power="pow",
        right_shift="bitwise_right_shift",
        rint="round",
    ),
    **{x: partial(_reduction, x) for x in ("all", "any", "argmax", "argmin", "max", "min")},
    **{x: partial(_total, x) for x in ("mean", "prod", "sum")},
    **{x: partial(_spread, x) for x in ("std", "var")},
    **{x: partial(_sorted, x) for x in ("argsort", "sort")},
    **{x: partial(_array, copy=None) for x in ("asanyarray", "asarray", "ascontiguousarray")},
    **{
        x: partial(lambda name, on, x, dtype=None: getattr(on.xp, name)(x, dtype=dtype), x)
        for x in ("empty", "empty_like", "ones", "ones_like", "zeros", "zeros_like")
    },
    **{
        x: partial(standard, x)
        for x in graph.names(
            "astype broadcast_arrays cumulative_prod cumulative_sum expand_dims matrix_transpose "
            "meshgrid result_type take_along_axis tile unstack"
        )
    },
    **dict.fromkeys(("concat", "concatenate"), lambda on, xs, axis=0: on.xp.concat(xs, axis=axis)),
    **dict.fromkeys(("permute_dims", "transpose"), _transpose),
    "amax": partial(_reduction, "max"),
    "amin": partial(_reduction, "min"),
    "append": lambda on, x, values, axis=None: on.xp.concat([x, values], axis=axis),
    "array": _array,
    "average": _average,
    "block": _block,
    "clip": _clip,
    "copy": lambda on, x: on.finish(x),
    "count_nonzero": partial(_reduction, "count_nonzero"),
    "cross": lambda on, a, b, *, axis=-1: linalg.cross(a, b, axis=axis),
    "cumprod": partial(_running, "cumulative_prod"),
    "cumsum": partial(_running, "cumulative_sum"),
    "degrees": _common.SHARED["rad2deg"],
    "delete": _delete,
    "diagonal": lambda on, x, offset=0, axis1=0, axis2=1: _common.diagonal(
        on, x, offset, axis1, axis2
    ),
    "diff": lambda on, x, n=1, axis=-1: on.xp.diff(x, n=n, axis=axis),
    "dot": _dot,
    "einsum": lambda on, subscripts, *operands, optimize=False: _common.einsum(
        on, subscripts, *operands
    ),
    "eye": lambda on, N, M=None, k=0, dtype=None: on.xp.eye(N, M, k=k, dtype=dtype),
    "flip": lambda on, x, axis=None: on.xp.flip(x, axis=axis),
    "full": lambda on, shape, fill_value, dtype=None: on.xp.full(shape, fill_value, dtype=dtype),
    "full_like": lambda on, x, fill_value, dtype=None: on.xp.full_like(x, fill_value, dtype=dtype),
    "get_array_module": lambda on, *arrays: on.namespace,
    "gradient": _gradient,
    "identity": lambda on, n, dtype=None: on.xp.eye(n, dtype=dtype),
    "iscomplexobj": lambda on, x: on.xp.isdtype(x.dtype, "complex floating"),
    "logaddexp.reduce": _common.logsumexp,
    "matvec": lambda on, a, x: (a @ x[..., None])[..., 0],
    "median": _median,
    "nan_to_num": lambda on, x, **fills: _common.nan_to_num(on, x, **fills),
    "ndim": lambda on, x: x.ndim,
    "outer": lambda on, a, b: linalg.outer(on.xp.reshape(a, -1), on.xp.reshape(b, -1)),
    "pad": _pad,
    "ptp": lambda on, x, axis=None, *, keepdims=False: (
        on.xp.max(x, axis=axis, keepdims=keepdims) - on.xp.min(x, axis=axis, keepdims=keepdims)
    ),
    "radians": _common.SHARED["deg2rad"],
    "repeat": lambda on, x, repeats, axis=None: on.xp.repeat(x, repeats, axis=axis),
    "reshape": lambda on, x, shape: on.xp.reshape(x, shape),
    "roll": lambda on, x, shift, axis=None: on.xp.roll(x, shift, axis=axis),
    "shape": lambda on, x: x.shape,
    "size": lambda on, x: math.prod(x.shape),
    "split": _split,
    "squeeze": _squeeze,
    "stack": lambda on, arrays, axis=0: on.xp.stack(arrays, axis=axis),
    "take": lambda on, x, indices, axis=None: on.xp.take(
        _flat_unless(on, x, axis), indices, axis=axis
    ),
    "tensordot": lambda on, a, b, axes=2: linalg.tensordot(a, b, axes=axes),
    "trace": lambda on, x, offset=0, axis1=0, axis2=1: on.xp.sum(
        _common.diagonal(on, x, offset, axis1, axis2), axis=-1
    ),
    "tril": lambda on, x, k=0: on.xp.tril(x, k=k),
    "triu": lambda on, x, k=0: on.xp.triu(x, k=k),
    "vecdot": ours("vecdot"),
    "vecmat": lambda on, x, a: (on.xp.conj(x)[..., None, :] @ a)[..., 0, :],
    **{
        f"linalg.{x}": ours(x)
        for x in graph.names("diagonal matrix_norm matrix_transpose outer solve tensordot trace")
    },
    **{f"linalg.{x}": partial(_depends_on_values, x) for x in ("eig", "eigvals")},
    "linalg.matrix_rank": _matrix_rank,
    "linalg.pinv": _pinv,
    "linalg.qr": _qr,
    "linalg.svd": _svd,
}

_METHODS: Table = {
    **{
        name: FUNCTIONS[name]
        for name in graph.names(
            "all any argmax argmin argsort clip conj conjugate copy cumprod cumsum diagonal dot "
            "max mean min prod ravel repeat round squeeze std sum swapaxes take trace var"
        )
    },
    "astype": lambda on, x, dtype, *, copy=True: on.xp.astype(x, dtype, copy=copy),
    "flatten": lambda on, x: on.xp.reshape(x, -1, copy=True),
    "reshape": lambda on, x, *shape: on.xp.reshape(x, sizes(shape)),
    "transpose": lambda on, x, *axes: _transpose(on, x, sizes(axes) or None),
}

PROPERTIES: Table = {
    "T": _common.reversed_axes,
    "imag": FUNCTIONS["imag"],
    "real": FUNCTIONS["real"],
    "size": FUNCTIONS["size"],
}
