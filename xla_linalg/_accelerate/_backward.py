"""Gives a backward pass of torch the signs that its forward pass had.

A checkpoint decomposes its matrices again, and with other signs its gradient would be wrong. By
then a handle may have begun or ended. Any kind of checkpoint is an autograd function, or a hook
that unpacks saved tensors. So each such step remembers the targets under which it was made.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.compiler import is_dynamo_compiling

from xla_linalg_backends.core import reentrancy
from xla_linalg_backends.torch import _compat

from ._replacing import Replacements
from ._sharing import Shared
from ._target import Target

# For each target that is in place, the nodes of autograd functions that were made under it.
_nodes: dict[Target, weakref.WeakSet[BackwardCFunction]] = {}
_in_both_passes: list[Target] = []  # of the steps that are running


def came_late(target: Target) -> bool:
    """Say whether a backward pass is running a step that was made without the target."""
    if (node := _compat.running_node()) is None or target in _in_both_passes:
        return False
    is_step = isinstance(node, BackwardCFunction) or _compat.saved_tensors_are_hooked()
    return is_step and node not in _nodes.get(target, ())


@contextmanager
def followed(target: Target) -> Iterator[None]:
    """Few nodes outlive the target, so only those get a wrapper."""
    _nodes[target] = weakref.WeakSet()
    try:
        with _remembering():
            yield
    finally:
        for node, name in product(_nodes.pop(target), _compat.BACKWARD_METHODS):
            step = vars(node).get(name) or partial(_backward, weakref.ref(node), name)
            setattr(node, name, partial(_run, target, step))


@contextmanager
def begun(target: Target) -> Iterator[None]:
    """A handle that begins within a step is there for both of its passes."""
    targets = _in_both_passes if _compat.in_a_step() else []
    targets.append(target)
    try:
        yield
    finally:
        targets.remove(target)


@_compat.hidden_from_dynamo
def _run(target: Target, step: Callable[..., Any], /, *args: Any) -> Any:
    if is_dynamo_compiling():
        return step(*args)
    if target not in _nodes:
        with ExitStack() as undo:
            undo.enter_context(target.in_place())
            if _compat.in_backward_pass():  # That takes too long to do for each step.
                _compat.after_backward_pass(undo.pop_all().close)
            return _run(target, step, *args)
    _in_both_passes.append(target)
    try:
        return step(*args)
    finally:
        _in_both_passes.remove(target)


def _backward(reference: Any, name: str, /, *gradients: Any) -> Any:
    node = reference()
    return getattr(type(node), name)(node, *gradients)


@_compat.hidden_from_dynamo
def _init_node(node: BackwardCFunction) -> None:
    if not (reentrancy.maybe_guarded() and reentrancy.is_guarded()):
        for target, nodes in _nodes.copy().items():
            if not came_late(target):
                nodes.add(node)


@_compat.hidden_from_dynamo
def _push_hooks(original: Any, pack: Any, unpack: Any) -> None:
    if not isinstance(unpack, torch.fx.GraphModule):  # A compiler takes that into its own graph.
        for target in _nodes.copy():
            unpack = unpack if came_late(target) else partial(_run, target, unpack)
    original(pack, unpack)


_steps = Replacements()
_steps.add(BackwardCFunction, "__init__", _init_node)
_steps.add(*_compat.PUSH_HOOKS, partial(_push_hooks, getattr(*_compat.PUSH_HOOKS)))
_remembering = Shared(partial(_steps.in_place, False))
