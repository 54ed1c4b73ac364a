"""Streams, graphs and memory statistics, under one set of names for torch and CuPy."""

_DELAY_CYCLES = 200_000_000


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

    def event_on(self, stream):
        return stream.record_event()

    def delay(self):
        """Keep the current stream busy while the host queues more."""
        self.cuda._sleep(_DELAY_CYCLES)

    def capture(self, function, stream=None):
        """Return a function that replays the call, and the arrays that it writes."""
        graph = self.cuda.CUDAGraph()
        self.synchronize()
        with stream or self.stream():
            # JAX polls its own streams from another thread, which a global capture forbids.
            graph.capture_begin(capture_error_mode="thread_local")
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

    def event_on(self, stream):
        return stream.record()

    def delay(self):
        body = f"for (auto end = clock64() + {_DELAY_CYCLES}; clock64() < end;);"
        self.cupy.RawKernel(f'extern "C" __global__ void delay() {{ {body} }}', "delay")(
            (1,), (1,), ()
        )

    def capture(self, function, stream=None):
        self.synchronize()
        with stream or self.stream() as stream:
            stream.begin_capture()
            try:
                result = function()
            finally:
                graph = stream.end_capture()
        return graph.launch, result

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


def gpu_of(target):
    return TorchGpu() if target.library == "torch" else CupyGpu()
