"""Asks whether torch needs to see what happens to a tensor, which it cannot inside our kernels."""

import torch
from torch._C import _functorch
from torch.autograd import forward_ad

from ..core.types import Array

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_transforms_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_jit_tracing = torch._C._is_tracing
_compiling = torch.compiler.is_compiling


def is_traced(x: Array) -> bool:
    return bool(
        _compiling()
        or type(x) not in _PLAIN_TYPES
        or forward_ad._current_level >= 0
        or _transforms_active()
        or _dispatch_modes()
        or _jit_tracing()
    )


def forward_mode_is_on() -> bool:
    return forward_ad._current_level >= 0


def is_tracked(x: Array) -> bool:
    return (x.requires_grad and torch.is_grad_enabled()) or is_traced(x)


def has_values(x: Array) -> bool:
    """Say whether Python may branch on the values without spoiling a trace."""
    if _compiling() or _dispatch_modes() or _jit_tracing() or x.is_meta:
        return False
    transforms = _functorch.get_interpreter_stack() or ()
    mapped = any(level.key() == _functorch.TransformType.Vmap for level in transforms)
    return not mapped and not isinstance(x, torch._subclasses.FakeTensor)
