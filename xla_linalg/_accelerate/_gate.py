"""The first look at a call, which is all that a small one pays for.

A small product takes about 10 us in torch and 1 us in NumPy, and each test here about 0.1 us. So
these functions are flat, and they only count what they decline: `Target` tells the handles later.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from xla_linalg_backends import registry
from xla_linalg_backends.core import errstate, reentrancy
from xla_linalg_backends.core.types import Shape

from . import _wins

if TYPE_CHECKING:
    from ._function import Function

VALUES = frozenset((str, int, float, bool, type(None)))
REASONS = _wins.LONE, _wins.SMALL, _wins.LARGE  # in the order of `Function.counts`


def gate(function: "Function", least_bytes: int, needs_a_batch: bool) -> Callable[..., Any]:
    """With `needs_a_batch`, no call wins unless one of its arrays has batch axes."""
    target, original, counts = function.target, function.original, function.counts
    classes, is_compiling, has_modes = target.classes, target.is_compiling, target.has_modes
    maybe_guarded, maybe_chosen = reentrancy.maybe_guarded, errstate.state.maybe_set
    switches, looked_at, needs_care = _wins.SWITCHES, function.looked_at, function.needs_care
    least_on_gpu = function.least_bytes_on_gpu

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        if not switches.is_quick or has_modes() or maybe_chosen():
            return looked_at(args, kwargs)
        size, is_lone = 0, True
        try:
            for x in (*args, *kwargs.values()) if kwargs else args:
                if type(x) in classes:
                    size, is_lone, array = size + x.nbytes, is_lone and x.ndim < 3, x
                elif type(x) not in VALUES:
                    size = -1
                    break
        except RuntimeError:  # A sparse tensor has no such size.
            size = -1
        if size <= 0:
            return looked_at(args, kwargs)
        if maybe_guarded() and reentrancy.is_guarded():
            return original(*args, **kwargs)
        if needs_a_batch and is_lone:
            counts[0] += 1
        elif size < least_bytes or (size < least_on_gpu and array.is_cuda):
            counts[1] += 1
        else:
            return looked_at(args, kwargs)
        return function.by_library(args, kwargs) if needs_care else original(*args, **kwargs)

    return call


def product_gate(function: "Function", least_bytes: int) -> Callable[..., Any]:
    """The same for a product, which programs call far more often than all the rest."""
    target, original, counts = function.target, function.original, function.counts
    classes, is_compiling, has_modes = target.classes, target.is_compiling, target.has_modes
    maybe_guarded, switches, looked_at = (
        reentrancy.maybe_guarded,
        _wins.SWITCHES,
        function.looked_at,
    )
    is_recording, longest = target.is_recording, _wins.LONGEST_PRODUCT_AXIS
    least_on_gpu = function.least_bytes_on_gpu

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        if kwargs or len(args) != 2 or not switches.is_quick or has_modes():
            return looked_at(args, kwargs)
        a, b = args
        if type(a) not in classes or type(b) not in classes or maybe_guarded():
            return looked_at(args, kwargs)
        try:
            size = a.nbytes + b.nbytes
            if size < least_bytes or (size < least_on_gpu and a.is_cuda):
                reason = 1
            elif a.ndim < 3 and b.ndim < 3:
                reason = 0
            else:
                reason = 2 if not is_recording() and a.ndim and a.shape[-1] > longest else -1
        except RuntimeError:
            reason = -1
        if reason < 0:
            return looked_at(args, kwargs)
        counts[reason] += 1
        return original(a, b)

    return call


def operator_gate(function: "Function", least_bytes: int) -> Callable[..., Any]:
    """No compiler reads an operator's code, and no mode asks which function it is."""
    classes, original, counts = function.target.classes, function.original, function.counts
    switches, other_sizes = _wins.SWITCHES, product_gate(function, least_bytes)
    least_on_gpu = function.least_bytes_on_gpu

    def call(a: Any, b: Any) -> Any:
        try:
            is_small = type(a) in classes and type(b) in classes
            if is_small and (size := a.nbytes + b.nbytes) >= least_bytes:
                is_small = size < least_on_gpu and a.is_cuda
        except RuntimeError:
            is_small = False
        if is_small and switches.is_quick:
            counts[1] += 1
            return original(a, b)
        return other_sizes(a, b)

    return call


def gufunc_gate(function: "Function", least_bytes: int) -> Callable[..., Any]:
    """NumPy's `linalg` passes one or two plain arrays, and takes only 3 us for a lone matrix.

    It computes in double precision, so their shapes alone decide.
    """
    classes, original, counts = function.target.classes, function.original, function.counts
    maybe_guarded, maybe_chosen = reentrancy.maybe_guarded, errstate.state.maybe_set
    switches, other_calls = _wins.SWITCHES, gate(function, least_bytes, True)
    is_compiling = function.target.is_compiling

    @lru_cache(1024)
    def reason_for(*shapes: Shape) -> int:
        arrays = [np.broadcast_to(0.0, shape) for shape in shapes]
        if sum(x.nbytes for x in arrays) < least_bytes:  # This spares loading the adapter.
            return 1
        backend: Any = registry.find(np.ndarray)
        try:
            reason = _wins.why_not("numpy", backend, function.name, arrays, arrays, {})
        except ValueError:  # NumPy has its own error for shapes that do not broadcast.
            return -1
        return REASONS.index(reason) if reason in REASONS else -1

    def call(a: Any, /, *b: Any, signature: Any = None, **kwargs: Any) -> Any:
        if signature is None or is_compiling():
            return original(a, *b, **kwargs)
        reason = -1
        is_usual = switches.is_quick and not (kwargs or maybe_chosen() or maybe_guarded())
        if is_usual and type(a) in classes:
            if not b:
                reason = 0 if a.ndim < 3 else reason_for(a.shape)
            elif type(b[0]) in classes:
                reason = 0 if a.ndim < 3 and b[0].ndim < 3 else reason_for(a.shape, b[0].shape)
        if reason < 0:
            return other_calls(a, *b, signature=signature, **kwargs)
        counts[reason] += 1
        return original(a, *b, signature=signature) if b else original(a, signature=signature)

    return call
