"""A context variable that stays in the thread that set it."""

import threading
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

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
        self.context_variable = self._setting  # It is None if no value is set.
        # A quicker test, which is false if no value is set, and may be true for another thread's.
        self.maybe_set = self._setting.get

    def get(self) -> _Value:
        setting = self._setting.get()
        if setting is None or setting[1] is not _this_thread.identity:
            return self._default
        return setting[0]

    def set_to(self, value: _Value) -> AbstractContextManager[None]:
        return _Set(self._setting, (value, _this_thread.identity))


class _Set:
    """A generator would take four times as long to enter and leave."""

    __slots__ = ("_setting", "_token", "_variable")

    def __init__(self, variable: ContextVar[Any], setting: object) -> None:
        self._variable, self._setting = variable, setting

    def __enter__(self) -> None:
        self._token = self._variable.set(self._setting)

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)
