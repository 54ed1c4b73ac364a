"""Gives a backward pass of torch the signs that its forward pass had.

A checkpoint decomposes its matrices again, and with other signs its gradient would be wrong. By
then a handle may have begun or ended. Any kind of checkpoint is an autograd function, or a hook
that unpacks saved tensors. So each such step remembers the targets under which it was made.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any
from weakref import ref

import torch
from torch.autograd.function import BackwardCFunction
from torch.compiler import is_dynamo_compiling

from xla_linalg_backends.core import reentrancy
from xla_linalg_backends.torch import _compat

from ._replacing import Replacements
from ._sharing import Shared
from ._target import Target

# For each target that is in place, the nodes of autograd functions that were made under it. A
# `WeakSet` would add two calls of Python to each.
_nodes: dict[Target, set[ref[BackwardCFunction]]] = {}
_push = getattr(*_compat.PUSH_HOOKS)


class _ThisThread(threading.local):
    def __init__(self) -> None:
        # The targets of the steps that are running. None is where a hook starts without any.
        self.targets: list[Target | None] = []


_running = _ThisThread()


def came_late(target: Target) -> bool:
    """Say whether a backward pass is running a step that was made without the target."""
    if (node := _compat.running_node()) is None:
        return False
    for other in reversed(_running.targets):
        if other is target or other is None:
            return other is None
    if isinstance(node, BackwardCFunction):
        return ref(node) not in _nodes.get(target, ())
    return _compat.saved_tensors_are_hooked()


@contextmanager
def followed(target: Target) -> Iterator[None]:
    """Few nodes outlive the target, so only those get a wrapper."""
    _mark_earlier_hooks()
    _nodes[target] = set()
    try:
        with _remembering():
            yield
    finally:
        nodes = filter(None, (reference() for reference in _nodes.pop(target).copy()))
        for node, name in product(nodes, _compat.BACKWARD_METHODS):
            step = vars(node).get(name) or partial(_backward, ref(node), name)
            setattr(node, name, partial(_run, target, step))


@contextmanager
def begun(target: Target) -> Iterator[None]:
    """A handle that begins within a step is there for both of its passes."""
    targets = _running.targets if _compat.in_backward_pass() else []
    depth = len(targets)
    targets.append(target)
    try:
        yield
    finally:
        del targets[depth : depth + 1]


def _mark_earlier_hooks() -> None:
    """A checkpoint around the handle may repeat itself from within one of the handle's nodes."""
    if hooks := _compat.pop_hooks():
        _mark_earlier_hooks()
        pack, unpack = hooks
        is_marked = getattr(unpack, "func", None) is _run or isinstance(
            unpack, torch.fx.GraphModule
        )
        _push(pack, unpack if is_marked else partial(_run, None, unpack))


@_compat.hidden_from_dynamo
def _run(target: Target | None, step: Callable[..., Any], /, *args: Any) -> Any:
    if is_dynamo_compiling():
        return step(*args)
    if target and target not in _nodes:
        with ExitStack() as undo:
            undo.enter_context(target.in_place())
            if _compat.in_backward_pass():  # That takes too long to do for each step.
                _compat.after_backward_pass(undo.pop_all().close)
            return _run(target, step, *args)
    depth = len(targets := _running.targets)
    targets.append(target)
    try:
        return step(*args)
    finally:
        del targets[depth:]


def _backward(reference: Any, name: str, /, *gradients: Any) -> Any:
    node = reference()
    return getattr(type(node), name)(node, *gradients)


@_compat.hidden_from_dynamo
def _init_node(node: BackwardCFunction) -> None:
    if not (reentrancy.maybe_guarded() and reentrancy.is_guarded()):
        is_forward = _compat.running_node() is None
        for target, nodes in _nodes.copy().items():
            if is_forward or not came_late(target):
                nodes.add(ref(node, nodes.discard))


@_compat.hidden_from_dynamo
def _push_hooks(pack: Any, unpack: Any) -> None:
    if not isinstance(unpack, torch.fx.GraphModule):  # A compiler takes that into its own graph.
        for target in (*(x for x in _nodes.copy() if not came_late(x)), None):
            unpack = partial(_run, target, unpack)
    _push(pack, unpack)


_steps = Replacements()
_steps.add(BackwardCFunction, "__init__", _init_node)
_steps.add(*_compat.PUSH_HOOKS, _push_hooks)
_remembering = Shared(partial(_steps.in_place, False))
