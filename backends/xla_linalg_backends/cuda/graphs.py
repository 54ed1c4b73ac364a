"""Keeps what a captured CUDA graph refers to, for as long as the graph can run.

The driver tells us of a graph's end by destroying a user object. It does so on a thread of its own,
perhaps while Python shuts down, so the destructor is a C function that only releases a lock.
"""

import ctypes
import gc
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from ctypes import PYFUNCTYPE, byref, c_int, c_ulonglong, c_void_p
from typing import Any

from . import libcuda

_DEFAULT_STREAMS = (0, 1)  # They cannot be captured.
_ACTIVE = 1  # CU_STREAM_CAPTURE_STATUS_ACTIVE
_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
_NO_DESTRUCTOR_SYNC = 1  # CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
_MOVE = 1  # CU_GRAPH_USER_OBJECT_MOVE
_OLDEST_GENERATION = 2

_new_lock = PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_release = PYFUNCTYPE(None, c_void_p)(("PyThread_release_lock", ctypes.pythonapi))
_free_lock = PYFUNCTYPE(None, c_void_p)(("PyThread_free_lock", ctypes.pythonapi))


class Graph:
    """Holds `kept` until the driver's graph, its instances and their launches have all ended."""

    def __init__(self, handle: c_void_p) -> None:
        self.kept: dict[Hashable, Any] = {}
        self.lock = _new_lock()
        _acquire(self.lock, 0)
        watcher, lock = c_void_p(), c_void_p(self.lock)
        libcuda.call("cuUserObjectCreate", byref(watcher), lock, _release, 1, _NO_DESTRUCTOR_SYNC)
        libcuda.call("cuGraphRetainUserObject", handle, watcher, 1, _MOVE)


_live: dict[int, Graph] = {}  # by the number of their capture
_changing = threading.Lock()


def being_captured(stream: int) -> Graph | None:
    """Return the graph into which a stream is recording, if it is."""
    if stream in _DEFAULT_STREAMS:
        return None
    status, number, handle = c_int(), c_ulonglong(), c_void_p()
    answers = byref(status), byref(number), byref(handle), None, None
    libcuda.call("cuStreamGetCaptureInfo_v2", c_void_p(stream), *answers)
    if status.value != _ACTIVE:
        return None
    with _changing:
        if number.value not in _live:
            _forget_destroyed()
            _live[number.value] = Graph(handle)
        return _live[number.value]


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """Let this thread make calls that a capture in any thread would forbid, such as cudaMalloc."""
    mode = c_int(_RELAXED)
    libcuda.call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        yield
    finally:
        libcuda.call("cuThreadExchangeStreamCaptureMode", byref(mode))


def _forget_destroyed() -> None:
    for number in [number for number, graph in _live.items() if _acquire(graph.lock, 0)]:
        with relaxed_capture():  # Its memory may be freed here.
            _free_lock(_live.pop(number).lock)


def _before_collecting(phase: str, info: dict[str, int]) -> None:
    """Free what dead graphs hold. A pool that runs out of memory collects, and tries again."""
    whole = phase == "start" and info["generation"] == _OLDEST_GENERATION
    if whole and _changing.acquire(blocking=False):
        try:
            _forget_destroyed()
        finally:
            _changing.release()


gc.callbacks.append(_before_collecting)
