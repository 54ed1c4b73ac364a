"""Gives a captured graph memory of its own.

CuPy's pool knows nothing of graphs. An array that is dropped after a capture goes back to it, and
is handed out again while the graph still writes there.
"""

import weakref
from collections.abc import Sequence
from functools import cache

import cupy
from cupy import cuda

from ..core.types import Array, Outcome, Runner
from ..cuda import graphs
from .busy_streams import keep_until_done


class _GraphMemory:
    """A pool for one capture, whose blocks stay allocated until the graph is destroyed."""

    def __init__(self) -> None:
        allocate, blocks = cuda.get_allocator(), list[cuda.MemoryPointer]()

        def new_block(size: int) -> cuda.MemoryPointer:
            # On the capturing stream, a stream-ordered allocator would record the allocation.
            with graphs.relaxed_capture(), _side_stream(cuda.runtime.getDevice()) as stream:
                blocks.append(allocate(size))
                stream.synchronize()
            return blocks[-1]

        self.pool = cuda.MemoryPool(new_block)
        self._blocks = blocks
        # A result that outlives the graph should hold its own block, and no other.
        weakref.finalize(self, _empty, self.pool, cuda.Device()).atexit = False
        # A program with an allocator of its own already looks after its arrays.
        self._keeps_operands = allocate == cupy.get_default_memory_pool().malloc
        self._operands: dict[int, cuda.BaseMemory] = {}

    def keep(self, x: Array) -> None:
        memory = x.data.mem
        if self._keeps_operands and not any(
            0 <= memory.ptr - block.ptr < block.mem.size for block in self._blocks
        ):
            self._operands[memory.ptr] = memory


def safe_in_graphs(run: Runner, index: int) -> Runner:
    current_stream = cuda.get_current_stream

    def guarded(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        stream = current_stream(index)
        if not stream.ptr:
            return run(arrays, with_codes)
        if not stream.is_capturing():
            outcome = run(arrays, with_codes)
            keep_until_done(stream, index)
            return outcome
        with cuda.Device(index):
            graph = graphs.being_captured(stream.ptr)
            if graph is None:  # The capture has already failed, as the call will report.
                return run(arrays, with_codes)
            if _GraphMemory not in graph.kept:
                graph.kept[_GraphMemory] = _GraphMemory()
            memory = graph.kept[_GraphMemory]
            graph.kept[stream.ptr] = stream  # Or another branch could get its address.
            for x in arrays:
                if isinstance(x, cupy.ndarray):  # A fused function takes numbers too.
                    memory.keep(x)
            with cuda.using_allocator(memory.pool.malloc):
                return run(arrays, with_codes)

    return guarded


def _empty(pool: cuda.MemoryPool, device: cuda.Device) -> None:
    with device:
        pool.free_all_blocks()


@cache
def _side_stream(index: int) -> cuda.Stream:
    return cuda.Stream(non_blocking=True)
