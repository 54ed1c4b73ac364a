"""What serving needs to know about tensors, and about the state that torch is in."""

from operator import attrgetter
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from xla_linalg_backends.torch import _compat
from xla_linalg_backends.torch.tracing import PLAIN_TYPES

from ._target import Target


class TorchTarget(Target):
    signs_lone_matrices = True
    describe = staticmethod(attrgetter("shape", "dtype", "is_cuda", "is_cpu", "requires_grad"))
    is_compiling = staticmethod(is_dynamo_compiling)
    has_modes = staticmethod(_compat.function_mode_is_on)
    mode: Any = staticmethod(torch.is_grad_enabled)

    def __init__(self, one_thread: bool = False) -> None:
        super().__init__("torch", *PLAIN_TYPES, one_thread=one_thread)

    @staticmethod
    def is_recording() -> bool:
        return _compat.function_mode_is_on() or _compat.jit_is_tracing()  # type: ignore[no-any-return]

    def must_see_calls(self) -> bool:
        return _compat.jit_is_tracing() or _compat.function_mode_watches()

    def replaced(self, replacement: Any) -> None:
        _compat.script_as(replacement, replacement.__wrapped__)
