"""torch's elementwise functions and plain products."""

import math
from functools import partial
from typing import Any

from xla_linalg_backends.fusion import graph
from xla_linalg_backends.fusion.arrays import COMPARISONS, unknown
from xla_linalg_backends.fusion.recording import Recording as On

from .. import _common
from .._common import Array, Table, binary
from ._creation import as_dtype


def _scaled(name: str, on: On, x: Array, other: Array, *, alpha: Any = None) -> Array:
    return on.operator(name, x, other if alpha is None else other * alpha)


def _divide(on: On, x: Array, other: Array, *, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "trunc":
        raise unknown("a division with rounding_mode='trunc'")
    return on.operator("floor_divide" if rounding_mode else "divide", x, other)


def _complex(on: On, real: Array, imag: Array) -> Array:
    """An infinite imaginary part times 1j would spoil the real part."""
    xp = on.xp
    imaginary = xp.where(xp.isinf(imag), 0, imag) * 1j
    for end in (math.inf, -math.inf):
        imaginary = xp.where(imag == end, complex(0, end), imaginary)
    return real + imaginary


def _masked_fill(on: On, x: Array, mask: Array, value: Any) -> Array:
    return on.xp.where(mask, as_dtype(on, value, x.dtype), x)


def _added_product(on: On, x: Array, a: Array, b: Array, *, beta: Any = 1, alpha: Any = 1) -> Array:
    product = on.operator("matmul", a, b) * alpha
    return product if beta == 0 else x * beta + product


def _xlogy(on: On, x: Array, y: Array) -> Array:
    x, y = on.array(x), on.array(y)
    return on.xp.where(
        (x == 0) & ~on.xp.isnan(y), 0, x * on.xp.log(on.xp.where((x == 0) & (y <= 0), 1, y))
    )


def normal_cdf(on: On, x: Array) -> Array:
    return 0.5 * _common.unary("erfc", on, x * -math.sqrt(0.5))


FUNCTIONS: Table = {
    **_common.elementwise_table(
        **COMPARISONS,
        conj_physical="conj",
        mul="multiply",
        neg="negative",
        sgn="sign",
    ),
    **{x: partial(binary, "matmul") for x in ("bmm", "dot", "mm", "mv")},
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _added_product),
    **dict.fromkeys(("clamp", "clip"), lambda on, x, min=None, max=None: on.xp.clip(x, min, max)),
    **dict.fromkeys(("div", "divide"), _divide),
    **dict.fromkeys(("sub", "subtract"), partial(_scaled, "subtract")),
    **{x: partial(_common.unary, x) for x in graph.SPECIAL},
    "add": partial(_scaled, "add"),
    "addcdiv": lambda on, x, a, b, *, value=1: x + value * a / b,
    "addcmul": lambda on, x, a, b, *, value=1: x + value * a * b,
    "clamp_max": lambda on, x, max: on.xp.clip(x, max=max),
    "clamp_min": lambda on, x, min: on.xp.clip(x, min=min),
    "complex": _complex,
    "lerp": lambda on, x, end, weight: x + weight * (end - x),
    "logit": lambda on, x: on.xp.log(x) - on.xp.log1p(-x),
    "masked_fill": _masked_fill,
    "nan_to_num": _common.nan_to_num,
    "polar": lambda on, abs, angle: _complex(on, abs * on.xp.cos(angle), abs * on.xp.sin(angle)),
    "result_type": lambda on, x, other: on.operator("add", x, other).dtype,
    "rsqrt": lambda on, x: 1 / on.xp.sqrt(x),
    "view_as_complex": lambda on, x: x.sharing(_complex(on, x[..., 0], x[..., 1]).node),
    "view_as_real": lambda on, x: x.sharing(on.xp.stack([x.real, x.imag], axis=-1).node),
    "xlogy": _xlogy,
    "special.ndtr": normal_cdf,
}
