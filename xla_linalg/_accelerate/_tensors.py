"""What serving needs to know about tensors, and about the state that torch is in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import attrgetter, mul
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from xla_linalg_backends.core.thread_variable import ThreadVariable
from xla_linalg_backends.core.types import Array
from xla_linalg_backends.torch import _compat
from xla_linalg_backends.torch.tracing import PLAIN_TYPES, any_distributed, in_memory, modes_are_on

from . import _signs
from ._refusals import TRACING
from ._replacing import Replacements, original_at
from ._serving import like
from ._sharing import Shared
from ._target import Target

_BMM = original_at(torch, "bmm")
_MATMULS = [original_at(x, "matmul") for x in (torch, torch.linalg, torch.Tensor)]
_MATMULS += [original_at(torch.Tensor, "__matmul__")]
_targets: list[Target] = []  # that are in place
_is_followed = ThreadVariable("xla_linalg_in_a_followed_checkpoint", False)


class TorchTarget(Target):
    describe = staticmethod(attrgetter("shape", "dtype", "is_cuda", "is_cpu", "requires_grad"))
    is_compiling = staticmethod(is_dynamo_compiling)
    has_modes = staticmethod(_compat.function_mode_is_on)
    without_modes = _compat.without_function_modes
    to_dlpack = staticmethod(torch.to_dlpack)  # type: ignore[attr-defined]
    sign_tests = (*Target.sign_tests, _compat.calls_are_watched)
    mode: Any = staticmethod(torch.is_grad_enabled)

    def __init__(self, one_thread: bool = False) -> None:
        super().__init__("torch", *PLAIN_TYPES, one_thread=one_thread)

    def replaced(self, replacement: Any) -> None:
        _compat.script_as(replacement, replacement.__wrapped__)

    @contextmanager
    def while_in_place(self) -> Iterator[None]:
        _targets.append(self)
        try:
            with _following_checkpoints():
                yield
        finally:
            _targets.remove(self)

    def for_stacks(self, original: Any) -> Any:
        """`matmul` takes longer to get there than `bmm` does to multiply a few matrices."""
        return _BMM if original in _MATMULS else None

    def must_see_calls(self) -> bool:
        has_modes = _compat.function_mode_is_on()
        return _compat.jit_is_tracing() or (has_modes and _compat.function_mode_watches())

    def fresh(self, result: Any) -> Any:
        """torch restricts what may be done to a view in place."""
        if isinstance(result, tuple):
            return like(result, [*map(self.fresh, result)])
        return result.clone() if _compat.is_view(result) else result

    def keeps_signs(self) -> str:
        """A checkpoint's two passes must agree, or its gradient is that of other vectors."""
        if _compat.jit_is_tracing() or (_compat.in_checkpoint() and not _is_followed.get()):
            return TRACING
        return super().keeps_signs()

    def can_turn(self, vectors: Array) -> bool:
        """A compiler's fake tensors are among the subclasses. A DTensor mixes with no other."""
        return isinstance(vectors, torch.Tensor) and (
            type(vectors) in PLAIN_TYPES or not any_distributed([vectors])
        )

    def turned(self, arrays: Sequence[Array], are_ours: bool) -> Sequence[Array]:
        first = arrays[0]
        if (
            is_dynamo_compiling()
            or modes_are_on()
            or not in_memory(first)
            or (first.requires_grad and (are_ours or _compat.saved_tensors_are_hooked()))
        ):
            return _signs.turned(torch, arrays, [x.detach() for x in arrays], mul)
        # torch's backward pass reads these very results, and holds for vectors of any sign.
        data = [x.data for x in arrays] if first.requires_grad else arrays
        if first.is_cpu and _signs.turn_capsules and not data[-1].is_conj():
            _signs.turn_capsules(*map(self.to_dlpack, data))
        else:
            _signs.turn_in_place(data)
        return arrays


def _followed(function: Callable[..., Any]) -> Callable[..., Any]:
    """A checkpoint may repeat its function in another thread, or after a handle is restored."""
    targets = [*_targets]

    def call(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack, _is_followed.set_to(True):
            for target in targets:
                stack.enter_context(target.in_place())
            return function(*args, **kwargs)

    return call


def _reentrant(original: Any, /, context: Any, function: Any, *args: Any) -> Any:
    return original(context, _followed(function), *args)


def _not_reentrant(original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Iterator[None]:
    """The forward pass runs while this generator is suspended."""
    with _is_followed.set_to(True):
        yield from original(_followed(function), *args, **kwargs)


_checkpoints = Replacements()
for _place, _follow in zip(_compat.checkpoints(), (_reentrant, _not_reentrant), strict=True):
    _checkpoints.add(*_place, partial(_follow, getattr(*_place)))
_following_checkpoints = Shared(partial(_checkpoints.in_place, False))
