"""Keeps a stream alive while our work is queued on it.

CuPy's pool files freed memory under its stream's address. If that stream is destroyed while it is
busy, a new one can get the address, and with it temporaries that are still in use.
"""

import threading

from cupy import cuda

from ..cuda import graphs

_PER_THREAD_STREAM = 2  # This and the lower addresses are never destroyed.
_busy: dict[int, tuple[cuda.Stream, cuda.Event]] = {}
_changing = threading.Lock()


def keep_until_done(stream: cuda.Stream, index: int) -> None:
    if stream.ptr <= _PER_THREAD_STREAM:
        return
    with _changing:
        if stream.ptr not in _busy:
            with graphs.relaxed_capture(), cuda.Device(index):
                for address in [address for address, (_, end) in _busy.items() if end.done]:
                    del _busy[address]
                _busy[stream.ptr] = stream, cuda.Event(disable_timing=True)
        _busy[stream.ptr][1].record(stream)
