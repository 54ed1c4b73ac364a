"""Orders the calls that a thread makes to an array library's own cuSOLVER routines.

torch and CuPy use one handle for all of a thread's streams, and calls that overlap on it give wrong
results.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from ..core.backend import Backend
from ..core.types import Array, Outcome, Runner
from . import graphs

_last_calls = threading.local()  # an event for each library and device


def after_the_last_call(
    run: Runner,
    backend: Backend,
    device: str,
    current_stream: Callable[[], Any],
    new_event: Callable[[], Any],
) -> Runner:
    """Return a runner whose stream waits for the previous one's work. The host does not wait."""
    key = f"{backend.name} {device}"

    def ordered(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        events: dict[Any, Any] = vars(_last_calls)
        if backend.is_capturing(device):  # A graph's branches wait only for each other.
            has_driver = not isinstance(backend.kernels(device), str)
            graph = graphs.being_captured(backend.stream_getter(device)()) if has_driver else None
            if graph is None:
                return run(arrays, with_codes)
            events = graph.kept
        stream = current_stream()
        with backend.scope(device):
            if key in events:
                stream.wait_event(events[key])
            else:
                events[key] = new_event()
            try:
                return run(arrays, with_codes)
            finally:
                events[key].record(stream)

    return ordered
