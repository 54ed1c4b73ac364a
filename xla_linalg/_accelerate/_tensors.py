"""What serving needs to know about tensors, and about the state that torch is in."""

from functools import cached_property
from operator import attrgetter
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from xla_linalg_backends import registry
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.torch import _compat
from xla_linalg_backends.torch.guards import keep, recall
from xla_linalg_backends.torch.tracing import PLAIN_TYPES, modes_are_on

from ._signs import in_place, vectors_of, with_fixed_signs
from ._target import Target


class TorchTarget(Target):
    describe = staticmethod(attrgetter("shape", "dtype", "is_cuda", "is_cpu", "requires_grad"))
    is_compiling = staticmethod(is_dynamo_compiling)
    has_modes = staticmethod(_compat.function_mode_is_on)
    repeats_later = staticmethod(_compat.in_checkpoint)
    mode: Any = staticmethod(torch.is_grad_enabled)

    def __init__(self, one_thread: bool = False) -> None:
        super().__init__("torch", *PLAIN_TYPES, one_thread=one_thread)

    @cached_property
    def _backend(self) -> Backend:
        """It is found late, since importing it can be what starts a target."""
        backend = registry.find(torch.Tensor)
        assert backend
        return backend

    @staticmethod
    def is_recording() -> bool:
        return _compat.function_mode_is_on() or _compat.jit_is_tracing()  # type: ignore[no-any-return]

    def must_see_calls(self) -> bool:
        return _compat.jit_is_tracing() or _compat.function_mode_watches()

    def with_signs(self, name: str, result: tuple[Any, ...]) -> Any:
        """A loop over small matrices comes here for each, so one test stands for all the rest."""
        backend, arrays = self._backend, vectors_of(result)
        if run := recall(backend.planner, name, arrays):
            run(arrays, False)
            return result
        if not (backend.is_plain(arrays[0]) and self.needs_signs(name, result)):
            return result
        if arrays[0].requires_grad and not modes_are_on():
            # torch's backward pass reads these very results, and holds for vectors of any sign.
            self.with_signs(name, tuple(y.data for y in result))
            return result
        if run := in_place(backend, name, arrays):
            keep(backend.planner, name, arrays, run)
        return with_fixed_signs(name, result)

    def replaced(self, replacement: Any) -> None:
        _compat.script_as(replacement, replacement.__wrapped__)
