"""A captured graph keeps the memory that it refers to, and gives it back when it is destroyed."""

import gc
import time

import numpy as np
import pytest

from xla_linalg import linalg

from ..support import targets
from ..support.calls import CALLS, directly
from ..support.families import invertible

only_cupy = targets.only(["cupy-cuda-kernels"])


def assert_replay_leaves_new_arrays_alone(target, gpu, stream, replay):
    gc.collect()
    with stream:  # A pool hands memory out again to the stream that had it.
        sizes = [2**k for k in range(21, 6, -1) for _ in range(12)]
        arrays = [target.xp.full((size,), 7.0, device=target.put(0).device) for size in sizes]
        replay()
    gpu.synchronize()
    assert all(bool((x == 7).all()) for x in arrays)


@targets.only(targets.GPU_KERNELS + targets.GPU_VENDOR)
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_temporaries_and_dropped_results(target, gpu, call):
    arrays = [target.put(x) for x in call.arrays((20,), 40, "float32")]
    call.on(directly, arrays)
    stream = gpu.stream()
    replay = gpu.capture(lambda: call.on(directly, arrays), stream)[0]
    assert_replay_leaves_new_arrays_alone(target, gpu, stream, replay)


@only_cupy
def test_an_operand_that_the_caller_drops(target, gpu):
    x, stream = target.put(invertible((20, 40, 40), "float32")), gpu.stream()
    expected = target.get(linalg.inv(2 * x))
    replay, inverse = gpu.capture(lambda: linalg.inv(2 * x), stream)
    assert_replay_leaves_new_arrays_alone(target, gpu, stream, replay)
    np.testing.assert_array_equal(target.get(inverse), expected)


@targets.only(targets.GPU_KERNELS + targets.GPU_VENDOR)
def test_a_graph_outlives_the_plans(target, gpu):
    from xla_linalg_backends.registry import find

    x, stream = target.put(invertible((3, 70, 70), "complex64")), gpu.stream()
    expected = target.get(linalg.eigvalsh(x))
    replay, values = gpu.capture(lambda: linalg.eigvalsh(x), stream)
    find(type(x)).planner.plans.clear()
    gc.collect()
    gpu.release_memory()
    assert_replay_leaves_new_arrays_alone(target, gpu, stream, replay)
    np.testing.assert_array_equal(target.get(values), expected)


def collect_until(condition):
    """The driver reports a graph's end from another thread, soon after it."""
    for _ in range(100):
        gc.collect()
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("the memory was not given back")


@only_cupy
def test_a_long_capture_reuses_its_memory_and_returns_it(target, gpu):
    x = target.put(invertible((200, 40, 40), "float32"))
    linalg.inv(x)
    gc.collect()
    before = gpu.held_bytes()

    def steps():
        y = x
        for _ in range(100):
            y = linalg.inv(y)
        return y

    replay, result = gpu.capture(steps)
    replay()
    assert gpu.held_bytes() < before + 10 * x.nbytes
    del replay
    collect_until(lambda: gpu.held_bytes() < before + 1.1 * x.nbytes)
    np.testing.assert_allclose(target.get(result), target.get(x), atol=1e-2)


@targets.only(targets.GPU_VENDOR)
def test_destroyed_graphs_pass_their_handles_on(target, gpu, monkeypatch):
    from nvmath.bindings import cusolverDn

    from xla_linalg_backends.cuda import graphs

    x, made, create = target.put(invertible((40, 40), "float32")), [], cusolverDn.create
    linalg.lu_factor(x)
    monkeypatch.setattr(cusolverDn, "create", lambda: made.append(None) or create())
    for _ in range(12):
        before = set(graphs._live)
        gpu.capture(lambda: linalg.lu_factor(x))[0]()
        gpu.synchronize()
        collect_until(lambda before=before: set(graphs._live) <= before)
    assert len(made) <= 1


@only_cupy
@pytest.mark.parametrize("allocator", ["default", "own pool", "stream ordered", "none"])
@pytest.mark.parametrize("mode", ["Relaxed", "Global"])
def test_any_allocator_and_capture_mode(target, gpu, allocator, mode):
    cuda = gpu.cuda
    allocate = {
        "default": cuda.get_allocator(),
        "own pool": cuda.MemoryPool().malloc,
        "stream ordered": cuda.malloc_async,
        "none": None,
    }[allocator]
    x = target.put(invertible((1, 600, 600), "float32"))
    expected = target.get(linalg.inv(x))
    with cuda.using_allocator(allocate), gpu.stream() as stream:
        stream.begin_capture(getattr(cuda.runtime, f"streamCaptureMode{mode}"))
        inverse = linalg.inv(x)
        graph = stream.end_capture()
    for _ in range(2):
        graph.launch()
        np.testing.assert_array_equal(target.get(inverse), expected)
