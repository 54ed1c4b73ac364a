"""A context variable that stays in the thread that set it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
_Setting = tuple[_Value, object] | None


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.identity = object()  # Unlike a thread's number, it is never used again.


_this_thread = _ThisThread()


class ThreadVariable(Generic[_Value]):
    """Each asyncio task has its own value, as with a `ContextVar`.

    A thread that runs in a copy of another's context, as every new one does on free-threaded
    Python, still starts from the default.
    """

    def __init__(self, name: str, default: _Value) -> None:
        self._setting: ContextVar[_Setting[_Value]] = ContextVar(name, default=None)
        self._default = default

    def get(self) -> _Value:
        setting = self._setting.get()
        if setting is None or setting[1] is not _this_thread.identity:
            return self._default
        return setting[0]

    @contextmanager
    def set_to(self, value: _Value) -> Iterator[None]:
        token = self._setting.set((value, _this_thread.identity))
        try:
            yield
        finally:
            self._setting.reset(token)
