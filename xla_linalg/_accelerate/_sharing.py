"""What several handles of `accelerate` share. They may be restored in any order."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


class Shared:
    """A context that the first holder enters, and the last one leaves."""

    def __init__(self, make: Callable[[], AbstractContextManager[object]]) -> None:
        self._make = make
        self._entered = ExitStack()
        self._holders = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        if not self._holders:
            self._entered.enter_context(self._make())
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                self._entered.close()


class Counters:
    """The `calls` of each handle that covers a target."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_id: dict[int, Counter[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_id)

    @contextmanager
    def including(self, calls: Counter[str]) -> Iterator[None]:
        with self._lock:
            self._by_id[id(calls)] = calls
        try:
            yield
        finally:
            with self._lock:
                del self._by_id[id(calls)]

    def count(self, name: str) -> None:
        with self._lock:
            for calls in self._by_id.values():
                calls[name] += 1
