"""Asks whether torch needs to see what happens to a tensor, which it cannot inside our kernels."""

import sys
from collections.abc import Sequence

import torch

from ..core.types import Array, Shape
from . import _compat
from ._compat import (
    dispatch_mode_count,
    dual_level,
    has_storage,
    is_batched_gradient,
    is_zero_tensor,
    jit_is_tracing,
    transforms_are_active,
)

PLAIN_TYPES = frozenset((torch.Tensor, torch.nn.Parameter))


def in_memory(x: Array) -> bool:
    """Say whether its values can be read at its pointer, unlike those of a wrapper or a fake."""
    return type(x) in PLAIN_TYPES and has_storage(x) and not (x.is_meta or is_zero_tensor(x))


def has_pointer(x: Array) -> bool:
    """Say whether it has a `data_ptr`. A subclass has one, unless it does its own dispatch."""
    if type(x) in PLAIN_TYPES:
        return in_memory(x)
    return has_storage(x) and not _compat.has_own_dispatch(x)


def any_distributed(arrays: Sequence[Array]) -> bool:
    """torch.distributed is slow to import, and no DTensor exists until it has been."""
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return kind is not None and any(isinstance(x, kind) for x in arrays)


def is_plain(x: Array) -> bool:
    return (
        not (needs_the_dispatcher([x]) or x.is_nested or transforms_are_active())
        and (x.is_cpu or x.is_cuda)
        # A checkpoint repeats its calls where no function mode applies, and needs the same graph.
        and not _compat.saved_tensors_are_hooked()
    )


def needs_the_dispatcher(arrays: Sequence[Array]) -> bool:
    return bool(dispatch_mode_count() or jit_is_tracing()) or not all(map(in_memory, arrays))


def is_watched(arrays: Sequence[Array]) -> bool:
    for x in arrays:
        if (x.requires_grad and torch.is_grad_enabled()) or not in_memory(x):
            return True
    return modes_are_on()


def modes_are_on() -> bool:
    """Say whether anything but reverse-mode autograd may be watching a plain tensor."""
    return bool(
        dual_level() >= 0 or transforms_are_active() or dispatch_mode_count() or jit_is_tracing()
    )


def only_autograd_may_watch(arrays: Sequence[Array]) -> bool:
    return not modes_are_on() and all(map(in_memory, arrays))


def expects_a_derivative(arrays: Sequence[Array]) -> bool:
    """Say whether a derivative is likely to be taken. It misses dual tensors in compiled code."""
    if dual_level() >= 0 or (
        transforms_are_active() and _compat.JVP in _compat.active_transforms()
    ):
        return True
    return torch.is_grad_enabled() and any(map(_requires_grad, arrays))


def _requires_grad(x: Array) -> bool:
    while not x.requires_grad and _compat.is_wrapped(x):
        x = _compat.unwrapped(x)
    return bool(x.requires_grad)


def beneath(x: Array) -> Array | None:
    while _compat.is_wrapped(x):
        x = _compat.unwrapped(x)
    return x if x.is_cpu and not needs_the_dispatcher([x]) else None


def tangent(x: Array) -> Array | None:
    if transforms_are_active():
        kind = _compat.active_transforms()[-1]
        if kind != _compat.JVP:
            return _mapped_tangent(x) if kind == _compat.VMAP else None
    elif dual_level() < 0:
        return None
    # The older vmap cannot unpack what it wraps, nor let a result depend on its tangent.
    found = None if is_batched_gradient(x) else _compat.unpack_dual(x).tangent
    return None if found is None or is_batched_gradient(found) else found


def _mapped_tangent(x: Array) -> Array | None:
    """Look for it outside the innermost vmap, and map it as x is mapped."""
    mapping = _compat.innermost_transform()
    whole, axis = _compat.remove_batch_axis(x, mapping.level())
    with mapping.lower():
        found = tangent(whole)
    if found is None or axis is None:
        return found
    return _compat.add_batch_axis(found, axis, mapping.level())


def sizes(extents: Sequence[int]) -> Shape:
    """Return plain sizes. `torch.jit.trace` gives tensors; symbolic sizes must stay so."""
    return tuple(map(int, extents)) if jit_is_tracing() else tuple(extents)
