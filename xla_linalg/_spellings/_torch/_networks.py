"""The activations, layers and losses of `torch.nn.functional`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from xla_linalg_backends.fusion.arrays import unknown
from xla_linalg_backends.fusion.recording import Recording as On

from .. import _common
from .._common import Array, Table
from ._arithmetic import normal_cdf
from ._creation import as_dtype
from ._reductions import norm


def _sigmoid(on: On, x: Array) -> Array:
    """Neither `exp` nor the derivative can overflow."""
    small = on.xp.exp(on.xp.where(x < 0, x, -x))
    return on.xp.where(x < 0, small, 1) / (1 + small)


def _softplus(on: On, x: Array, beta: float = 1, threshold: float = 20) -> Array:
    xp, is_linear = on.xp, x * beta > threshold
    return xp.where(is_linear, x, xp.log1p(xp.exp(xp.where(is_linear, 0, x * beta))) / beta)


def _gelu(on: On, x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + on.xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    if approximate != "none":
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', but got {approximate!r}.")
    return x * normal_cdf(on, x)


def _elu(on: On, x: Array, alpha: float = 1.0) -> Array:
    return on.xp.where(x > 0, x, alpha * on.xp.expm1(on.xp.where(x > 0, 0, x)))


def _softmax(on: On, x: Array, axis: int, dtype: Any = None) -> Array:
    x = as_dtype(on, x, dtype)
    weights = on.xp.exp(x - _common.top(on, x, axis))
    return weights / on.xp.sum(weights, axis=axis, keepdims=True)


def _log_softmax(on: On, x: Array, axis: int, dtype: Any = None) -> Array:
    x = as_dtype(on, x, dtype)
    shifted = x - _common.top(on, x, axis)
    return shifted - _common.log_of_sum(on, shifted, axis)


def _linear(on: On, x: Array, weight: Array, bias: Array = None) -> Array:
    product = on.operator("matmul", x, _common.reversed_axes(on, weight))
    return product if bias is None else product + bias


def _normalize(on: On, x: Array, p: float = 2, axis: int = 1, eps: float = 1e-12) -> Array:
    return x / on.xp.clip(norm(on, x, p, axis, True), min=eps)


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


def _cosine_similarity(on: On, a: Array, b: Array, axis: int = 1, eps: float = 1e-8) -> Array:
    a, b = (_normalize(on, x, 2, axis, eps) for x in on.xp.broadcast_arrays(a, b))
    return on.xp.sum(a * b, axis=axis)


def _dropout(on: On, x: Array, p: float = 0.5, training: bool = True) -> Array:
    """It really draws, which shows that the function must run unfused."""
    if not training or p == 0:
        return x
    torch = on.target.xp
    return x * torch.dropout(torch.ones(x.shape, dtype=x.dtype, device=x.device), float(p), True)


def _one_hot(on: On, x: Array, num_classes: int) -> Array:
    if num_classes < 0:
        raise unknown("one_hot without num_classes")
    return on.convert(x[..., None] == on.xp.arange(num_classes), "int64")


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


FUNCTIONS: Table = {
    **dict.fromkeys(("sigmoid", "special.expit"), _sigmoid),
    "cosine_similarity": _cosine_similarity,
    "dropout": _dropout,
    "elu": _elu,
    "gelu": _gelu,
    "huber_loss": _huber,
    "l1_loss": partial(_loss, "abs"),
    "layer_norm": _layer_norm,
    "leaky_relu": lambda on, x, negative_slope=0.01: on.xp.where(x > 0, x, x * negative_slope),
    "linear": _linear,
    "log_sigmoid": lambda on, x: -on.xp.logaddexp(-x, 0),
    "log_softmax": _log_softmax,
    "mse_loss": partial(_loss, "square"),
    "normalize": _normalize,
    "one_hot": _one_hot,
    "relu": lambda on, x: on.xp.where(x <= 0, 0, x),
    "silu": lambda on, x: x * _sigmoid(on, x),
    "smooth_l1_loss": _smooth_l1,
    "softmax": _softmax,
    "softplus": _softplus,
}
