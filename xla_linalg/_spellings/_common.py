"""What torch's and NumPy's spellings share. Each function takes the trace's backend first."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xla_linalg_backends.fusion import elementwise
from xla_linalg_backends.fusion.arrays import unknown
from xla_linalg_backends.fusion.backend import ELEMENTWISE
from xla_linalg_backends.fusion.graph import BINARY
from xla_linalg_backends.fusion.recording import Recording as On

from .. import linalg

Array = Any
Table = dict[str, Callable[..., Any]]


def ours(name: str) -> Callable[..., Any]:
    """Stand for a function of `linalg` whose arguments are the library's too."""
    return lambda on, *args, **kwargs: getattr(linalg, name)(*args, **kwargs)


def unary(name: str, on: On, x: Array, /) -> Array:
    return elementwise.apply(on, name, x)


def binary(name: str, on: On, x: Array, other: Array) -> Array:
    return on.operator(name, x, other)


def sizes(given: Sequence[Any]) -> tuple[int, ...]:
    """Take `f(2, 3)` and `f((2, 3))` alike."""
    return tuple(given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given)


def swapaxes(on: On, x: Array, axis1: int, axis2: int) -> Array:
    order = [*range(x.ndim)]
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return on.xp.permute_dims(x, tuple(order))


def reversed_axes(on: On, x: Array) -> Array:
    return on.xp.permute_dims(x, tuple(reversed(range(x.ndim))))


def diagonal(on: On, x: Array, offset: int, first: int, second: int) -> Array:
    return linalg.diagonal(on.xp.moveaxis(x, (first, second), (-2, -1)), offset=offset)


def embedded(on: On, x: Array, offset: int = 0) -> Array:
    """Return the matrices that have these diagonals."""
    square = on.xp.where(on.xp.eye(x.shape[-1], dtype=on.xp.bool), x[..., None, :], False)
    above, below = max(0, offset), max(0, -offset)
    return padded(on, square, [(below, above), (above, below)])


def diag(on: On, x: Array, k: int = 0) -> Array:
    return embedded(on, x, k) if x.ndim == 1 else on.finish(linalg.diagonal(x, offset=k))


def padded(on: On, x: Array, widths: Sequence[Sequence[int]], value: Any = 0) -> Array:
    """The widths, before and after, are those of the last axes."""
    x = on.finish(on.array(x))
    for axis, pair in enumerate(widths, x.ndim - len(widths)):
        if min(pair) < 0:
            raise unknown("padding by a negative width")
        shapes = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in pair)
        before, after = (on.xp.full(shape, value, dtype=x.dtype) for shape in shapes)
        x = on.xp.concat([before, x, after], axis=axis)
    return x


def extended(on: On, x: Array, widths: Sequence[Sequence[int]], mode: Any) -> Array:
    """The same with the array's own entries, by one of NumPy's modes."""
    x = on.finish(on.array(x))
    for axis, (before, after) in enumerate(widths, x.ndim - len(widths)):
        places = np.pad(np.arange(x.shape[axis]), (before, after), mode).tolist()
        ends = places[:before], places[len(places) - after :]
        first, last = ([part(on, x, axis, slice(k, k + 1)) for k in end] for end in ends)
        x = on.xp.concat([*first, x, *last], axis=axis)
    return x


def part(on: On, x: Array, axis: int, key: Any) -> Array:
    return on.array(x)[(*[slice(None)] * (axis % x.ndim), key, ...)]


def trapezoid(on: On, y: Array, x: Array = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = on.xp.moveaxis(y, axis, -1)
    if x is not None:
        x = on.array(x)
        dx = on.xp.diff(x if x.ndim == 1 else on.xp.moveaxis(x, axis, -1))
    return on.xp.sum((y[..., 1:] + y[..., :-1]) * dx, axis=-1) / 2


def standard(name: str, on: On, *args: Any, **kwargs: Any) -> Any:
    """Stand for a function whose arguments are those of the standard's."""
    return getattr(on.xp, name)(*args, **kwargs)


def einsum(on: On, subscripts: str, *operands: Array) -> Array:
    """The library gives a view if it only moves the entries of one operand."""
    y = linalg.einsum(subscripts, *operands)
    given, arrow, kept = subscripts.partition("->")
    labels = [x for x in given if x.isalpha()]
    sums = {*labels} - {*kept} if arrow else len({*labels}) < len(labels)
    return y if sums or len(operands) > 1 else on.array(operands[0]).sharing(y.node)


def _inner(on: On, a: Array, b: Array) -> Array:
    return a * b if 0 in (a.ndim, b.ndim) else linalg.tensordot(a, b, axes=([-1], [-1]))


def _isclose(on: On, a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8) -> Array:
    xp, b = on.xp, on.operand(b)
    return (a == b) | (xp.isfinite(b) & (xp.abs(a - b) <= atol + rtol * abs(b)))


def _column_stack(on: On, arrays: Sequence[Array]) -> Array:
    return on.xp.concat([at_least(on, x, 2).mT if x.ndim < 2 else x for x in arrays], axis=1)


def cut(on: On, x: Array, ends: Sequence[int], axis: int) -> list[Array]:
    return [part(on, x, axis, slice(*pair)) for pair in zip((0, *ends), (*ends, None), strict=True)]


def at_least(on: On, x: Array, rank: int) -> Array:
    x = on.array(x)
    return on.xp.reshape(x, (*[1] * (rank - x.ndim), *x.shape))


def _hstack(on: On, arrays: Sequence[Array]) -> Array:
    parts = [at_least(on, x, 1) for x in arrays]
    return on.xp.concat(parts, axis=min(1, parts[0].ndim - 1))


def _at_least_3d(on: On, x: Array) -> Array:
    x = at_least(on, x, 2)
    return x[..., None] if x.ndim == 2 else x


def _ignoring_nan(name: str, on: On, x: Array, other: Array) -> Array:
    x, other = on.array(x), on.operand(other)
    found = on.operator(name, x, other)
    choose = partial(elementwise.where, on, standard=False)
    return choose(on.xp.isnan(x), other, choose(on.xp.isnan(other), x, found))


def _nansum(on: On, x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return on.xp.sum(on.xp.where(on.xp.isnan(x), False, x), axis=axis, keepdims=keepdims)


def _nanmean(on: On, x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    total = _nansum(on, x, axis, keepdims=keepdims)
    dtype = total.dtype if elementwise.category(total.node.dtype) >= elementwise.REAL else None
    return total / on.xp.sum(~on.xp.isnan(x), axis=axis, dtype=dtype, keepdims=keepdims)


def top(on: On, x: Array, axis: Any) -> Array:
    """Return the greatest entry. Once that is subtracted, `exp` cannot overflow."""
    return on.xp.max(on.detach(on.array(x)), axis=axis, keepdims=True)


def log_of_sum(on: On, x: Array, axis: Any) -> Array:
    return on.xp.log(on.xp.sum(on.xp.exp(x), axis=axis, keepdims=True))


def logsumexp(on: On, x: Array, axis: Any, keepdims: bool = False) -> Array:
    shift = top(on, x, axis)
    shift = on.xp.where(on.xp.isinf(shift), 0, shift)
    total = log_of_sum(on, x - shift, axis) + shift
    if keepdims:
        return total
    return on.xp.squeeze(total, tuple(range(x.ndim)) if axis is None else axis)


def _kron(on: On, a: Array, b: Array) -> Array:
    a, b = at_least(on, a, b.ndim), at_least(on, b, a.ndim)
    left = on.xp.expand_dims(a, tuple(range(1, 2 * a.ndim, 2)))
    right = on.xp.expand_dims(b, tuple(range(0, 2 * a.ndim, 2)))
    return on.xp.reshape(left * right, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


def nan_to_num(on: On, x: Array, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    xp = on.xp
    if not xp.isdtype(x.dtype, "real floating"):
        raise TypeError(f"nan_to_num: fuse takes real floating dtypes only, but got {x.dtype}.")
    largest = float(xp.finfo(x.dtype).max)
    y = xp.where(x == math.inf, largest if posinf is None else posinf, x)
    y = xp.where(x == -math.inf, -largest if neginf is None else neginf, y)
    return xp.where(xp.isnan(x), nan, y)


def _sinc(on: On, x: Array) -> Array:
    angle = on.xp.where(x == 0, 1, x) * math.pi
    return on.xp.where(x == 0, 1, on.xp.sin(angle) / angle)


def _angle(on: On, x: Array) -> Array:
    """Its derivative at zero is zero, as in torch."""
    real, imag = on.xp.real(x), on.xp.imag(x)
    parts = [on.xp.where(x == 0, on.detach(part), part) for part in (imag, real)]
    return on.xp.atan2(*parts)


_ALIASES = {
    **{f"arc{name}": f"a{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2")},
    "absolute": "abs",
    "bitwise_not": "bitwise_invert",
    "true_divide": "divide",
}


def elementwise_table(**aliases: str) -> Table:
    names = {name: name for name in ELEMENTWISE} | _ALIASES | aliases
    return {own: partial(binary if name in BINARY else unary, name) for own, name in names.items()}


SHARED: Table = {
    "angle": _angle,
    "atleast_1d": lambda on, x: at_least(on, x, 1),
    "atleast_2d": lambda on, x: at_least(on, x, 2),
    "atleast_3d": _at_least_3d,
    "broadcast_to": lambda on, x, shape: on.xp.broadcast_to(x, shape),
    "column_stack": _column_stack,
    "deg2rad": lambda on, x: x * (math.pi / 180),
    "diag": diag,
    "dstack": lambda on, arrays: on.xp.concat([_at_least_3d(on, x) for x in arrays], axis=2),
    "exp2": lambda on, x: 2.0**x,
    "fliplr": lambda on, x: on.xp.flip(x, axis=1),
    "flipud": lambda on, x: on.xp.flip(x, axis=0),
    "fmax": partial(_ignoring_nan, "maximum"),
    "fmin": partial(_ignoring_nan, "minimum"),
    "hstack": _hstack,
    "inner": _inner,
    "isclose": _isclose,
    "kron": _kron,
    "matmul": partial(binary, "matmul"),
    "moveaxis": lambda on, x, source, destination: on.xp.moveaxis(x, source, destination),
    "nanmean": _nanmean,
    "nansum": _nansum,
    "rad2deg": lambda on, x: x * (180 / math.pi),
    "ravel": lambda on, x: on.xp.reshape(x, -1),
    "sinc": _sinc,
    "swapaxes": swapaxes,
    "trapezoid": trapezoid,
    "vdot": lambda on, a, b: linalg.vecdot(on.xp.reshape(a, -1), on.xp.reshape(b, -1)),
    "vstack": lambda on, arrays: on.xp.concat([at_least(on, x, 2) for x in arrays]),
    "where": lambda on, marks, x, other: elementwise.where(on, marks, x, other, standard=False),
    **{
        f"linalg.{name}": ours(name)
        for name in ("det", "inv", "matmul", "matrix_power", "multi_dot", "slogdet", "svdvals")
    },
    "linalg.cholesky": lambda on, x, *, upper=False: linalg.cholesky(x, upper=upper),
    "linalg.cond": lambda on, x, p=None: linalg.cond(x, p),
    "linalg.cross": lambda on, x, other, *, axis=-1: linalg.cross(x, other, axis=axis),
    "linalg.eigh": lambda on, x, UPLO="L": linalg.eigh(x, UPLO=UPLO),
    "linalg.eigvalsh": lambda on, x, UPLO="L": linalg.eigvalsh(x, UPLO=UPLO),
    "linalg.norm": lambda on, x, ord=None, axis=None, keepdims=False: linalg.norm(
        x, ord=ord, axis=axis, keepdims=keepdims
    ),
    "linalg.vecdot": lambda on, x, y, *, axis=-1: linalg.vecdot(x, y, axis=axis),
    "linalg.vector_norm": lambda on, x, ord=2, axis=None, keepdims=False: linalg.vector_norm(
        x, ord=ord, axis=axis, keepdims=keepdims
    ),
}
