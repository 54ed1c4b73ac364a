"""Threads over the batch."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from xla_linalg import LinAlgError, errstate, fuse, linalg
from xla_linalg_backends.cpu.threads import default_thread_limit

from ..support import ratios, targets
from ..support.calls import CALLS, outputs
from ..support.families import gaussian, invertible

NUMPY, TORCH = "numpy-cpu-baseline", "torch-cpu-simd"
LARGE = (40_001, 5, 5)


@pytest.fixture
def limit_threads(monkeypatch):
    def limit_threads(target, count):
        if target.library == "torch":
            torch.set_num_threads(count)
        else:
            monkeypatch.setenv("OMP_NUM_THREADS", str(count))

    before = torch.get_num_threads()
    yield limit_threads
    torch.set_num_threads(before)


@targets.only([NUMPY, TORCH])
@pytest.mark.parametrize(
    "call", [c for c in CALLS if c.name in ("solve", "svd", "lu_factor", "ormqr")], ids=str
)
def test_the_limit_is_read_at_each_call_and_changes_no_bit(target, limit_threads, call):
    arrays = call.arrays(LARGE[:1], LARGE[-1], "float32")
    results = []
    for count in (1, 3, 2):
        limit_threads(target, count)
        results.append([y.tobytes() for y in outputs(call.on(target.run, arrays))])
    assert target.launched == [1, 3, 2]
    assert results[0] == results[1] == results[2]


@targets.only([NUMPY, TORCH])
def test_a_small_call_starts_no_thread(target, limit_threads):
    limit_threads(target, 8)
    target.run(linalg.inv, invertible((200, 4, 4), "float64"))
    assert target.launched == [1]


@pytest.mark.parametrize("value", ["", "0", "-2", "many"])
def test_a_limit_that_is_no_count_is_ignored(monkeypatch, value):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    unset = default_thread_limit()
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert default_thread_limit() == unset >= 1


def test_a_list_of_limits_means_its_first(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert default_thread_limit() == 5


@targets.only([NUMPY, TORCH])
def test_every_threads_failures_are_reported(target, limit_threads):
    limit_threads(target, 4)
    a = invertible(LARGE, "float32")
    failed = [17, 9000, 20_000, 31_111, 40_000]
    a[failed, :, 2] = 0
    expected = np.zeros(len(a), "int32")
    expected[failed] = 3
    np.testing.assert_array_equal(target.run(linalg.inv_ex, a).info, expected)
    with pytest.raises(LinAlgError) as raised:
        target.run(linalg.inv, a)
    assert raised.value.indices == tuple((index,) for index in failed)
    assert target.launched == [4, 4]


@targets.only([NUMPY])
def test_one_matrix_shares_its_right_hand_sides_among_threads(target, limit_threads):
    limit_threads(target, 3)
    a, b = invertible((8, 8), "float64"), gaussian((8, 100_003), "float64")
    ratios.assert_small(ratios.solution(a, b, target.run(linalg.solve, a, b)))
    assert target.launched == [3]


@targets.only([NUMPY])
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_child_has_threads_too(target, limit_threads):
    limit_threads(target, 2)
    a = invertible(LARGE, "float32")
    expected = linalg.inv(a)

    def in_child():
        sys.exit(not ((linalg.inv(a) == expected).all() and target.launched == [2, 2]))

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@targets.only([TORCH])
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_torchs_threads(target, limit_threads, monkeypatch):
    monkeypatch.setattr("xla_linalg_backends.cpu.tuning.LEAST_SHARED_ENTRIES", 1)
    limit_threads(target, 2)
    x, a = target.put(gaussian((600, 600), "float32")), target.put(invertible(LARGE, "float32"))
    fused = fuse(lambda a: linalg.inv(a @ a.mT + a) @ a)

    def results():
        with errstate("nan"):  # A look at the codes would be a call of torch's own.
            return [y.numpy().tobytes() for y in (linalg.matrix_norm(x), linalg.inv(a), fused(a))]

    expected = results()
    assert isinstance(target.launched[-1], targets.Pass)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(results() != expected or target.launched != [2] * 4), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@targets.only([TORCH])
def test_torchs_threads_flush_subnormal_numbers_as_the_caller_does(target, limit_threads):
    limit_threads(target, 2)
    a = target.put(np.broadcast_to(np.eye(3, dtype="float32") * 1e-20, (400_000, 3, 3)).copy())
    assert (linalg.matmul(a, a)[:, 0, 0] > 0).all()
    torch.set_flush_denormal(True)
    try:
        product = linalg.matmul(a, a)
    finally:
        torch.set_flush_denormal(False)
    assert not product.any()
    assert target.launched == [2, 2]
    assert (a * a)[:, 0, 0].all()  # The pool has its own setting back.


@targets.only([NUMPY])
def test_other_threads_run_python_meanwhile(target, limit_threads):
    limit_threads(target, 1)
    a = gaussian((3000, 16, 16), "float64")
    linalg.svdvals(a)
    go, seen = threading.Event(), []
    other = threading.Thread(target=lambda: go.wait() and seen.append(len(target.launched)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # So only a call that releases the GIL lets the other one run.
    try:
        other.start()
        go.set()
        for _ in range(100):
            if not seen:
                linalg.svdvals(a)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        other.join()


@targets.only([NUMPY, TORCH])
def test_four_threads_share_one_plan(target):
    batches = [invertible((5000, 5, 5), "complex64", seed) for seed in range(4)]
    together = threading.Barrier(4)

    def work(a):
        x = target.put(a)
        together.wait()
        return target.get(linalg.inv(x))

    with ThreadPoolExecutor(4) as pool:
        for a, inverse in zip(batches, pool.map(work, batches), strict=True):
            ratios.assert_small(ratios.inverse(a, inverse))
    assert len(target.launched) == 4
