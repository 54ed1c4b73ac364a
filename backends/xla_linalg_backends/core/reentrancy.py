"""A re-entrancy guard round our calls to a library, so that `accelerate` does not serve them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from .thread_variable import ThreadVariable

_entered = ThreadVariable("xla_linalg_reentrancy_guard", False)
is_guarded, maybe_guarded = _entered.get, _entered.maybe_set
context_variable = _entered.context_variable
guard = partial(_entered.set_to, True)

_NO_GUARD = nullcontext()
_needs: list[None] = []


def guard_if_needed() -> AbstractContextManager[None]:
    return guard() if _needs else _NO_GUARD


def guarding(context: AbstractContextManager[object]) -> AbstractContextManager[object]:
    """Return the context, with a guard if one is needed."""
    return _with_guard(context) if _needs else context


@contextmanager
def _with_guard(context: AbstractContextManager[object]) -> Iterator[None]:
    with guard(), context:
        yield


@contextmanager
def needing_guards() -> Iterator[None]:
    """Say that some library's functions are replaced, for as long as this lasts."""
    _needs.append(None)
    try:
        yield
    finally:
        _needs.pop()
