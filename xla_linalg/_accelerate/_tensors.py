"""What serving needs to know about tensors, and about the state that torch is in."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter, mul
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from xla_linalg_backends.core.types import Array
from xla_linalg_backends.torch import _compat
from xla_linalg_backends.torch.tracing import PLAIN_TYPES, in_memory, modes_are_on

from . import _backward, _signs
from ._refusals import TRACING
from ._replacing import original_at
from ._serving import like
from ._tally import Tally
from ._target import Target

_PRODUCTS = torch.mm, original_at(torch, "bmm")
_MATMULS = [original_at(x, "matmul") for x in (torch, torch.linalg, torch.Tensor)]
_MATMULS += [original_at(torch.Tensor, "__matmul__")]


class TorchTarget(Target):
    describe = staticmethod(attrgetter("shape", "dtype", "is_cuda", "is_cpu", "requires_grad"))
    is_compiling = staticmethod(is_dynamo_compiling)
    has_modes = staticmethod(_compat.function_mode_is_on)
    without_modes = _compat.without_function_modes
    to_dlpack = staticmethod(torch.to_dlpack)  # type: ignore[attr-defined]
    sign_tests = (*Target.sign_tests, *_compat.WATCHERS)
    mode: Any = staticmethod(torch.is_grad_enabled)

    def __init__(self, one_thread: bool = False) -> None:
        super().__init__("torch", *PLAIN_TYPES, one_thread=one_thread)

    def replaced(self, replacement: Any) -> None:
        _compat.script_as(replacement, replacement.__wrapped__)

    def while_in_place(self) -> AbstractContextManager[object]:
        return _backward.followed(self)

    @contextmanager
    def serving(self, tally: Tally) -> Iterator[None]:
        with _backward.begun(self), super().serving(tally):
            yield

    def shortcuts(self, original: Any) -> tuple[Any, ...]:
        """`matmul` takes longer to get to these than they do to multiply small matrices."""
        return _PRODUCTS if original in _MATMULS else ()

    def must_see_calls(self) -> bool:
        has_modes = _compat.function_mode_is_on()
        return _compat.jit_is_tracing() or (has_modes and _compat.function_mode_watches())

    def may_be_repeated(self) -> bool:
        return _compat.in_a_step()

    def fresh(self, result: Any) -> Any:
        """torch restricts what may be done to a view in place."""
        if isinstance(result, tuple):
            return like(result, [*map(self.fresh, result)])
        return result.clone() if _compat.is_view(result) else result

    def keeps_signs(self) -> str:
        if _compat.jit_is_tracing() or _backward.came_late(self):
            return TRACING
        return super().keeps_signs()

    def can_turn(self, vectors: Array) -> bool:
        """A compiler's fake tensors are among the subclasses."""
        return isinstance(vectors, torch.Tensor)

    def turned(self, arrays: Sequence[Array], are_ours: bool) -> Sequence[Array]:
        first = arrays[0]
        if (
            is_dynamo_compiling()
            or modes_are_on()
            or not in_memory(first)
            or (first.requires_grad and (are_ours or _compat.saved_tensors_are_hooked()))
        ):
            return _signs.turned(torch, arrays, [x.detach() for x in arrays], mul, _constants)
        # torch's backward pass reads these very results, and holds for vectors of any sign.
        self.turn_in_place([x.data for x in arrays] if first.requires_grad else arrays)
        return arrays

    def turn_in_place(self, arrays: Sequence[Array]) -> None:
        if arrays[0].is_cpu and _signs.turn_capsules and not arrays[-1].is_conj():
            _signs.turn_capsules(*map(self.to_dlpack, arrays))
        else:
            _signs.turn_in_place(arrays)


def _constants(xp: Any, vectors: Array) -> tuple[Array, Array]:
    """They are made from the vectors, since a DTensor mixes with no other kind."""
    ones = vectors.real.new_ones(vectors.shape[-2], 1)
    return _signs.weights(xp, ones.cumsum(0) - 1), ones[0]
