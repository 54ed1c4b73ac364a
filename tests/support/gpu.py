"""Streams, graphs and memory statistics, under one set of names for torch and CuPy."""

from contextlib import contextmanager


class TorchGpu:
    def __init__(self):
        import torch

        self.cuda = torch.cuda
        self.out_of_memory = torch.OutOfMemoryError

    def stream(self):
        return self.cuda.Stream()

    def synchronize(self):
        self.cuda.synchronize()

    def release_memory(self):
        self.cuda.empty_cache()

    def held_bytes(self):
        return self.cuda.memory_allocated()

    def capture(self, function):
        """Return a function that replays the call, and the arrays that it writes."""
        graph = self.cuda.CUDAGraph()
        self.synchronize()
        with self.stream():
            graph.capture_begin()
            try:
                result = function()
            finally:
                graph.capture_end()
        return graph.replay, result

    def peak_bytes(self, function):
        self.cuda.reset_peak_memory_stats()
        before = self.cuda.memory_allocated()
        function()
        return self.cuda.max_memory_allocated() - before


class CupyGpu:
    def __init__(self):
        import cupy

        self.cupy, self.cuda = cupy, cupy.cuda
        self.out_of_memory = cupy.cuda.memory.OutOfMemoryError

    def stream(self):
        return self.cuda.Stream(non_blocking=True)

    def synchronize(self):
        self.cuda.Device().synchronize()

    def release_memory(self):
        self.cupy.get_default_memory_pool().free_all_blocks()

    def held_bytes(self):
        return self.cupy.get_default_memory_pool().used_bytes()

    def capture(self, function):
        self.synchronize()
        with self._own_pool() as pool, self.stream() as stream:
            stream.begin_capture()
            try:
                result = function()
            finally:
                graph = stream.end_capture()
        # The graph's scratch memory must outlive it.
        return lambda pool=pool, stream=stream: graph.launch(), result

    def peak_bytes(self, function):
        peak = 0

        def allocate(size):
            nonlocal peak
            memory = pool.malloc(size)
            peak = max(peak, pool.used_bytes())
            return memory

        pool = self.cuda.MemoryPool()
        with self.cuda.using_allocator(allocate):
            function()
        self.synchronize()
        return peak

    @contextmanager
    def _own_pool(self):
        pool = self.cuda.MemoryPool()
        with self.cuda.using_allocator(pool.malloc):
            yield pool


def gpu_of(target):
    return TorchGpu() if target.library == "torch" else CupyGpu()
