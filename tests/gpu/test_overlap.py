"""Streams, threads and graph replays that overlap on the device give what one stream gives."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from xla_linalg_backends.cuda.specs import grid

from ..support import targets
from ..support.calls import Call, assert_close, directly, outputs

STREAMS = 6
CASES = [
    *((Call(name), 1024) for name in ("lu_factor", "qr", "inv")),
    (Call("cholesky", "h"), 1024),
    (Call("solve", "ab"), 1024),
    (Call("eigh", "h"), 400),
    (Call("matmul", "aa"), 300),
]
every_case = pytest.mark.parametrize(("call", "n"), CASES, ids=str)


@pytest.fixture(autouse=True)
def _cusolver_in_place_of_the_grid_tier(target, monkeypatch):
    """It is the handles that calls share."""
    monkeypatch.setattr(grid, "is_faster", lambda *arguments: target.route == "grid")


def prepared(target, gpu, call, n, count):
    """Return calls on different operands, and the result of each when nothing else runs."""
    first = call.arrays((1,), n, "float32")
    operands = [[target.put(x * np.float32(1 + i / 7)) for x in first] for i in range(count)]
    calls = [partial(call.on, directly, arrays) for arrays in operands]
    expected = [target.get(run()) for run in calls]
    gpu.synchronize()
    return calls, expected


def assert_same(target, results, expected, same_bits=True):
    """cuBLAS may round differently on a handle that busy streams share, as the library's is."""
    for result, reference in zip(results, expected, strict=True):
        for y, values in zip(outputs(target.get(result)), outputs(reference), strict=True):
            if same_bits and target.has_kernels:
                np.testing.assert_array_equal(y, values)
            else:
                assert_close(y, values, ulps=max(y.shape))


def released_together(gpu, streams, functions):
    """Queue each function on its stream, all behind one long kernel."""
    with gpu.stream() as gate:
        gpu.delay()
        opened = gpu.event_on(gate)
    results = []
    for stream, function in zip(streams, functions, strict=True):
        with stream:
            stream.wait_event(opened)
            results.append(function())
    gpu.synchronize()
    return results


@targets.only(targets.GPU + targets.GRID)
@every_case
@pytest.mark.parametrize("count", [STREAMS, 3 * STREAMS])
def test_streams(target, gpu, call, n, count):
    calls, expected = prepared(target, gpu, call, n, count)
    streams = [gpu.stream() for _ in calls]
    for _ in range(3):
        assert_same(target, released_together(gpu, streams, calls), expected)
    if target.route == "kernels" and call.name not in ("matmul", "eigh"):
        assert targets.VENDOR_CALL in target.launched


@targets.only(["cupy-cuda-kernels"])
def test_more_streams_than_handles(target, gpu):
    calls, expected = prepared(target, gpu, Call("qr"), 1024, 50)
    results = released_together(gpu, [gpu.stream() for _ in calls], calls)
    assert_same(target, results, expected, same_bits=False)


@targets.only(targets.GPU_KERNELS)
@every_case
def test_streams_that_are_dropped_while_busy(target, gpu, call, n):
    calls, expected = prepared(target, gpu, call, n, STREAMS)
    with gpu.stream() as gate:
        gpu.delay()
        opened = gpu.event_on(gate)

    def on_a_new_stream(run):
        with (stream := gpu.stream()):
            stream.wait_event(opened)
            return run()

    results = [*map(on_a_new_stream, calls)]
    gpu.synchronize()
    assert_same(target, results, expected)


@targets.only(targets.GPU_KERNELS)
@every_case
def test_threads(target, gpu, call, n):
    calls, expected = prepared(target, gpu, call, n, STREAMS)

    def work(run):
        with gpu.stream():
            gpu.delay()
            return [run() for _ in range(4)]

    with ThreadPoolExecutor(STREAMS) as pool:
        results = list(pool.map(work, calls))
    gpu.synchronize()
    for turn in zip(*results, strict=True):
        assert_same(target, turn, expected)


@targets.only(targets.GPU_KERNELS)
@every_case
def test_graphs_of_one_stream_replayed_beside_plain_calls(target, gpu, call, n):
    calls, expected = prepared(target, gpu, call, n, STREAMS)
    streams = [gpu.stream() for _ in calls]
    replays, captured = zip(*(gpu.capture(run, streams[0]) for run in calls[2:]), strict=True)
    for _ in range(4):
        results = released_together(gpu, streams, [*calls[:2], *replays])
        assert_same(target, [*results[:2], *captured], expected)


@targets.only(targets.GPU_KERNELS)
@every_case
def test_branches_of_one_graph(target, gpu, call, n):
    calls, expected = prepared(target, gpu, call, n, STREAMS)
    trunk, *branches = (gpu.stream() for _ in range(1 + STREAMS))

    def forked():
        start, results = gpu.event_on(trunk), []
        for branch, run in zip(branches, calls, strict=True):
            branch.wait_event(start)
            with branch:
                results.append(run())
        for branch in branches:
            trunk.wait_event(gpu.event_on(branch))
        return results

    replay, results = gpu.capture(forked, trunk)
    for _ in range(4):
        replay()
        assert_same(target, results, expected)


@targets.only(targets.GPU_KERNELS)
def test_graphs_of_long_sums(target, gpu):
    """cuBLAS splits such a sum among blocks, which meet in its workspace."""
    rng = np.random.default_rng(0)
    operands = [target.put(rng.standard_normal((64, 100_000), "float32")) for _ in range(STREAMS)]
    calls = [partial(target.xp.linalg.matmul, x, x.mT) for x in operands]
    expected = [target.get(run()) for run in calls]
    streams = [gpu.stream() for _ in calls]
    repeated = [lambda run=run: [run() for _ in range(20)] for run in calls]
    replays, captured = zip(*(gpu.capture(run, streams[0]) for run in repeated), strict=True)
    for _ in range(4):
        released_together(gpu, streams, replays)
        for turn in zip(*captured, strict=True):
            assert_same(target, turn, expected)


@targets.only(["torch-cuda-kernels"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("switch", ["none", "autocast", "tf32"])
def test_a_captured_product_is_like_torchs(target, gpu, dtype, switch, monkeypatch):
    import torch

    torch.manual_seed(0)
    a, b = torch.randn(2, 3, 2, 80, 80, dtype=getattr(torch, dtype), device="cuda")
    pairs = [(a, b), (a.mH, b[0, 0]), (a[..., ::2], b[:1, :, ::2]), (a, b[0, 0, 0]), (a[0, 0], b)]
    if switch == "tf32":
        monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    with torch.autocast("cuda", enabled=switch == "autocast"):
        expected = [target.xp.linalg.matmul(*pair) for pair in pairs]
        replay, results = gpu.capture(lambda: [target.xp.linalg.matmul(*pair) for pair in pairs])
    replay()
    for y, reference in zip(results, expected, strict=True):
        lowered = switch == "tf32" and y.dtype in (torch.float32, torch.complex64)
        eps = torch.finfo(torch.float16 if lowered else y.dtype).eps
        torch.testing.assert_close(
            y, reference, rtol=0, atol=8 * eps * float(reference.abs().max())
        )
