"""Small array manipulations, for any library."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .types import Array

if TYPE_CHECKING:
    from .backend import Backend

_PRODUCT_ELEMENTS = 2**23  # 128 MiB of complex128


def identity_like(xp: Any, x: Array) -> Array:
    return xp.eye(*x.shape[-2:], dtype=x.dtype, device=x.device)


def is_complex(xp: Any, x: Array) -> bool:
    return bool(xp.isdtype(x.dtype, "complex floating"))


def adjoint(xp: Any, x: Array) -> Array:
    return xp.conj(x).mT if is_complex(xp, x) else x.mT


def hermitian_part(xp: Any, x: Array) -> Array:
    half = x * 0.5
    return half + adjoint(xp, half)


def mirrored(xp: Any, x: Array) -> Array:
    """Return the Hermitian matrix that has this lower triangle."""
    lower, strict = xp.tril(x), xp.tril(x, k=-1)
    if not is_complex(xp, x):
        return lower + strict.mT
    # The imaginary parts on the diagonal go, unless they are not finite.
    return strict + adjoint(xp, strict) + hermitian_part(xp, lower - strict)


def at_least(xp: Any, x: Array, bound: float) -> Array:
    """Raise smaller entries to a bound, and keep NaN. `xp.clip` would sync on CuPy."""
    return x.clip(bound, None) if hasattr(x, "clip") else xp.clip(x, min=bound)


def without_repeats(backend: Backend, x: Array, *, core_rank: int) -> Array:
    """Cut each batch axis of stride 0 to length 1, so that its values are not copied per batch."""
    strides = backend.strides(x)[: x.ndim - core_rank]
    # Each repeat of a watched array has a gradient of its own.
    if 0 not in strides or backend.records:
        return x
    return x[tuple(slice(None if stride else 1) for stride in strides)]


def dense_copy(backend: Backend, x: Array, device: str) -> Array:
    """Copy to new memory in C order, with no lazy conjugation left."""
    copy = backend.allocator(tuple(x.shape), backend.dtype_name(x.dtype), device)()
    copy[...] = x
    return copy


def converted(backend: Backend, x: Array, dtype: str) -> Array:
    """Convert to a dtype, and leave what is broadcast so."""
    distinct = without_repeats(backend, backend.adopt(x), core_rank=0)
    result = backend.convert(distinct, dtype)
    return result if result.shape == x.shape else backend.xp.broadcast_to(result, x.shape)


def largest_part(xp: Any, x: Array) -> Array:
    """Return max(|re|, |im|), which unlike the modulus cannot overflow."""
    return xp.maximum(xp.abs(xp.real(x)), xp.abs(xp.imag(x))) if is_complex(xp, x) else xp.abs(x)


def scaled(xp: Any, x: Array, factor: Array) -> Array:
    """Multiply by a real factor. A complex product would turn inf times its zero part into NaN."""
    if not is_complex(xp, x):
        return x * factor
    parts = xp.stack([x.real * factor, x.imag * factor], axis=-1)
    return (
        xp.view_as_complex(parts) if hasattr(xp, "view_as_complex") else parts.view(x.dtype)[..., 0]
    )


def times_power_of_two(xp: Any, x: Array, exponent: Array) -> Array:
    """Multiply in two steps, since the power alone may be out of range where the result is not."""
    widest = math.frexp(xp.finfo(x.dtype).max)[1] - 2
    half = xp.floor(exponent * 0.5)
    for part in (half, exponent - half):
        x = scaled(xp, x, xp.exp2(part.clip(-widest, widest)))
    return x


def power_of_two_below(xp: Any, magnitude: Array) -> Array:
    """Round down to a power of two, by which scaling is exact. Zero, inf and NaN give 1."""
    magnitude = xp.where(xp.isfinite(magnitude) & (magnitude > 0), magnitude, 1)
    return magnitude / (2 * xp.frexp(magnitude)[0])


def sum_of_products(xp: Any, a: Array, b: Array) -> Array:
    """Contract the last axes elementwise, a slice at a time so that broadcasting stays small."""
    outputs = math.prod(xp.broadcast_shapes(a.shape[:-1], b.shape[:-1]))
    if outputs * a.shape[-1] <= _PRODUCT_ELEMENTS:  # A traced batch size stays symbolic.
        return xp.sum(a * b, axis=-1, dtype=a.dtype)
    step = max(1, _PRODUCT_ELEMENTS // max(1, outputs))
    total = xp.sum(a[..., :step] * b[..., :step], axis=-1, dtype=a.dtype)
    for start in range(step, a.shape[-1], step):
        part = slice(start, start + step)
        total = total + xp.sum(a[..., part] * b[..., part], axis=-1, dtype=a.dtype)
    return total
