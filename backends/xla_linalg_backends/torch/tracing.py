"""Asks whether torch needs to see what happens to a tensor, which it cannot inside our kernels."""

import sys
from collections.abc import Sequence

import torch
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad

from ..core.types import Array, Shape

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_dispatch_modes = torch._C._len_torch_dispatch_stack
_jit_tracing = torch._C._is_tracing
_has_storage = torch._C._has_storage
is_batched_gradient = _functorch.is_legacy_batchedtensor
transforms_are_active = torch._C._are_functorch_transforms_active


def in_memory(x: Array) -> bool:
    """Say whether its values lie behind its pointer. Those of a wrapper or a fake do not."""
    return type(x) in _PLAIN_TYPES and _has_storage(x) and not (x.is_meta or x._is_zerotensor())


def has_pointer(x: Array) -> bool:
    """Say whether it has a `data_ptr`. A subclass has one, unless it does its own dispatch."""
    if type(x) in _PLAIN_TYPES:
        return in_memory(x)
    return _has_storage(x) and not torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python)


def any_distributed(arrays: Sequence[Array]) -> bool:
    """torch.distributed is slow to import, and no DTensor exists until it has been."""
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return kind is not None and any(isinstance(x, kind) for x in arrays)


def is_plain(x: Array) -> bool:
    return (
        not (needs_the_dispatcher([x]) or x.is_nested or transforms_are_active())
        and (x.is_cpu or x.is_cuda)
        # A checkpoint repeats its calls where no function mode applies, and needs the same graph.
        and torch._C._autograd._top_saved_tensors_default_hooks(False) is None
    )


def values_are_fake() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def needs_the_dispatcher(arrays: Sequence[Array]) -> bool:
    return bool(_dispatch_modes() or _jit_tracing()) or not all(map(in_memory, arrays))


def is_watched(arrays: Sequence[Array]) -> bool:
    for x in arrays:
        if (x.requires_grad and torch.is_grad_enabled()) or not in_memory(x):
            return True
    return bool(
        forward_ad._current_level >= 0
        or transforms_are_active()
        or _dispatch_modes()
        or _jit_tracing()
    )


def expects_a_derivative(arrays: Sequence[Array]) -> bool:
    """Say whether a derivative is likely to be taken. It misses dual tensors in compiled code."""
    if forward_ad._current_level >= 0:
        return True
    if transforms_are_active():
        kinds = [level.key() for level in _functorch.get_interpreter_stack()]
        if _functorch.TransformType.Jvp in kinds:
            return True
    return torch.is_grad_enabled() and any(map(_requires_grad, arrays))


def _requires_grad(x: Array) -> bool:
    while not x.requires_grad and _functorch.is_functorch_wrapped_tensor(x):
        x = _functorch.get_unwrapped(x)
    return bool(x.requires_grad)


def beneath(x: Array) -> Array | None:
    while _functorch.is_functorch_wrapped_tensor(x):
        x = _functorch.get_unwrapped(x)
    return x if x.is_cpu and not needs_the_dispatcher([x]) else None


def tangent(x: Array) -> Array | None:
    if transforms_are_active():
        kind = _functorch.peek_interpreter_stack().key()
        if kind != _functorch.TransformType.Jvp:
            return _mapped_tangent(x) if kind == _functorch.TransformType.Vmap else None
    elif forward_ad._current_level < 0:
        return None
    # The older vmap cannot unpack what it wraps, nor let a result depend on its tangent.
    found = None if is_batched_gradient(x) else torch._unpack_dual(x, 0).tangent
    return None if found is None or is_batched_gradient(found) else found


def _mapped_tangent(x: Array) -> Array | None:
    """Look for it outside the innermost vmap, and map it as x is mapped."""
    mapping = retrieve_current_functorch_interpreter()
    whole, axis = _functorch._unwrap_batched(x, mapping.level())
    with mapping.lower():
        found = tangent(whole)
    if found is None or axis is None:
        return found
    return _functorch._add_batch_dim(found, axis, mapping.level())


def sizes(extents: Sequence[int]) -> Shape:
    """Return plain sizes. `torch.jit.trace` gives tensors; symbolic sizes must stay so."""
    return tuple(map(int, extents)) if _jit_tracing() else tuple(extents)
