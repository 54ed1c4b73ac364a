"""Gives a backward pass of torch the signs that its forward pass had.

A checkpoint decomposes its matrices again, and with other signs its gradient would be wrong. By
then a handle may have begun or ended. Any kind of checkpoint is an autograd function, or a hook
that unpacks saved tensors. So each such step remembers the targets under which it was made.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.compiler import is_dynamo_compiling

from xla_linalg_backends.core import reentrancy
from xla_linalg_backends.torch import _compat

from ._replacing import Replacements
from ._sharing import Shared
from ._target import Target

_in_place: list[Target] = []
_in_both_passes: list[Target] = []  # of the steps that are running
_held: list[tuple[int, Target]] = []  # in place until the backward pass of that number ends


def came_late(target: Target) -> bool:
    """Say whether a backward pass is running a step that was made without the target."""
    return _compat.in_backward_step() and target not in _in_both_passes


@contextmanager
def followed(target: Target) -> Iterator[None]:
    with _listed(_in_place, target), _remembering():
        yield


def begun(target: Target) -> AbstractContextManager[None]:
    """A handle that begins within a step is there for both of its passes."""
    return _listed(_in_both_passes if _compat.in_a_step() else [], target)


@contextmanager
def _listed(items: list[Any], item: object) -> Iterator[None]:
    items.append(item)
    try:
        yield
    finally:
        items.remove(item)


def _targets() -> list[Target]:
    return [] if reentrancy.is_guarded() else [x for x in _in_place if not came_late(x)]


@_compat.hidden_from_dynamo
def _run(targets: Sequence[Target], step: Callable[..., Any], /, *args: Any) -> Any:
    if is_dynamo_compiling():
        return step(*args)
    number, undo = _compat.backward_pass(), None
    for target in targets:
        if (number, target) not in _held:
            undo = undo or ExitStack()
            undo.enter_context(target.in_place())
            undo.enter_context(_listed(_held, (number, target)))
    if undo and number >= 0:  # Replacing a library's functions takes too long for each step.
        _compat.after_backward_pass(undo.pop_all().close)
    _in_both_passes.extend(targets)
    try:
        return step(*args)
    finally:
        for target in targets:
            _in_both_passes.remove(target)
        if undo:
            undo.close()


def _backward(reference: Any, name: str, /, *gradients: Any) -> Any:
    node = reference()
    return getattr(type(node), name)(node, *gradients)


@_compat.hidden_from_dynamo
def _init_node(node: BackwardCFunction) -> None:
    if targets := _targets():
        for name in _compat.BACKWARD_METHODS:
            setattr(node, name, partial(_run, targets, _backward, weakref.ref(node), name))


@_compat.hidden_from_dynamo
def _push_hooks(original: Any, pack: Any, unpack: Any) -> None:
    # A compiler takes a hook that is a graph into its own.
    is_followed = not isinstance(unpack, torch.fx.GraphModule) and (targets := _targets())
    original(pack, partial(_run, targets, unpack) if is_followed else unpack)


_steps = Replacements()
_steps.add(BackwardCFunction, "__init__", _init_node)
_steps.add(*_compat.PUSH_HOOKS, partial(_push_hooks, getattr(*_compat.PUSH_HOOKS)))
_remembering = Shared(partial(_steps.in_place, False))
