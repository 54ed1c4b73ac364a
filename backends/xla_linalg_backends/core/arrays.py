"""Small array manipulations, for any library."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .dtypes import DOUBLE_OF_SINGLE, SINGLE_OF_DOUBLE
from .types import Array, Select

if TYPE_CHECKING:
    from .backend import Backend

PRODUCT_ELEMENTS = 2**23  # 128 MiB of complex128


def device_of(x: Array) -> Any:
    """Return None for one of JAX's tracers, which have no device. The library then chooses."""
    return getattr(x, "device", None)


def identity_like(xp: Any, x: Array) -> Array:
    return xp.eye(*x.shape[-2:], dtype=x.dtype, device=device_of(x))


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
    return clipped(xp, x, bound, None)


def without_repeats(backend: Backend, x: Array, *, core_rank: int) -> Array:
    """Cut each batch axis of stride 0 to length 1, so that its values are not copied per batch."""
    strides = backend.strides(x)[: x.ndim - core_rank]
    # Each repeat of a watched array has a gradient of its own.
    if 0 not in strides or backend.records:
        return x
    return x[(*(slice(None if stride else 1) for stride in strides), ...)]


def dense_copy(backend: Backend, x: Array, device: str) -> Array:
    """Copy to new memory in C order, with no lazy conjugation left."""
    copy = backend.allocator(tuple(x.shape), backend.dtype_name(x.dtype), device)()
    copy[...] = x
    return copy


def overwrite_marked(
    xp: Any, marks: Array, outputs: Sequence[Array], compute: Callable[[Select], Sequence[Array]]
) -> Sequence[Array]:
    """Compute the marked matrices of a batch again, and write them into arrays of the caller's.

    It is the only write in place that `ops` makes, and only where the backend `can_read` the marks.
    """
    if xp.any(marks):
        for y, better in zip(outputs, compute(lambda x: x[marks]), strict=True):
            y[marks] = better
    return outputs


def converted(backend: Backend, x: Array, dtype: str) -> Array:
    """Convert to a dtype, without expanding the axes that are broadcast."""
    distinct = without_repeats(backend, backend.adopt(x), core_rank=0)
    result = backend.convert(distinct, dtype)
    return result if result.shape == x.shape else backend.xp.broadcast_to(result, x.shape)


def in_double(
    backend: Backend, routine: Callable[..., Sequence[Array]], *arrays: Array
) -> list[Array]:
    """Call a routine with arrays of single precision widened, and round its results back."""

    def changed(x: Array, dtypes: dict[str, str]) -> Array:
        dtype = dtypes.get(backend.dtype_name(x.dtype))
        return converted(backend, x, dtype) if dtype else x

    if backend.dtype_name(arrays[0].dtype) not in DOUBLE_OF_SINGLE:
        return list(routine(*arrays))
    results = routine(*(changed(x, DOUBLE_OF_SINGLE) for x in arrays))
    return [changed(y, SINGLE_OF_DOUBLE) for y in results]


def at_full_precision(
    backend: Backend, routine: Callable[..., Sequence[Array]], *arrays: Array
) -> Sequence[Array]:
    """Run in double while TF32 or autocast is on, since neither applies to double."""
    single = backend.dtype_name(arrays[0].dtype) in DOUBLE_OF_SINGLE
    lowered = single and backend.routines.lowers_precision(arrays[0])
    return in_double(backend, routine, *arrays) if lowered else routine(*arrays)


def largest_part(xp: Any, x: Array) -> Array:
    """Return max(|re|, |im|), which unlike the modulus cannot overflow."""
    return xp.maximum(xp.abs(xp.real(x)), xp.abs(xp.imag(x))) if is_complex(xp, x) else xp.abs(x)


def taxicab(xp: Any, x: Array) -> Array:
    """Return |re| + |im|, which is much quicker to find than the modulus."""
    return xp.abs(xp.real(x)) + xp.abs(xp.imag(x)) if is_complex(xp, x) else xp.abs(x)


def _has_extensions(xp: Any) -> bool:
    """Say whether it is one of our adapters', which have more than the standard's functions."""
    return bool(xp.__name__.startswith(("array_api_compat.", "jax.")))


def scaled(xp: Any, x: Array, factor: Array) -> Array:
    """Multiply by a real factor. A complex product would turn inf times its zero part into NaN."""
    if not is_complex(xp, x):
        return x * factor
    real, imag = xp.real(x) * factor, xp.imag(x) * factor
    if _has_extensions(xp):
        parts = xp.stack([real, imag], axis=-1)
        return (
            xp.view_as_complex(parts)
            if hasattr(xp, "view_as_complex")
            else parts.view(x.dtype)[..., 0]
        )
    imaginary = xp.where(xp.isinf(imag), 0, imag) * 1j
    for end in (math.inf, -math.inf):
        imaginary = xp.where(imag == end, complex(0, end), imaginary)
    return real + imaginary


def binary_exponent(xp: Any, magnitude: Array) -> Array:
    """Return floor(log2), in floating point and with no derivative. Zero, inf and NaN give 0.

    Just below a power of two the logarithm may round up to it, which serves as well for scaling.
    """
    return xp.floor(xp.log2(xp.where((magnitude > 0) & (magnitude < math.inf), magnitude, 1)))


def power_of_two(xp: Any, exponent: Array) -> Array:
    """Return 2^exponent exactly, clipped so that it and its reciprocal are normal numbers."""
    widest = math.frexp(xp.finfo(exponent.dtype).max)[1] - 2.0
    exponent = clipped(xp, exponent, -widest, widest)
    # CUDA's `pow` is not exact.
    return xp.exp2(exponent) if _has_extensions(xp) else 2.0**exponent


def clipped(xp: Any, x: Array, low: float | None, high: float | None) -> Array:
    """Clip, keeping NaN. It prefers the array's method, since `xp.clip` syncs on CuPy."""
    return x.clip(low, high) if hasattr(x, "clip") else xp.clip(x, low, high)


def times_power_of_two(xp: Any, x: Array, exponent: Array) -> Array:
    """Multiply in two steps, since the power alone may be out of range where the result is not."""
    half = xp.floor(exponent * 0.5)
    for part in (half, exponent - half):
        x = scaled(xp, x, power_of_two(xp, part))
    return x


def power_of_two_below(xp: Any, magnitude: Array) -> Array:
    """Round down to a power of two, by which scaling is exact. Zero, inf and NaN give 1."""
    return power_of_two(xp, binary_exponent(xp, magnitude))


def sum_of_products(xp: Any, a: Array, b: Array) -> Array:
    """Contract the last axes elementwise, a slice at a time so that broadcasting stays small."""
    outputs = math.prod(xp.broadcast_shapes(a.shape[:-1], b.shape[:-1]))
    if outputs * a.shape[-1] <= PRODUCT_ELEMENTS:  # A traced batch size stays symbolic.
        return xp.sum(a * b, axis=-1, dtype=a.dtype)
    step = max(1, PRODUCT_ELEMENTS // max(1, outputs))
    total = xp.sum(a[..., :step] * b[..., :step], axis=-1, dtype=a.dtype)
    for start in range(step, a.shape[-1], step):
        part = slice(start, start + step)
        total = total + xp.sum(a[..., part] * b[..., part], axis=-1, dtype=a.dtype)
    return total
