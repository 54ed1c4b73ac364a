"""Fused functions in CUDA graphs, on streams and threads, and the benchmark's steps."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import xla_linalg
from xla_linalg import errstate, fuse
from xla_linalg.cli._bench._steps import STEPS, Draw

from ..fusion.test_contract import (
    assert_same,
    by_numpy,
    gradients,
    inputs,
    launches,
    loss,
    step,
    tensors,
)
from ..support import targets

TARGETS = targets.GPU_KERNELS
on_torch = targets.only(["torch-cuda-kernels"])


def both(a, x, shift):
    return *step(a, x, shift), loss(a, x, shift)


def expected_of_both(arrays):
    y, fit = by_numpy(*arrays)
    return y, fit, fit.mean()


@pytest.mark.parametrize("is_warm", [True, False])
def test_a_capture_replays_on_new_data(target, gpu, is_warm):
    placed, fused = [*map(target.put, inputs(5000))], fuse(both)
    (fused if is_warm else fuse(both))(*placed)
    replay, results = gpu.capture(lambda: fused(*placed))
    assert launches(target) == ["fused", "batch_sum"] * 2
    # The partial sums were dropped after the capture, and these would get their memory.
    bystanders = [target.put(np.ones(2**k)) for k in range(4, 14) for _ in range(3)]
    for seed in (5, 9):
        arrays = inputs(5000, seed=seed)
        for x, values in zip(placed, arrays, strict=True):
            x[...] = target.put(values)
        replay()
        assert_same(target, results, expected_of_both(arrays))
    assert all((target.get(x) == 1).all() for x in bystanders)


@on_torch
def test_both_passes_replay(target, gpu):
    fused, stream = fuse(step), gpu.stream()
    with stream:
        arrays = tensors(target, 5000)
        gradients(fused, arrays)
    replay, results = gpu.capture(lambda: gradients(fused, arrays), stream)
    assert launches(target) == ["fused", "fused", "batch_sum"] * 2
    arrays[1].data.mul_(1.5)
    replay()
    assert_same(target, results, gradients(step, [x.detach().requires_grad_() for x in arrays]))


def test_a_mode_that_waits_is_refused_during_capture(target, gpu):
    placed, fused = [*map(target.put, inputs(37))], fuse(step)

    def refused():
        with errstate("raise"), pytest.raises(RuntimeError, match=r"solve: errstate.*capture"):
            fused(*placed)

    with errstate("raise"):
        fused(*placed)
    gpu.capture(refused)


def test_input_that_a_side_stream_is_still_writing(target, gpu):
    arrays, fused = inputs(5000), fuse(both)
    source, a, *others = map(target.put, (arrays[0], 0 * arrays[0], *arrays[1:]))
    fused(a, *others)
    gpu.synchronize()
    with gpu.stream():
        gpu.delay()
        a[...] = source
        results = fused(a, *others)
    gpu.synchronize()
    assert_same(target, results, expected_of_both(arrays))


def test_first_call_from_four_threads_at_once(target, gpu):
    batches, fused = [inputs(5000, seed=4 * k) for k in range(4)], fuse(both)
    placed, together = [[*map(target.put, arrays)] for arrays in batches], threading.Barrier(4)
    gpu.synchronize()

    def work(arrays):
        together.wait()
        first = fused(*arrays)
        with gpu.stream():
            return [first, *(fused(*arrays) for _ in range(10))]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, placed))
    gpu.synchronize()
    for arrays, calls in zip(batches, found, strict=True):
        for results in calls:
            assert_same(target, results, expected_of_both(arrays))


def step_inputs(name):
    """In double precision, so that a wrong entry cannot pass for rounding."""
    return [x.astype(np.result_type(x, np.float64)) for x in STEPS[name].inputs(Draw(), 1203)]


def assert_near(target, found, expected):
    for y, reference in zip(map(target.get, found), map(target.get, expected), strict=True):
        np.testing.assert_allclose(y, reference, 1e-7, 1e-9 * abs(reference).max(), strict=True)


def plain_step(name, *arrays):
    return STEPS[name].function(xla_linalg.namespace(*arrays), *arrays)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_one_kernel(target, name):
    arrays, plain = [*map(target.put, step_inputs(name))], partial(plain_step, name)
    found = fuse(plain)(*arrays)
    assert launches(target) == ["fused"]
    assert_near(target, found, plain(*arrays))


@on_torch
@pytest.mark.parametrize("name", STEPS)
def test_a_steps_gradients(target, name):
    import torch

    arrays, plain = [*map(target.put, step_inputs(name))], partial(plain_step, name)
    trained = [arrays[place].requires_grad_() for place in STEPS[name].trained]
    found = torch.autograd.grad(fuse(plain)(*arrays)[0].sum(), trained)
    assert {*launches(target)} <= {"fused", "batch_sum"}
    assert_near(target, found, torch.autograd.grad(plain(*arrays)[0].sum(), trained))
