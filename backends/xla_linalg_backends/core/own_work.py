"""Marks the calls that we make to a library, so that `accelerate` does not hand them back to us."""

from collections.abc import Iterator
from contextlib import contextmanager

from .thread_variable import ThreadVariable

_marked = ThreadVariable("xla_linalg_own_work", False)
is_under_way = _marked.get


@contextmanager
def under_way() -> Iterator[None]:
    token = _marked.set(True)
    try:
        yield
    finally:
        _marked.reset(token)
