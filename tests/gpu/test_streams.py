"""Work goes to the library's current stream, from any thread, into whatever memory it is given."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg

from ..support import ratios, targets
from ..support.calls import CALLS, assert_close, directly
from ..support.families import invertible

pytestmark = targets.only(targets.GPU_KERNELS + targets.GPU_VENDOR)

SIZES = [5, 40]


@pytest.mark.parametrize("n", SIZES)
def test_input_that_a_side_stream_is_still_writing(target, gpu, n):
    a = invertible((2, n, n), "float32")
    source, x, ballast = target.put(a), target.put(0 * a), target.put(np.ones(2**25))
    linalg.inv(x)
    gpu.synchronize()
    with gpu.stream():
        for _ in range(200):
            ballast += 1
        x[...] = source
        inverse = linalg.inv(x)
    gpu.synchronize()
    ratios.assert_small(ratios.inverse(a, target.get(inverse)))


@pytest.mark.parametrize("n", [n + 6 for n in SIZES])
def test_first_call_from_eight_threads_at_once(target, gpu, n):
    batches = [invertible((2, n, n), "complex64", seed) for seed in range(8)]
    inputs = [target.put(a) for a in batches]
    together = threading.Barrier(8)
    gpu.synchronize()

    def work(x):
        together.wait()
        first = linalg.inv(x)  # This thread has no CUDA context yet.
        with gpu.stream():
            return [first, *(linalg.inv(x) for _ in range(20))]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, inputs))
    gpu.synchronize()
    for a, inverses in zip(batches, results, strict=True):
        ratios.assert_small(ratios.inverse(a, target.get(inverses[0])))
        assert len({target.get(y).tobytes() for y in inverses}) == 1


def test_defer_sees_a_failure_on_a_side_stream(target, gpu):
    x = target.put(np.zeros((3, 2, 2)))
    gpu.synchronize()
    with pytest.raises(LinAlgError, match="singular"), errstate("defer"), gpu.stream():
        linalg.inv(x)


@pytest.mark.parametrize("call", CALLS, ids=str)
@pytest.mark.parametrize("n", SIZES)
def test_stale_memory_does_not_show(target, gpu, call, n):
    for count in (33, 2, 70):
        arrays = [target.put(x) for x in call.arrays((count,), n, "float32")]
        results = []
        for fill in (0, np.nan):
            gpu.release_memory()
            xp = target.xp
            stale = [xp.full((2**k,), fill, device=arrays[0].device) for k in range(6, 22)]
            del stale
            results.append(target.get(call.on(directly, arrays)))
        assert_close(*results, ulps=0)
