"""Orders the calls that a thread makes to an array library's own cuSOLVER routines.

torch and CuPy use one handle for all of a thread's streams, and calls that overlap on it give wrong
results.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from ..core.backend import Backend
from ..core.types import Array, Outcome, Runner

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
        if backend.is_capturing(device):  # A graph cannot wait for work outside it.
            return run(arrays, with_codes)
        stream, events = current_stream(), vars(_last_calls)
        with backend.scope(device):
            if key not in events:
                events[key] = new_event()
            stream.wait_event(events[key])
            try:
                return run(arrays, with_codes)
            finally:
                events[key].record(stream)

    return ordered
