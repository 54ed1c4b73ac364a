"""A re-entrancy guard round our calls to a library, so that `accelerate` does not serve them."""

from collections.abc import Iterator
from contextlib import contextmanager

from .thread_variable import ThreadVariable

_entered = ThreadVariable("xla_linalg_reentrancy_guard", False)
is_guarded = _entered.get


@contextmanager
def guard() -> Iterator[None]:
    token = _entered.set(True)
    try:
        yield
    finally:
        _entered.reset(token)
