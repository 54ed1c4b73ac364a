"""torch's functions and methods. Their `dim` and `keepdim` arrive as `axis` and `keepdims`."""

import math
import operator
from collections import namedtuple
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from xla_linalg_backends.core.shapes import normalized_axes
from xla_linalg_backends.fusion import graph, indexing
from xla_linalg_backends.fusion.arrays import ARITHMETIC, COMPARISONS, TraceError, View, unknown
from xla_linalg_backends.fusion.backpropagation import varying
from xla_linalg_backends.fusion.recording import Recording as On

from .. import linalg
from . import _common, _torch_linalg
from ._common import Array, Table, binary, sizes, standard

_KEYWORDS = {"dim": "axis", "keepdim": "keepdims", "input": "x", "tensors": "xs"} | dict.fromkeys(
    ("exponent", "mat2"), "other"
)
# With these values, a keyword changes nothing.
_IDLE = {
    **dict.fromkeys(("check_errors", "hermitian", "requires_grad"), False),
    **dict.fromkeys(("driver", "reduce", "size_average", "weight"), None),
}
_IGNORED = graph.names("_stacklevel compute_mode memory_format non_blocking")

Chosen = namedtuple("Chosen", "values indices")


def find(function: Any) -> tuple[str, Any]:
    """Return its name, and what stands for it."""
    name = function.__name__
    if getattr(function, "__qualname__", "").startswith(("Tensor", "_TensorBase")):
        return f"Tensor.{name}", method(name)
    name = (
        name.replace("linalg_", "linalg.").replace("special_", "special.").replace("fft_", "fft.")
    )
    return f"torch.{name}", FUNCTIONS.get(name)


def method(name: str) -> Any:
    if name.endswith("_") and not name.endswith("__"):
        function = _WRITERS.get(name) or _METHODS.get(name[:-1])
        return function and partial(_in_place, function)
    return _METHODS.get(name)


def _in_place(function: Any, on: On, x: Array, *args: Any, **kwargs: Any) -> Array:
    new = function(on, x, *args, **kwargs)
    if new.shape != x.shape:
        raise unknown("a change of shape in place")
    return on.update(on.array(x), new)


def keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    idle = _IGNORED | {name for name, x in _IDLE.items() if given.get(name, ...) is x}
    return {_KEYWORDS.get(name, name): x for name, x in given.items() if name not in idle}


def _as(on: On, x: Array, dtype: Any) -> Array:
    return on.xp.asarray(x, dtype=dtype)


# Reductions


def _axes(axis: Any) -> Any:
    return None if isinstance(axis, Sequence) and not axis else axis


def _reduction(
    name: str, on: On, x: Array, axis: Any = None, keepdims: bool = False, *, dtype: Any = None
) -> Array:
    result = getattr(on.xp, name)(_as(on, x, dtype), axis=_axes(axis), keepdims=keepdims)
    return _as(on, result, dtype)


def _extreme(
    name: str, on: On, x: Array, axis: Any = None, keepdims: bool = False, *, other: Array = None
) -> Any:
    xp, axis = on.xp, axis if other is None else other
    if axis is None:
        return getattr(xp, name)(x)
    if not isinstance(axis, int):
        return on.operator(f"{name}imum", x, axis)
    places = getattr(xp, f"arg{name}")(x, axis=axis, keepdims=True)
    pair = xp.take_along_axis(x, places, axis=axis), places
    return Chosen(*(y if keepdims else xp.squeeze(y, axis) for y in pair))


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


def _softmax(on: On, x: Array, axis: int, dtype: Any = None) -> Array:
    x = _as(on, x, dtype)
    weights = on.xp.exp(x - _common.top(on, x, axis))
    return weights / on.xp.sum(weights, axis=axis, keepdims=True)


def _log_softmax(on: On, x: Array, axis: int, dtype: Any = None) -> Array:
    x = _as(on, x, dtype)
    shifted = x - _common.top(on, x, axis)
    return shifted - _common.log_of_sum(on, shifted, axis)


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
    return Chosen(*(_narrow(on, y, axis, 0, k) for y in _sort(on, x, axis, largest)))


def _norm(
    on: On, x: Array, p: Any = "fro", axis: Any = None, keepdims: bool = False, dtype: Any = None
) -> Array:
    if p == "nuc":
        return linalg.norm(_as(on, x, dtype), ord=p, axis=axis, keepdims=keepdims)
    order = 2 if p is None or p == "fro" else p
    return linalg.vector_norm(_as(on, x, dtype), ord=order, axis=axis, keepdims=keepdims)


def _normalize(on: On, x: Array, p: float = 2, axis: int = 1, eps: float = 1e-12) -> Array:
    return x / on.xp.clip(_norm(on, x, p, axis, True), min=eps)


# Elementwise functions


def _scaled(name: str, on: On, x: Array, other: Array, *, alpha: Any = None) -> Array:
    return on.operator(name, x, other if alpha is None else other * alpha)


def _divide(on: On, x: Array, other: Array, *, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "trunc":
        raise unknown("a division with rounding_mode='trunc'")
    return on.operator("floor_divide" if rounding_mode else "divide", x, other)


def _sigmoid(on: On, x: Array) -> Array:
    """Neither `exp` nor the derivative can overflow."""
    small = on.xp.exp(on.xp.where(x < 0, x, -x))
    return on.xp.where(x < 0, small, 1) / (1 + small)


def _softplus(on: On, x: Array, beta: float = 1, threshold: float = 20) -> Array:
    xp, is_linear = on.xp, x * beta > threshold
    return xp.where(is_linear, x, xp.log1p(xp.exp(xp.where(is_linear, 0, x * beta))) / beta)


def _complex(on: On, real: Array, imag: Array) -> Array:
    """An infinite imaginary part times 1j would spoil the real part."""
    xp = on.xp
    imaginary = xp.where(xp.isinf(imag), 0, imag) * 1j
    for end in (math.inf, -math.inf):
        imaginary = xp.where(imag == end, complex(0, end), imaginary)
    return real + imaginary


def _masked_fill(on: On, x: Array, mask: Array, value: Any) -> Array:
    return on.xp.where(mask, _as(on, value, x.dtype), x)


def _linear(on: On, x: Array, weight: Array, bias: Array = None) -> Array:
    product = on.operator("matmul", x, _common.reversed_axes(on, weight))
    return product if bias is None else product + bias


def _added_product(on: On, x: Array, a: Array, b: Array, *, beta: Any = 1, alpha: Any = 1) -> Array:
    product = on.operator("matmul", a, b) * alpha
    return product if beta == 0 else x * beta + product


def _xlogy(on: On, x: Array, y: Array) -> Array:
    x, y = on.array(x), on.array(y)
    return on.xp.where(
        (x == 0) & ~on.xp.isnan(y), 0, x * on.xp.log(on.xp.where((x == 0) & (y <= 0), 1, y))
    )


def _normal_cdf(on: On, x: Array) -> Array:
    return 0.5 * _common.unary("erfc", on, x * -math.sqrt(0.5))


def _gelu(on: On, x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + on.xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    if approximate != "none":
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', but got {approximate!r}.")
    return x * _normal_cdf(on, x)


def _elu(on: On, x: Array, alpha: float = 1.0) -> Array:
    return on.xp.where(x > 0, x, alpha * on.xp.expm1(on.xp.where(x > 0, 0, x)))


def _reduced(on: On, terms: Array, reduction: str) -> Array:
    return terms if reduction == "none" else getattr(on.xp, reduction)(terms)


def _loss(name: str, on: On, x: Array, target: Array, *, reduction: str = "mean") -> Array:
    return _reduced(on, getattr(on.xp, name)(x - target), reduction)


def _huber(on: On, x: Array, target: Array, *, reduction: str = "mean", delta: float = 1) -> Array:
    size = abs(x - target)
    terms = on.xp.where(size < delta, size * size / 2, delta * (size - delta / 2))
    return _reduced(on, terms, reduction)


def _smooth_l1(
    on: On, x: Array, target: Array, *, reduction: str = "mean", beta: float = 1
) -> Array:
    if beta == 0:
        return _loss("abs", on, x, target, reduction=reduction)
    return _huber(on, x, target, reduction=reduction, delta=beta) / beta


def _cosine_similarity(on: On, a: Array, b: Array, axis: int = 1, eps: float = 1e-8) -> Array:
    a, b = (_normalize(on, x, 2, axis, eps) for x in on.xp.broadcast_arrays(a, b))
    return on.xp.sum(a * b, axis=axis)


def _layer_norm(
    on: On,
    x: Array,
    shape: Sequence[int],
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
) -> Array:
    over = {"axis": tuple(range(-len(shape), 0)), "keepdims": True}
    y = (x - on.xp.mean(x, **over)) / on.xp.sqrt(on.xp.var(x, **over) + eps)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


# Random numbers. These really draw, which shows that the function must run unfused.


def _drawn_like(name: str, on: On, x: Array, *, dtype: Any = None) -> Array:
    return getattr(on.target.xp, name)(x.shape, dtype=dtype or x.dtype, device=x.device)


def _dropout(on: On, x: Array, p: float = 0.5, training: bool = True) -> Array:
    if not training or p == 0:
        return x
    torch = on.target.xp
    return x * torch.dropout(torch.ones(x.shape, dtype=x.dtype, device=x.device), float(p), True)


# Shapes


def _pad(on: On, x: Array, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Array:
    if mode != "constant":
        raise unknown(f"padding with mode={mode!r}")
    widths = [pad[start : start + 2] for start in reversed(range(0, len(pad), 2))]
    return _common.padded(on, x, widths, 0 if value is None else value)


def _one_hot(on: On, x: Array, num_classes: int) -> Array:
    if num_classes < 0:
        raise unknown("one_hot without num_classes")
    return on.convert(x[..., None] == on.xp.arange(num_classes), "int64")


def _diag_embed(on: On, x: Array, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    return on.xp.moveaxis(_common.embedded(on, x, offset), (-2, -1), (dim1, dim2))


def _block_diag(on: On, *given: Array) -> Array:
    blocks = [_common.at_least(on, x, 2) for x in given]
    *starts, width = accumulate((x.shape[1] for x in blocks), initial=0)
    return on.xp.concat(
        [
            _common.padded(on, x, [(start, width - start - x.shape[1])])
            for x, start in zip(blocks, starts, strict=True)
        ]
    )


def _squeeze(on: On, x: Array, axis: Any = None) -> Array:
    axes = range(x.ndim) if axis is None else sizes([axis])
    return on.xp.squeeze(x, [i for i in axes if x.ndim and x.shape[i] == 1])


def _view(on: On, x: Array, *shape: Any) -> Array:
    """Unlike `reshape`, it never copies, so a write to it reaches `x`."""
    x = on.array(x)
    y = on.xp.reshape(x, sizes(shape))

    def write(new: Array) -> None:
        x.overwrite(graph.reshape(new.node, x.shape))

    return x.sharing(y.node, View(partial(_view, on, x, y.shape), write))


def _flatten(on: On, x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    shape = x.shape or (1,)
    start, end = start_dim % len(shape), end_dim % len(shape) + 1
    return on.xp.reshape(x, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


def _unflatten(on: On, x: Array, axis: int, sizes: Sequence[int]) -> Array:
    return on.xp.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis:][1:]))


def _expand(on: On, x: Array, *given: Any) -> Array:
    shape = sizes(given)
    return on.xp.broadcast_to(
        x, [x.shape[i] if n == -1 else n for i, n in enumerate(shape, -len(shape))]
    )


def _narrow(on: On, x: Array, axis: int, start: int, length: int) -> Array:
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
    src, axis = _as(on, value if src is None else src, y.dtype), axis % y.ndim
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
    return on.wrap(write(x, index, _as(on, source, x.dtype), axis))


def _index_add(
    on: On, x: Array, axis: int, index: Array, source: Array, *, alpha: Any = None
) -> Array:
    terms = source if alpha is None else on.array(source) * alpha
    return _by_index(indexing.added_along_axis, on, x, axis, index, terms)


def _diagonal(on: On, x: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    return _common.diagonal(on, x, offset, dim1, dim2)


def _adjoint(on: On, x: Array) -> Array:
    return on.xp.conj(x.mT)


# Making and converting


def _filled(
    value: float, on: On, *shape: Any, size: Any = None, dtype: Any = None, device: Any = None
) -> Array:
    return on.xp.full(sizes(shape) if size is None else size, value, dtype=dtype, device=device)


def _new(function: Any, on: On, x: Array, *args: Any, dtype: Any = None, **kwargs: Any) -> Array:
    return function(on, *args, dtype=dtype or x.dtype, **kwargs)


def _tensor(on: On, data: Any, dtype: Any = None, device: Any = None) -> Array:
    return on.detach(on.xp.asarray(data, dtype=dtype, device=device, copy=True))


def _to(
    on: On, x: Array, *args: Any, dtype: Any = None, device: Any = None, copy: bool = False
) -> Array:
    for arg in args:
        if hasattr(arg, "shape"):
            dtype, device = arg.dtype, arg.device
        elif type(arg).__name__ == "dtype":
            dtype = arg
        else:
            device = arg
    return on.xp.asarray(x, dtype=dtype, device=device, copy=copy)


def _requires_grad(on: On, x: Array) -> bool:
    leaves = [y.node for y in on.inputs if getattr(y.value, "requires_grad", False)]
    return x.node in leaves or (on.records and x.node in varying([x.node], leaves))


def _changes_more_than_values(on: On, x: Array, *args: Any) -> Any:
    raise unknown("a transpose or a detach in place")


def _validates(on: On, x: Array) -> Any:
    raise TraceError(
        "a distribution checks its arguments' values, which are not known yet. Give it "
        "validate_args=False."
    )


def _reads_values(name: str, on: On, x: Array) -> Any:
    raise TraceError(
        f"it calls .{name}(), but the values are not known yet. Keep them in a tensor, or read "
        "them outside the fused function."
    )


FUNCTIONS: Table = {
    **_common.SHARED,
    **_torch_linalg.FUNCTIONS,
    **_common.elementwise_table(
        **COMPARISONS,
        conj_physical="conj",
        mul="multiply",
        neg="negative",
        sgn="sign",
    ),
    **{
        x: partial(_reduction, x) for x in ("all", "any", "argmax", "argmin", "mean", "prod", "sum")
    },
    **{x: partial(_extreme, x) for x in ("max", "min")},
    **{x: partial(_spread, x) for x in ("std", "var")},
    **{x: partial(binary, "matmul") for x in ("bmm", "dot", "mm", "mv")},
    **{x: partial(_filled, float(x == "ones")) for x in ("empty", "ones", "zeros")},
    **{
        x: partial(standard, x)
        for x in ("asarray", "empty_like", "full_like", "ones_like", "zeros_like")
    },
    **{x: partial(_drawn_like, x.removesuffix("_like")) for x in ("rand_like", "randn_like")},
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _added_product),
    **dict.fromkeys(
        ("cat", "concat", "concatenate"), lambda on, xs, axis=0: on.xp.concat(xs, axis=axis)
    ),
    **dict.fromkeys(("clamp", "clip"), lambda on, x, min=None, max=None: on.xp.clip(x, min, max)),
    **dict.fromkeys(("div", "divide"), _divide),
    **dict.fromkeys(("sub", "subtract"), partial(_scaled, "subtract")),
    **dict.fromkeys(("sigmoid", "special.expit"), _sigmoid),
    **dict.fromkeys(("logsumexp", "special.logsumexp"), _common.logsumexp),
    **{f"{x}_mean": partial(_with_mean, x) for x in ("std", "var")},
    **{x: partial(_common.unary, x) for x in graph.SPECIAL},
    **dict.fromkeys(("index_copy", "index_fill"), partial(_by_index, indexing.put_along_axis)),
    "_is_all_true": _validates,
    "add": partial(_scaled, "add"),
    "addcdiv": lambda on, x, a, b, *, value=1: x + value * a / b,
    "addcmul": lambda on, x, a, b, *, value=1: x + value * a * b,
    "adjoint": _adjoint,
    "amax": partial(_reduction, "max"),
    "amin": partial(_reduction, "min"),
    "argsort": _argsort,
    "as_tensor": lambda on, x, dtype=None, device=None: on.xp.asarray(
        x, dtype=dtype, device=device
    ),
    "block_diag": _block_diag,
    "broadcast_tensors": lambda on, *xs: on.xp.broadcast_arrays(*xs),
    "cdist": lambda on, a, b, p=2: _norm(on, a[..., None, :] - b[..., None, :, :], p, -1),
    "chunk": lambda on, x, chunks, axis=0: _split(on, x, -(-x.shape[axis] // chunks), axis),
    "clamp_max": lambda on, x, max: on.xp.clip(x, max=max),
    "clamp_min": lambda on, x, min: on.xp.clip(x, min=min),
    "clone": lambda on, x: on.finish(x),
    "complex": _complex,
    "cosine_similarity": _cosine_similarity,
    "count_nonzero": partial(_reduction, "count_nonzero"),
    "cumprod": lambda on, x, axis, *, dtype=None: on.xp.cumulative_prod(x, axis=axis, dtype=dtype),
    "cumsum": lambda on, x, axis, *, dtype=None: on.xp.cumulative_sum(x, axis=axis, dtype=dtype),
    "detach": lambda on, x: on.detach(x),
    "diag_embed": _diag_embed,
    "diagonal": _diagonal,
    "diff": lambda on, x, n=1, axis=-1: on.xp.diff(x, n=n, axis=axis),
    "dist": lambda on, x, other, p=2: _norm(on, x - other, p),
    "dropout": _dropout,
    "elu": _elu,
    "eye": lambda on, n, m=None, *, dtype=None, device=None: on.xp.eye(
        n, m, dtype=dtype, device=device
    ),
    "flatten": _flatten,
    "flip": lambda on, x, dims: on.xp.flip(x, axis=dims),
    "full": lambda on, size, fill_value, **place: on.xp.full(size, fill_value, **place),
    "gather": _gather,
    "gelu": _gelu,
    "huber_loss": _huber,
    "index_add": _index_add,
    "index_select": lambda on, x, axis, index: on.xp.take(x, index, axis=axis),
    "is_complex": lambda on, x: x.dtype.is_complex,
    "is_floating_point": lambda on, x: x.dtype.is_floating_point,
    "l1_loss": partial(_loss, "abs"),
    "layer_norm": _layer_norm,
    "leaky_relu": lambda on, x, negative_slope=0.01: on.xp.where(x > 0, x, x * negative_slope),
    "lerp": lambda on, x, end, weight: x + weight * (end - x),
    "linear": _linear,
    "log_sigmoid": lambda on, x: -on.xp.logaddexp(-x, 0),
    "log_softmax": _log_softmax,
    "logit": lambda on, x: on.xp.log(x) - on.xp.log1p(-x),
    "masked_fill": _masked_fill,
    "meshgrid": lambda on, *xs, indexing="ij": on.xp.meshgrid(
        *sizes(xs), indexing=indexing or "ij"
    ),
    "movedim": _common.SHARED["moveaxis"],
    "mse_loss": partial(_loss, "square"),
    "nan_to_num": _common.nan_to_num,
    "narrow": _narrow,
    "norm": _norm,
    "normalize": _normalize,
    "numel": lambda on, x: math.prod(x.shape),
    "one_hot": _one_hot,
    "pad": _pad,
    "permute": lambda on, x, dims: on.xp.permute_dims(x, tuple(dims)),
    "polar": lambda on, abs, angle: _complex(on, abs * on.xp.cos(angle), abs * on.xp.sin(angle)),
    "relu": lambda on, x: on.xp.where(x <= 0, 0, x),
    "repeat_interleave": lambda on, x, repeats, axis=None: on.xp.repeat(x, repeats, axis=axis),
    "reshape": lambda on, x, shape: on.xp.reshape(x, shape),
    "result_type": lambda on, x, other: on.operator("add", x, other).dtype,
    "roll": lambda on, x, shifts, dims=None: on.xp.roll(x, shifts, axis=dims),
    "rsqrt": lambda on, x: 1 / on.xp.sqrt(x),
    "scatter": partial(_scatter, indexing.put_along_axis),
    "scatter_add": partial(_scatter, indexing.added_along_axis),
    "select": lambda on, x, axis, index: on.array(x)[(*[slice(None)] * (axis % x.ndim), index)],
    "silu": lambda on, x: x * _sigmoid(on, x),
    "smooth_l1_loss": _smooth_l1,
    "softmax": _softmax,
    "softplus": _softplus,
    "sort": _sort,
    "split": _split,
    "squeeze": _squeeze,
    "stack": lambda on, xs, axis=0: on.xp.stack(xs, axis=axis),
    "swapdims": _common.swapaxes,
    "t": _common.reversed_axes,
    "take_along_dim": lambda on, x, indices, axis: on.xp.take_along_axis(x, indices, axis=axis),
    "tensor": _tensor,
    "tile": lambda on, x, dims: on.xp.tile(x, dims),
    "topk": _topk,
    "transpose": lambda on, x, dim0, dim1: _common.swapaxes(on, x, dim0, dim1),
    "tril": lambda on, x, diagonal=0: on.xp.tril(x, k=diagonal),
    "triu": lambda on, x, diagonal=0: on.xp.triu(x, k=diagonal),
    "unbind": lambda on, x, axis=0: on.xp.unstack(x, axis=axis),
    "unflatten": _unflatten,
    "unsqueeze": lambda on, x, axis: on.xp.expand_dims(x, axis),
    "view_as_complex": lambda on, x: x.sharing(_complex(on, x[..., 0], x[..., 1]).node),
    "view_as_real": lambda on, x: x.sharing(on.xp.stack([x.real, x.imag], axis=-1).node),
    "xlogy": _xlogy,
    "special.ndtr": _normal_cdf,
    "linalg.diagonal": partial(_diagonal, dim1=-2, dim2=-1),
}
FUNCTIONS |= {
    f"special.{x}": FUNCTIONS[x]
    for x in graph.names("erf erfc exp2 expm1 log1p log_softmax logit sinc softmax xlogy")
}
del FUNCTIONS["equal"]  # torch's compares whole tensors, and gives a bool.

_DTYPES = {
    "bfloat16": "bfloat16",
    "bool": "bool",
    "cdouble": "complex128",
    "cfloat": "complex64",
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "int": "int32",
    "long": "int64",
}
_NO_METHODS = graph.names("cat concat concatenate einsum empty eye full ones stack tensor zeros")

_METHODS: Table = {
    **{name: function for name, function in FUNCTIONS.items() if name not in _NO_METHODS},
    **{
        x: partial(lambda dtype, on, x: on.convert(x, dtype), dtype) for x, dtype in _DTYPES.items()
    },
    **{x: partial(_reads_values, x) for x in ("item", "numpy", "tolist")},
    **{
        f"new_{x}": partial(_new, FUNCTIONS[x])
        for x in ("empty", "full", "ones", "tensor", "zeros")
    },
    **dict.fromkeys(("reshape_as", "view_as"), lambda on, x, other: on.xp.reshape(x, other.shape)),
    **dict.fromkeys(("contiguous", "resolve_conj"), lambda on, x: x.sharing(x.node)),
    **dict.fromkeys(("repeat", "tile"), lambda on, x, *counts: on.xp.tile(x, sizes(counts))),
    **dict.fromkeys(("dim", "ndimension"), lambda on, x: x.ndim),
    **dict.fromkeys(("broadcast_to", "expand"), _expand),
    "cpu": lambda on, x: _to(on, x, "cpu"),
    "cuda": lambda on, x: _to(on, x, "cuda"),
    "expand_as": lambda on, x, other: on.xp.broadcast_to(x, other.shape),
    "flip": lambda on, x, *axes, dims=(): on.xp.flip(x, axis=sizes(axes) or dims),
    "nelement": FUNCTIONS["numel"],
    "permute": lambda on, x, *axes, dims=(): on.xp.permute_dims(x, sizes(axes or [dims])),
    "reshape": lambda on, x, *given, shape=(): on.xp.reshape(x, sizes(given or [shape])),
    "size": lambda on, x, axis=None: x.shape if axis is None else x.shape[axis],
    "to": _to,
    "type": _as,
    "type_as": lambda on, x, other: _as(on, x, other.dtype),
    "view": _view,
    "where": lambda on, x, condition, other: FUNCTIONS["where"](on, condition, x, other),
    # A real tensor's operators come this way, when the other operand is a stand-in.
    **{f"__{x}__": partial(binary, name) for x, name in (ARITHMETIC | COMPARISONS).items()},
    **{
        f"__r{x}__": partial(lambda name, on, x, other: on.operator(name, other, x), name)
        for x, name in (ARITHMETIC | {"div": "divide"}).items()
    },
    "__getitem__": lambda on, x, key: on.array(x)[key],
    "__setitem__": lambda on, x, key, value: on.array(x).__setitem__(key, value),
}

# These methods exist only in place.
_WRITERS: Table = {
    "copy_": lambda on, x, other: on.xp.broadcast_to(_as(on, other, x.dtype), x.shape),
    "fill_": lambda on, x, value: on.xp.full_like(x, value),
    "zero_": lambda on, x: on.xp.zeros_like(x),
    **dict.fromkeys(("detach_", "t_", "transpose_", "swapaxes_"), _changes_more_than_values),
}

PROPERTIES: Table = {
    "H": _adjoint,
    "T": _common.reversed_axes,
    "data": FUNCTIONS["detach"],
    "imag": FUNCTIONS["imag"],
    "is_cpu": lambda on, x: on.placement.type == "cpu",
    "is_cuda": lambda on, x: on.placement.type == "cuda",
    "mH": _adjoint,
    "real": FUNCTIONS["real"],
    "requires_grad": _requires_grad,
}
