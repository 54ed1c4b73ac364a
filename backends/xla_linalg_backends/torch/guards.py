"""Finds what was planned for tensors like these, by one call into torch's compiled code.

That call stands for all of `is_watched` and `signature`, which take longer than a small kernel. It
compares dispatch keys as the thread has set them, and so also fails under a transform, a trace or
another autocast.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from torch import is_grad_enabled

from ..core.plan.planner import Planner
from ..core.types import Array
from ._compat import dispatch_mode_count, dual_level, tensor_guard
from .tracing import PLAIN_TYPES, in_memory, modes_are_on

_MOST_GUARDS = 16  # under one key. Further layouts are found by their signature.


def recall(planner: Planner, name: Hashable, arrays: Sequence[Array]) -> Any:
    """Return what was kept under this name for such tensors, or None."""
    first = arrays[0]
    if type(first) not in PLAIN_TYPES or dispatch_mode_count():  # Symbolic sizes have no hash.
        return None
    key = name, len(arrays), is_grad_enabled()
    if latest := planner.plans.get(key):
        are_alike, offsets, found = latest
        if dual_level() < 0 and are_alike(*arrays) and _offsets(arrays) == offsets:
            return found
    if modes_are_on():
        return None
    for kept in planner.plans.get((key, first.numel()), ()):
        are_alike, offsets, found = kept
        if are_alike(*arrays) and _offsets(arrays) == offsets:
            planner.store(key, kept)
            return found
    return None


def keep(planner: Planner, name: Hashable, arrays: Sequence[Array], found: object) -> None:
    """Keep it as long as a plan, unless a guard would miss something that it may depend on."""
    first = arrays[0]
    if modes_are_on() or not all(map(in_memory, arrays)):
        return
    # torch's test refuses a tensor that comes twice, and integers take the default dtype.
    if len({*map(id, arrays)}) < len(arrays) or not (
        first.is_floating_point() or first.is_complex()
    ):
        return
    key = (name, len(arrays), is_grad_enabled()), first.numel()
    kept = planner.plans.get(key, ())
    if len(kept) < _MOST_GUARDS:
        planner.store(key, (*kept, (tensor_guard(arrays), _offsets(arrays), found)))


def _offsets(arrays: Sequence[Array]) -> int:
    bits = 0
    for x in arrays:
        bits = bits << 4 | x.data_ptr() & 15
    return bits
