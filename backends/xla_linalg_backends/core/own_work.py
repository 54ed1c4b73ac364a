"""Marks the calls that we make to a library, so that `accelerate` does not hand them back to us."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_marked: ContextVar[bool] = ContextVar("xla_linalg_own_work", default=False)
is_under_way = _marked.get


@contextmanager
def under_way() -> Iterator[None]:
    token = _marked.set(True)
    try:
        yield
    finally:
        _marked.reset(token)
