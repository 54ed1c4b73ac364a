"""Gives the backward rule of a `jax.custom_vjp` the signs that its forward pass had.

JAX calls the rule only when it pulls a gradient back, and by then a handle may have begun or ended.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
from jax._src.interpreters.ad import custom_lin_p, fancy_transposes, primitive_transposes

from ._target import Target

# Whose signs a rule needs, if they are not those of the present. It is in the key of each `jit`.
_signs = jax.make_user_context(None)


def came_late() -> bool:
    """Say whether a rule is running whose forward pass had the library's signs."""
    return bool(_signs.value == "theirs")


@contextmanager
def followed(target: Target) -> Iterator[None]:
    rules = fancy_transposes if custom_lin_p in fancy_transposes else primitive_transposes
    call, transpose = jax.custom_vjp.__call__, rules[custom_lin_p]

    def forward(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function.bwd and not came_late():
            fields = vars(function) | {"bwd": partial(_backward, target, function.bwd)}
            function = object.__new__(type(function))
            vars(function).update(fields)
        return call(function, *args, **kwargs)

    def any_backward(*args: Any, **kwargs: Any) -> Any:
        with _signs("theirs"):
            return transpose(*args, **kwargs)

    jax.custom_vjp.__call__, rules[custom_lin_p] = forward, any_backward
    try:
        yield
    finally:
        jax.custom_vjp.__call__, rules[custom_lin_p] = call, transpose


def _backward(target: Target, rule: Callable[..., Any], /, *args: Any) -> Any:
    with _signs(None if target.everywhere else "ours"), target.in_place():
        return rule(*args)
