"""Large batches, scratch memory and threads on the CPU. tests/gpu has the same for a GPU."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from xla_linalg import linalg

from .support import ratios, targets
from .support.calls import CALLS, assert_close, directly, outputs
from .support.families import gaussian, invertible


@targets.only([*targets.CPU, "jax-cpu-simd"])
@pytest.mark.parametrize("call", [c for c in CALLS if c.name in ("inv", "cholesky")], ids=str)
def test_a_batch_that_is_cut_into_chunks(target, call):
    (few,) = call.arrays((7,), 3, "float64")
    picks = np.arange(600_001) % 7
    assert_close(call.on(target.run, [few[picks]]), call.on(target.run, [few])[picks])


@targets.only([*targets.CPU, "jax-cpu-simd"])
def test_600001_right_hand_sides(target):
    a, b = invertible((3, 3), "float32"), gaussian((3, 600_001), "float32")
    ratios.assert_small(ratios.solution(a, b, target.run(linalg.solve, a, b)))


@pytest.mark.parametrize(
    "call", [call for call in CALLS if "solve" in call.name and "b" in call.operands], ids=str
)
def test_one_matrix_against_many_right_hand_sides_is_not_copied(call):
    matrix, b = call.arrays((), 48, "float64")[:-1], gaussian((5000, 48, 1), "float64")
    tracemalloc.start()
    (x,) = outputs(call.on(directly, [*matrix, b]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - x.nbytes < 4 * sum(y.nbytes for y in (*matrix, b, x))


@targets.only(targets.LIBRARY)
def test_first_call_from_four_threads_at_once(target):
    batches = [invertible((50, 5, 5), "complex64", seed) for seed in range(4)]
    together = threading.Barrier(4)

    def work(a):
        together.wait()
        return target.run(linalg.inv, a)

    with ThreadPoolExecutor(4) as pool:
        for a, inverse in zip(batches, pool.map(work, batches), strict=True):
            ratios.assert_small(ratios.inverse(a, inverse))
