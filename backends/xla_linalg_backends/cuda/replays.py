"""Turns a series of launches that recurs with the same pointers into a graph.

For a lone matrix, Python takes longer to launch a kernel than the GPU takes to run it. The
libraries' pools hand a loop the same memory in each pass, so one graph then serves them all.

The nodes are added one by one. A capture would make another thread's device sync fail.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import Structure, byref, c_int, c_size_t, c_ubyte, c_uint, c_ulonglong, c_void_p
from typing import NamedTuple

from . import graphs, libcuda
from .status import OUT_OF_MEMORY, DriverError

LEAST_NODES, MOST_NODES = 6, 8192  # of a graph, and of all those of a device
_MOST_COUNTED = 4096
# A graph costs as much as a few calls, so a series that loses one waits ever longer for the next.
_CALLS_FOR_A_GRAPH = frozenset(4**k for k in range(1, 16))
_COOPERATIVE = 2  # CU_LAUNCH_ATTRIBUTE_COOPERATIVE
_PROGRAMMATIC = (c_ubyte * 8)(1, 0, 1)  # the ports and the type of a CUgraphEdgeData


class Node(NamedTuple):
    function: int
    blocks: int
    threads: int
    shared_bytes: int
    arguments: int  # the address of the list of parameters, which the driver copies
    cooperative: bool
    begins_early: bool


class _KernelNodeParameters(Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", c_void_p),
        ("extra", c_void_p),
    )


class Replay:
    """An executable graph. The driver frees it only once its launches have ended."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.size, self._handle, graph, last = 0, c_void_p(), c_void_p(), None
        libcuda.call("cuGraphCreate", byref(graph), 0)
        try:
            for node in nodes:
                self.size, last = self.size + 1, _add(graph, node, last)
            libcuda.call("cuGraphInstantiateWithFlags", byref(self._handle), graph, c_ulonglong(0))
        finally:
            libcuda.call("cuGraphDestroy", graph)
        weakref.finalize(self, _destroy, self._handle).atexit = False

    def launch(self, stream: int) -> None:
        libcuda.call("cuGraphLaunch", self._handle, c_void_p(stream))


def _add(graph: c_void_p, node: Node, last: c_void_p | None) -> c_void_p:
    added, sizes = c_void_p(), ((node.blocks, 1, 1), (node.threads, 1, 1), node.shared_bytes)
    parameters = _KernelNodeParameters(node.function, *sizes, node.arguments)
    libcuda.call("cuGraphAddKernelNode", byref(added), graph, None, c_size_t(0), byref(parameters))
    if node.cooperative:
        libcuda.call("cuGraphKernelNodeSetAttribute", added, _COOPERATIVE, (c_int * 16)(1))
    if last:
        kind = _PROGRAMMATIC if node.begins_early else None
        libcuda.call(
            "cuGraphAddDependencies_v2", graph, byref(last), byref(added), kind, c_size_t(1)
        )
    return added


def _destroy(handle: c_void_p) -> None:
    with graphs.relaxed_capture():
        libcuda.call("cuGraphExecDestroy", handle)


@contextmanager
def _if_memory_allows() -> Iterator[None]:
    """The pools may hold all of the device's memory, and single launches need none."""
    try:
        yield
    except DriverError as error:
        if error.status != OUT_OF_MEMORY:
            raise


class Replays:
    """Those of one device, the oldest first."""

    def __init__(self) -> None:
        self.kept: dict[Hashable, Replay] = {}
        self._calls: Counter[Hashable] = Counter()
        self._changing = threading.Lock()

    def launch(self, key: Hashable, stream: int) -> bool:
        """Say whether a graph ran. Its first launch uploads it, which may take memory."""
        if replay := self.kept.get(key):
            with _if_memory_allows():
                replay.launch(stream)
                return True
        return False

    def is_due(self, key: Hashable) -> bool:
        """Count a call that had no graph."""
        if len(self._calls) >= _MOST_COUNTED:
            self._calls.clear()
        self._calls[key] += 1
        return self._calls[key] in _CALLS_FOR_A_GRAPH

    def add(self, key: Hashable, nodes: Iterable[Node]) -> None:
        with self._changing, graphs.relaxed_capture(), _if_memory_allows():
            self.kept[key] = Replay(nodes)
            while sum(x.size for x in self.kept.values()) > MOST_NODES:
                del self.kept[next(iter(self.kept))]
